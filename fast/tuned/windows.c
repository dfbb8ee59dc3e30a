/* Windows within each channel: depthwise convolution and pools. */
#include "steps.h"

typedef struct {
    const refnx_image *x;
    const refnx_window *window;
    const refnx_conv *conv;
    const float *divisors;
    float *y;
    ptrdiff_t tasks;
} window_job;

/* `count` neighbouring outputs share each weight that is loaded. */
INLINE void depthwise_pixels(int count, const window_job *job, const float *from, ptrdiff_t place) {
    const refnx_window w = *job->window;
    const ptrdiff_t channels = job->x->channels, line = job->x->width * channels;
    for (ptrdiff_t c = 0, n; (n = channels - c) > 0; c += VF) {
        const float *weight = job->conv->weights + c;
        vf total[4];
        UNROLLED for (int p = 0; p < count; p++) total[p] = vf_splat(0);
        for (ptrdiff_t i = 0; i < w.kernel[0]; i++) {
            for (ptrdiff_t j = 0; j < w.kernel[1]; j++, weight += channels) {
                const float *tap =
                    from + i * w.dilations[0] * line + j * w.dilations[1] * channels + c;
                const vf factor = vf_load_up_to(weight, n);
                UNROLLED for (int p = 0; p < count; p++) {
                    total[p] = vf_madd(vf_load_up_to(tap + p * w.strides[1] * channels, n), factor,
                                       total[p]);
                }
            }
        }
        UNROLLED for (int p = 0; p < count; p++) {
            const ptrdiff_t at = place + p * channels + c;
            vf_store_up_to(job->y + at, output_step(&job->conv->output, total[p], at, c, n), n);
        }
    }
}

static void depthwise_line(const window_job *job, ptrdiff_t line) {
    const refnx_image *x = job->x;
    const refnx_window *w = job->window;
    const ptrdiff_t row = line / w->outputs[0] * x->height + line % w->outputs[0] * w->strides[0];
    for (ptrdiff_t column = 0, count; column < w->outputs[1]; column += count) {
        const float *from = x->data + (row * x->width + column * w->strides[1]) * x->channels;
        const ptrdiff_t place = (line * w->outputs[1] + column) * x->channels;
        count = column + 4 <= w->outputs[1] ? 4 : 1;
        if (count == 4) depthwise_pixels(4, job, from, place);
        else depthwise_pixels(1, job, from, place);
    }
}

/* The taps along an axis that fall on the image: the first one's position, and their number. */
static ptrdiff_t taps_inside(const refnx_window *w, int axis, ptrdiff_t output, ptrdiff_t size,
                             ptrdiff_t *first) {
    const ptrdiff_t start = output * w->strides[axis] - w->before[axis], step = w->dilations[axis];
    const ptrdiff_t skipped = divide_up(larger(-start, 0), step);
    *first = start + skipped * step;
    return larger(smaller(w->kernel[axis], divide_up(larger(size - start, 0), step)) - skipped, 0);
}

INLINE void pool_line(bool average, const window_job *job, ptrdiff_t line) {
    const refnx_image x = *job->x;
    const refnx_window w = *job->window;
    ptrdiff_t top, left;
    const ptrdiff_t rows = taps_inside(&w, 0, line % w.outputs[0], x.height, &top);
    top += line / w.outputs[0] * x.height;
    for (ptrdiff_t column = 0; column < w.outputs[1]; column++) {
        const ptrdiff_t columns = taps_inside(&w, 1, column, x.width, &left);
        float *to = job->y + (line * w.outputs[1] + column) * x.channels;
        for (ptrdiff_t c = 0, n; (n = x.channels - c) > 0; c += VF) {
            vf total = vf_splat(average ? 0 : -INFINITY);
            for (ptrdiff_t i = 0; i < rows; i++) {
                /* A sum for each row keeps the chains short. */
                vf part = vf_splat(average ? 0 : -INFINITY);
                for (ptrdiff_t j = 0; j < columns; j++) {
                    const ptrdiff_t pixel =
                        (top + i * w.dilations[0]) * x.width + left + j * w.dilations[1];
                    const vf value = vf_load_up_to(x.data + pixel * x.channels + c, n);
                    part = average ? vf_add(part, value) : vf_maximum(part, value);
                }
                total = average ? vf_add(total, part) : vf_maximum(total, part);
            }
            if (average)
                total = vf_div(
                    total, vf_splat(job->divisors[line % w.outputs[0] * w.outputs[1] + column]));
            vf_store_up_to(to + c, total, n);
        }
    }
}

static void window_task(void *context, ptrdiff_t task, int worker) {
    const window_job *job = context;
    const ptrdiff_t lines = job->x->batch * job->window->outputs[0];
    (void)worker;
    for (ptrdiff_t line = share(lines, job->tasks, task); line < share(lines, job->tasks, task + 1);
         line++) {
        if (job->conv) depthwise_line(job, line);
        else if (job->divisors) pool_line(true, job, line);
        else pool_line(false, job, line);
    }
}

static void run(window_job job, int threads) {
    const refnx_window *w = job.window;
    const ptrdiff_t cost = w->outputs[1] * w->kernel[0] * w->kernel[1] * job.x->channels;
    job.tasks = task_count(job.x->batch * w->outputs[0], cost, threads);
    parallel_for(threads, job.tasks, window_task, &job);
}

void depthwise_conv(const refnx_conv *conv, const refnx_image *x, int threads) {
    run((window_job){.x = x, .window = &conv->window, .conv = conv, .y = conv->y}, threads);
}

void tuned_pool(const refnx_image *x, const refnx_window *window, const float *divisors, float *y,
                int threads) {
    run((window_job){.x = x, .window = window, .divisors = divisors, .y = y}, threads);
}
