/* Sums, dot products and maxima of rows. */
#include "accumulator.h"
#include "reference.h"
#include "rounding.h"

/* The true sum is `sum` plus the rounding errors so far.
 * `errors` is their rounded sum, and `sizes` that of their magnitudes. */
typedef struct {
    vd sum, errors, sizes;
} compensated;

INLINE void add_term(compensated *total, vd term) {
    const vd sum = vd_add(total->sum, term), error = addition_error(total->sum, term, sum);
    total->sum = sum;
    total->errors = vd_add(total->errors, error);
    total->sizes = vd_add(total->sizes, vd_abs(error));
}

INLINE compensated add_row(const float *a, const float *b, ptrdiff_t length) {
    compensated total = {vd_splat(0), vd_splat(0), vd_splat(0)};
    ptrdiff_t i = 0;
    for (; i + VD <= length; i += VD) {
        add_term(&total, b ? vd_mul(vd_widen(a + i), vd_widen(b + i)) : vd_widen(a + i));
    }
    if (i < length) {
        const vd last = vd_widen_n(a + i, (int)(length - i));
        add_term(&total, b ? vd_mul(last, vd_widen_n(b + i, (int)(length - i))) : last);
    }
    return total;
}

float exact_dot(const float *a, const float *b, ptrdiff_t length, float bias, refnx_format format) {
    const compensated lanes = b ? add_row(a, b, length) : add_row(a, NULL, length);
    compensated total = {vd_splat(bias), vd_splat(vd_total(lanes.errors)),
                         vd_splat(vd_total(lanes.sizes))};
    double sum[VD], errors[VD], sizes[VD];
    vd_store(sum, lanes.sum);
    for (int lane = 0; lane < VD; lane++) add_term(&total, vd_splat(sum[lane]));
    vd_store(sum, total.sum);
    vd_store(errors, total.errors);
    vd_store(sizes, total.sizes);
    /* Finite products cannot overflow binary64, so an infinity or NaN is the true result. */
    if (sizes[0] == 0 || !isfinite(sum[0])) return round_one(sum[0], format);
    /* Twice what the sum of the errors, the next addition and the two after it can lose. */
    const double best = sum[0] + errors[0];
    const double margin = ((double)(length + 2 * VD) * sizes[0] + 2 * fabs(best)) * 0x1p-52;
    const float low = round_one(best - margin, format);
    if (float_bits(low) == float_bits(round_one(best + margin, format))) return low;
    return round_one(accumulate_exactly(a, b, length, bias), format);
}

static float stepwise_dot(const float *a, const float *b, ptrdiff_t length) {
    float sum = 0;
    for (ptrdiff_t i = 0; i < length; i++) sum += b ? a[i] * b[i] : a[i];
    return canonical(sum);
}

/* Maps patterns to integers in the order of their values, with -0 below +0, and back again. */
INLINE uint32_t flip_negative(uint32_t bits) { return bits ^ (0u - (bits >> 31)) >> 1; }

static float row_maximum(const float *row, ptrdiff_t length) {
    int32_t top = (int32_t)flip_negative(float_bits(-INFINITY));
    for (ptrdiff_t i = 0; i < length; i++) {
        const int32_t key = (int32_t)flip_negative(float_bits(canonical(row[i])));
        top = key > top ? key : top;
    }
    return bits_float(flip_negative((uint32_t)top));
}

typedef struct {
    refnx_reduction reduction;
    refnx_arithmetic arithmetic;
    const float *a, *b;
    ptrdiff_t rows, length, task_rows;
    float *out;
} rows_job;

static void rows_task(void *context, ptrdiff_t task, int worker) {
    const rows_job *job = context;
    const ptrdiff_t length = job->length, end = smaller((task + 1) * job->task_rows, job->rows);
    (void)worker;
    for (ptrdiff_t row = task * job->task_rows; row < end; row++) {
        const float *a = job->a + row * length;
        const float *b = job->reduction == REFNX_REDUCE_DOT ? job->b + row * length : NULL;
        if (job->reduction == REFNX_REDUCE_MAX) job->out[row] = row_maximum(a, length);
        else if (job->arithmetic == REFNX_STEPWISE) job->out[row] = stepwise_dot(a, b, length);
        else job->out[row] = exact_dot(a, b, length, 0, REFNX_FLOAT32);
    }
}

void reference_reduce(refnx_reduction reduction, refnx_arithmetic arithmetic, const float *a,
                      const float *b, ptrdiff_t rows, ptrdiff_t length, float *out, int threads) {
    enum { MIN_TASK = 8192, ROW_COST = 64 };
    const ptrdiff_t task_rows =
        larger(divide_up(rows, threads), MIN_TASK / (length + ROW_COST) + 1);
    rows_job job = {reduction, arithmetic, a, b, rows, length, task_rows, out};
    parallel_for(threads, divide_up(rows, task_rows), rows_task, &job);
}
