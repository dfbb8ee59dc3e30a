/* LayerNorm and Softmax, along contiguous rows. */
#include "steps.h"

/* The last, partial vector of a row, with `fill` in the other lanes. */
INLINE vf load_tail(const float *p, ptrdiff_t n, float fill) {
    static const float lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vf_if_less(vf_load(lanes), vf_splat((float)n), vf_load_n(p, (int)n), vf_splat(fill));
}

INLINE vf load_filled(const float *p, ptrdiff_t n, float fill) {
    return n >= VF ? vf_load(p) : load_tail(p, n, fill);
}

static void normalise_row(const float *x, ptrdiff_t length, const refnx_norm *norm, float *y) {
    vf sum = vf_splat(0), deviations = sum, squares = sum;
    for (ptrdiff_t i = 0; i < length; i += VF) sum = vf_add(sum, vf_load_up_to(x + i, length - i));
    const float rough = vf_total(sum) / (float)length;
    for (ptrdiff_t i = 0; i < length; i += VF) {
        const vf deviation = vf_sub(load_filled(x + i, length - i, rough), vf_splat(rough));
        deviations = vf_add(deviations, deviation);
        squares = vf_madd(deviation, deviation, squares);
    }
    /* What rounding the mean left over. */
    const float rest = vf_total(deviations) / (float)length;
    const float variance = vf_total(squares) / (float)length - rest * rest;
    const vf inverse = vf_splat(1 / sqrtf((variance < 0 ? 0 : variance) + norm->eps));
    for (ptrdiff_t i = 0, n; (n = length - i) > 0; i += VF) {
        const vf centred = vf_sub(vf_sub(vf_load_up_to(x + i, n), vf_splat(rough)), vf_splat(rest));
        const vf gamma = vf_load_up_to(norm->gamma + i, n), beta = vf_load_up_to(norm->beta + i, n);
        vf_store_up_to(y + i, vf_madd(vf_mul(centred, inverse), gamma, beta), n);
    }
}

float exponentiate_row(const float *x, ptrdiff_t length, float *y) {
    vf largest = vf_splat(-FLT_MAX), sum = vf_splat(0);
    for (ptrdiff_t i = 0; i < length; i += VF) {
        /* A NaN that this loses still reaches the sum. */
        largest = vf_at_least(largest, load_filled(x + i, length - i, -INFINITY));
    }
    const vf top = vf_splat(vf_largest(largest));
    for (ptrdiff_t i = 0, n; (n = length - i) > 0; i += VF) {
        const vf power = exp_of_negative(vf_sub(load_filled(x + i, n, -INFINITY), top));
        sum = vf_add(sum, power);
        vf_store_up_to(y + i, power, n);
    }
    return vf_total(sum);
}

static void softmax_row(const float *x, ptrdiff_t length, float *y) {
    const vf inverse = vf_splat(1 / exponentiate_row(x, length, y));
    for (ptrdiff_t i = 0, n; (n = length - i) > 0; i += VF) {
        vf_store_up_to(y + i, vf_mul(vf_load_up_to(y + i, n), inverse), n);
    }
}

typedef struct {
    const float *x;
    ptrdiff_t rows, length, tasks;
    const refnx_norm *norm; /* NULL for Softmax */
    float *y;
} rows_job;

static void rows_task(void *context, ptrdiff_t task, int worker) {
    const rows_job *job = context;
    const ptrdiff_t length = job->length, end = share(job->rows, job->tasks, task + 1);
    (void)worker;
    for (ptrdiff_t row = share(job->rows, job->tasks, task); row < end; row++) {
        if (job->norm)
            normalise_row(job->x + row * length, length, job->norm, job->y + row * length);
        else softmax_row(job->x + row * length, length, job->y + row * length);
    }
}

void tuned_layer_norm(const float *x, ptrdiff_t rows, ptrdiff_t length, const refnx_norm *norm,
                      float *y, int threads) {
    rows_job job = {x, rows, length, task_count(rows, length, threads), norm, y};
    parallel_for(threads, job.tasks, rows_task, &job);
}

void tuned_softmax(const float *x, ptrdiff_t rows, ptrdiff_t length, float *y, int threads) {
    tuned_layer_norm(x, rows, length, NULL, y, threads);
}
