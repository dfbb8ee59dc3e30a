#include "strip.h"

#include "steps.h"

typedef vf sums[STRIP_ROWS][STRIP_VECTORS];

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)

/* How many columns are left from vector v on. Only the last vector can be short. */
#define LEFT (v + 1 < vectors ? VF : last)

INLINE void accumulate(int rows, int vectors, strip *work, sums total) {
    const float *b = work->b;
    const ptrdiff_t length = work->length;
    const ptrdiff_t a_step = work->a_ahead.step, b_step = work->b_ahead.step;
    /* As integers, since they may run past the end of their arrays. */
    uintptr_t a_next = (uintptr_t)work->a_ahead.next, b_next = (uintptr_t)work->b_ahead.next;
    for (ptrdiff_t segment = 0; segment < work->segments; segment++) {
        const float *a[STRIP_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) a[r] = work->a[r] + work->offsets[segment];
        BY_FOURS for (ptrdiff_t k = 0; k < length;
                      k++, b += PANEL, a_next += a_step, b_next += b_step) {
            vf column[STRIP_VECTORS];
            prefetch((const char *)a_next);
            prefetch((const char *)b_next);
            if (PANEL > (int)LINE_FLOATS) prefetch((const char *)(b_next + LINE_BYTES));
            UNROLLED for (int v = 0; v < vectors; v++) column[v] = vf_load(b + v * VF);
            EACH_SUM total[r][v] = vf_madd(vf_splat(a[r][k]), column[v], total[r][v]);
        }
    }
    work->a_ahead.next = (const char *)a_next;
    work->b_ahead.next = (const char *)b_next;
}

/* The cheap parts of the output step, while the sums are in registers. */
INLINE void finish(int rows, int vectors, int last, const strip *work, sums total) {
    const refnx_output_step *step = work->output;
    if (step->bias) {
        const float *bias = step->bias + work->channel;
        EACH_SUM total[r][v] = vf_add(total[r][v], vf_load_up_to(bias + v * VF, LEFT));
    }
    if (step->residual) {
        const float *residual = step->residual + work->place;
        EACH_SUM {
            const vf added = vf_load_up_to(residual + r * work->y_stride + v * VF, LEFT);
            total[r][v] = vf_add(total[r][v], added);
        }
    }
    if (step->activation == REFNX_ACTIVATION_CLIP) {
        const vf low = vf_splat(step->low), high = vf_splat(step->high);
        EACH_SUM total[r][v] = vf_at_most(vf_at_least(total[r][v], low), high);
    }
}

INLINE void multiply(int rows, int vectors, bool whole, strip *work) {
    const int last = whole ? VF : work->columns - (vectors - 1) * VF;
    const ptrdiff_t stride = work->y_stride;
    float *y = work->y;
    sums total;
    EACH_SUM total[r][v] = vf_splat(0);
    if (work->resumes) {
        EACH_SUM total[r][v] = vf_load_up_to(y + r * stride + v * VF, LEFT);
    } else {
        EACH_SUM prefetch(y + r * stride + v * VF);
    }
    if (work->output && work->output->residual) {
        EACH_SUM prefetch(work->output->residual + work->place + r * stride + v * VF);
    }
    accumulate(rows, vectors, work, total);
    if (work->output) finish(rows, vectors, last, work, total);
    EACH_SUM vf_store_up_to(y + r * stride + v * VF, total[r][v], LEFT);
}

INLINE void multiply_at_height(int rows, strip *work) {
    if (work->columns == PANEL) multiply(rows, STRIP_VECTORS, true, work);
    else if (work->columns <= VF) multiply(rows, 1, false, work);
    else if (work->columns <= 2 * VF) multiply(rows, 2, false, work);
    else if (work->columns <= 3 * VF) multiply(rows, (int)smaller(3, STRIP_VECTORS), false, work);
    else multiply(rows, STRIP_VECTORS, false, work);
}

static void activate(const strip *work) {
    const refnx_output_step step = *work->output;
    const int columns = work->columns;
    for (int r = 0; r < work->rows; r++) {
        float *y = work->y + r * work->y_stride;
        for (int j = 0; j < columns; j += VF) {
            const vf sum = vf_load_up_to(y + j, columns - j);
            vf_store_up_to(y + j, activated(&step, sum, work->channel + j, columns - j),
                           columns - j);
        }
    }
}

void multiply_strip(strip *work) {
    switch (work->rows) {
    case 1: multiply_at_height(1, work); break;
    case 2: multiply_at_height(2, work); break;
    case 3: multiply_at_height(3, work); break;
    case 4: multiply_at_height((int)smaller(4, STRIP_ROWS), work); break;
    case 5: multiply_at_height((int)smaller(5, STRIP_ROWS), work); break;
    default: multiply_at_height(STRIP_ROWS, work);
    }
    if (work->output && work->output->activation > REFNX_ACTIVATION_CLIP) activate(work);
}

void pack_panel(const char *from, ptrdiff_t depth, ptrdiff_t depth_stride, ptrdiff_t columns,
                ptrdiff_t column_stride, float *panel) {
    columns = smaller(columns, PANEL);
    for (ptrdiff_t j = 0; j < columns; j += VF, from += VF * column_stride, panel += VF) {
        const ptrdiff_t n = smaller(columns - j, VF);
        if (column_stride == sizeof(float)) {
            for (ptrdiff_t k = 0; k < depth; k++) {
                vf_store(panel + k * PANEL,
                         vf_load_up_to((const float *)(from + k * depth_stride), n));
            }
        } else if (depth_stride == sizeof(float)) {
            for (ptrdiff_t k = 0; k < depth; k += VF) {
                vf block[VF];
                UNROLLED for (int i = 0; i < VF; i++) {
                    block[i] = i < n ? vf_load_up_to((const float *)(from + i * column_stride) + k,
                                                     depth - k)
                                     : vf_splat(0);
                }
                vf_transpose(block);
                for (int i = 0; i < smaller(depth - k, VF); i++)
                    vf_store(panel + (k + i) * PANEL, block[i]);
            }
        } else {
            for (ptrdiff_t k = 0; k < depth; k++) {
                for (int i = 0; i < VF; i++) {
                    panel[k * PANEL + i] =
                        i < n ? *(const float *)(from + k * depth_stride + i * column_stride) : 0;
                }
            }
        }
    }
}

/* The kernel's inner loop with no memory traffic, for measuring the peak rate. */
static void spin(void *context, ptrdiff_t task, int worker) {
    const int rows = STRIP_ROWS, vectors = STRIP_VECTORS;
    volatile float opaque = 0;
    const vf factor = vf_splat(opaque);
    sums total;
    (void)task, (void)worker;
    EACH_SUM total[r][v] = vf_splat(opaque);
    for (ptrdiff_t round = *(const ptrdiff_t *)context; round; round--) {
        EACH_SUM total[r][v] = vf_madd(total[r][v], factor, factor);
    }
    EACH_SUM opaque = vf_total(total[r][v]);
}

double tuned_multiply_adds(ptrdiff_t rounds, int threads) {
    parallel_for(threads, threads, spin, &rounds);
    return (double)rounds * threads * STRIP_ROWS * PANEL;
}
