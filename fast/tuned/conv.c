/* Hands a convolution to its algorithm. The direct ones first get a copy of the image with the
 * input step done and the padding in place, if it has either. */
#include "steps.h"

static refnx_image padded_image(const refnx_conv *conv) {
    const refnx_window *w = &conv->window;
    refnx_image padded = conv->x;
    padded.data = conv->scratch;
    padded.height = (w->outputs[0] - 1) * w->strides[0] + (w->kernel[0] - 1) * w->dilations[0] + 1;
    padded.width = (w->outputs[1] - 1) * w->strides[1] + (w->kernel[1] - 1) * w->dilations[1] + 1;
    return padded;
}

static bool needs_copy(const refnx_conv *conv) {
    const refnx_image padded = padded_image(conv);
    return conv->input.scale || conv->input.silu || conv->window.before[0] ||
           conv->window.before[1] || padded.height > conv->x.height || padded.width > conv->x.width;
}

size_t tuned_scratch_bytes(const refnx_conv *conv, int threads) {
    if (conv->winograd) return winograd_scratch_bytes(conv, threads);
    const refnx_image x = padded_image(conv);
    return needs_copy(conv) ? x.batch * x.height * x.width * x.channels * sizeof(float) : 0;
}

typedef struct {
    const refnx_conv *conv;
    refnx_image padded;
    ptrdiff_t tasks;
} pad_job;

static void pad_line(const pad_job *job, ptrdiff_t line) {
    const refnx_image x = job->conv->x;
    const refnx_input_step step = job->conv->input;
    const ptrdiff_t *before = job->conv->window.before, width = job->padded.width;
    const ptrdiff_t sample = line / job->padded.height, row = line % job->padded.height - before[0];
    const ptrdiff_t pixel_bytes = x.channels * sizeof(float), left = smaller(before[1], width);
    const ptrdiff_t count = row >= 0 && row < x.height ? smaller(x.width, width - left) : 0;
    float *to = (float *)job->conv->scratch + line * width * x.channels;
    memset(to, 0, left * pixel_bytes);
    to += left * x.channels;
    memset(to + count * x.channels, 0, (width - left - count) * pixel_bytes);
    if (!count) return;
    const float *from = x.data + (sample * x.height + row) * x.width * x.channels;
    if (!step.scale && !step.silu) {
        memcpy(to, from, count * pixel_bytes);
        return;
    }
    for (ptrdiff_t pixel = 0; pixel < count; pixel++, from += x.channels, to += x.channels) {
        for (ptrdiff_t c = 0, n; (n = x.channels - c) > 0; c += VF) {
            vf_store_up_to(to + c, input_step(&step, vf_load_up_to(from + c, n), sample, c, n), n);
        }
    }
}

static void pad_task(void *context, ptrdiff_t task, int worker) {
    const pad_job *job = context;
    const ptrdiff_t lines = job->padded.batch * job->padded.height;
    (void)worker;
    for (ptrdiff_t line = share(lines, job->tasks, task); line < share(lines, job->tasks, task + 1);
         line++) {
        pad_line(job, line);
    }
}

void tuned_conv(const refnx_conv *conv, int threads) {
    if (conv->winograd) {
        winograd_conv(conv, threads);
        return;
    }
    refnx_image x = conv->x;
    if (needs_copy(conv)) {
        x = padded_image(conv);
        pad_job job = {conv, x, task_count(x.batch * x.height, x.width * x.channels, threads)};
        parallel_for(threads, job.tasks, pad_task, &job);
    }
    if (is_depthwise(conv)) depthwise_conv(conv, &x, threads);
    else direct_conv(conv, &x, threads);
}
