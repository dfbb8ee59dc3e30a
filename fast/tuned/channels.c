/* Work on each channel of an image: the pointwise steps alone, and GroupNorm's statistics. */
#include "steps.h"

typedef struct {
    const refnx_image *x;
    const refnx_input_step *input;
    const refnx_output_step *output;
    float *y;
    ptrdiff_t tasks;
} pointwise_job;

static void pointwise_task(void *context, ptrdiff_t task, int worker) {
    const pointwise_job *job = context;
    const refnx_image x = *job->x;
    const refnx_input_step input = *job->input;
    const refnx_output_step output = *job->output;
    const ptrdiff_t area = x.height * x.width, end = share(x.batch * area, job->tasks, task + 1);
    (void)worker;
    for (ptrdiff_t pixel = share(x.batch * area, job->tasks, task); pixel < end; pixel++) {
        const ptrdiff_t sample = pixel / area;
        for (ptrdiff_t c = 0, n; (n = x.channels - c) > 0; c += VF) {
            const ptrdiff_t place = pixel * x.channels + c;
            const vf value = input_step(&input, vf_load_up_to(x.data + place, n), sample, c, n);
            vf_store_up_to(job->y + place, output_step(&output, value, place, c, n), n);
        }
    }
}

void tuned_pointwise(const refnx_image *x, const refnx_input_step *input,
                     const refnx_output_step *output, float *y, int threads) {
    const ptrdiff_t pixels = x->batch * x->height * x->width;
    pointwise_job job = {x, input, output, y, task_count(pixels, x->channels, threads)};
    parallel_for(threads, job.tasks, pointwise_task, &job);
}

/* Pixels are taken in chunks that stay in the cache for two passes. For each channel, a chunk gives
 * its rounded mean, and the sums of the deviations from that and of their squares. */
enum { CHUNK = 64, MEAN = 0, DEVIATIONS = 1, SQUARES = 2, MOMENTS = 3 };

typedef struct {
    const refnx_image *x;
    const refnx_norm *norm;
    ptrdiff_t groups, chunks, tasks;
    float *moments, *centre, *scale, *offset;
} statistics_job;

static ptrdiff_t chunk_pixels(const statistics_job *job, ptrdiff_t chunk) {
    return smaller(CHUNK, job->x->height * job->x->width - chunk % job->chunks * CHUNK);
}

INLINE void measure(int vectors, ptrdiff_t n, const float *x, ptrdiff_t pixels, ptrdiff_t channels,
                    float *moments) {
    vf mean[4], deviations[4], squares[4];
    UNROLLED for (int v = 0; v < vectors; v++) mean[v] = deviations[v] = squares[v] = vf_splat(0);
    for (const float *pixel = x; pixel < x + (pixels - 1) * channels + 1; pixel += channels) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            mean[v] = vf_add(mean[v], vf_load_up_to(pixel + v * VF, n));
            prefetch_after(pixel + v * VF, CHUNK * channels);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) mean[v] = vf_div(mean[v], vf_splat((float)pixels));
    for (ptrdiff_t pixel = 0; pixel < pixels; pixel++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vf deviation = vf_sub(vf_load_up_to(x + pixel * channels + v * VF, n), mean[v]);
            deviations[v] = vf_add(deviations[v], deviation);
            squares[v] = vf_madd(deviation, deviation, squares[v]);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        vf_store_up_to(moments + MEAN * channels + v * VF, mean[v], n);
        vf_store_up_to(moments + DEVIATIONS * channels + v * VF, deviations[v], n);
        vf_store_up_to(moments + SQUARES * channels + v * VF, squares[v], n);
    }
}

static void chunks_task(void *context, ptrdiff_t task, int worker) {
    const statistics_job *job = context;
    const refnx_image x = *job->x;
    const ptrdiff_t chunks = x.batch * job->chunks, end = share(chunks, job->tasks, task + 1);
    (void)worker;
    for (ptrdiff_t chunk = share(chunks, job->tasks, task); chunk < end; chunk++) {
        const ptrdiff_t first =
            chunk / job->chunks * x.height * x.width + chunk % job->chunks * CHUNK;
        const ptrdiff_t pixels = chunk_pixels(job, chunk);
        const float *from = x.data + first * x.channels;
        float *moments = job->moments + chunk * MOMENTS * x.channels;
        ptrdiff_t c = 0;
        for (; c + 4 * VF <= x.channels; c += 4 * VF)
            measure(4, VF, from + c, pixels, x.channels, moments + c);
        for (; c < x.channels; c += VF)
            measure(1, x.channels - c, from + c, pixels, x.channels, moments + c);
    }
}

/* Joins the chunks in binary64, about the group's first mean. */
static void join_group(const statistics_job *job, ptrdiff_t sample, ptrdiff_t group) {
    const ptrdiff_t channels = job->x->channels, size = channels / job->groups,
                    first = group * size;
    const float *moments = job->moments + sample * job->chunks * MOMENTS * channels + first;
    const double pivot = moments[0], count = (double)(size * job->x->height * job->x->width);
    double sum = 0, squares = 0;
    for (ptrdiff_t chunk = 0; chunk < job->chunks; chunk++, moments += MOMENTS * channels) {
        const double pixels = (double)chunk_pixels(job, chunk);
        for (ptrdiff_t c = 0; c < size; c++) {
            const double shift = moments[MEAN * channels + c] - pivot,
                         own = moments[DEVIATIONS * channels + c];
            sum += own + pixels * shift;
            squares += moments[SQUARES * channels + c] + shift * (2 * own + pixels * shift);
        }
    }
    const double mean = sum / count, variance = squares / count - mean * mean;
    const double inverse = 1 / sqrt((variance < 0 ? 0 : variance) + job->norm->eps);
    const float centre = (float)(pivot + mean);
    /* What rounding the centre left over. */
    const double rest = (pivot - centre) + mean;
    for (ptrdiff_t c = first; c < first + size; c++) {
        const float scale = (float)(job->norm->gamma[c] * inverse);
        job->centre[sample * channels + c] = centre;
        job->scale[sample * channels + c] = scale;
        job->offset[sample * channels + c] = (float)(job->norm->beta[c] - rest * scale);
    }
}

static void groups_task(void *context, ptrdiff_t task, int worker) {
    const statistics_job *job = context;
    const ptrdiff_t groups = job->x->batch * job->groups, end = share(groups, job->tasks, task + 1);
    (void)worker;
    for (ptrdiff_t group = share(groups, job->tasks, task); group < end; group++) {
        join_group(job, group / job->groups, group % job->groups);
    }
}

int tuned_group_statistics(const refnx_image *x, const refnx_norm *norm, ptrdiff_t groups,
                           float *centre, float *scale, float *offset, int threads) {
    const ptrdiff_t chunks = divide_up(x->height * x->width, CHUNK);
    float *moments = allocate_lines(x->batch * chunks * MOMENTS * x->channels * sizeof(float));
    if (!moments) return -1;
    statistics_job job = {x, norm, groups, chunks, 0, moments, centre, scale, offset};
    job.tasks = task_count(x->batch * chunks, CHUNK * x->channels, threads);
    parallel_for(threads, job.tasks, chunks_task, &job);
    job.tasks = task_count(x->batch * groups, chunks * x->channels / groups, threads);
    parallel_for(threads, job.tasks, groups_task, &job);
    free_lines(moments);
    return 0;
}
