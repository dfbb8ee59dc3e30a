/* The one GEMM kernel: up to STRIP_ROWS rows of a, read in place, times one packed panel of b.
 *
 * Each output is a chain of multiply-adds in ascending order, however the work is cut. So results
 * do not depend on blocking or threads.
 */
#ifndef REFNX_STRIP_H
#define REFNX_STRIP_H

#include "tuned.h"

/* Memory that a later call will read, fetched a step further with each term. */
typedef struct {
    const char *next;
    ptrdiff_t step;
} lookahead;

typedef struct {
    /* A row's terms are `segments` runs of `length`, at these offsets from its start. */
    const float *a[STRIP_ROWS];
    const ptrdiff_t *offsets;
    ptrdiff_t segments, length;
    const float *b; /* PANEL floats for each term */
    float *y;
    ptrdiff_t y_stride;
    int rows, columns;
    /* Whether y holds the sums of earlier terms. */
    bool resumes;
    /* If not NULL, applied to the finished sums. y's corner is element `place` and `channel`. */
    const refnx_output_step *output;
    ptrdiff_t place, channel;
    lookahead b_ahead, a_ahead;
} strip;

#define multiply_strip PER_ISA(multiply_strip)
#define pack_panel PER_ISA(pack_panel)

/* Advances both lookaheads. */
void multiply_strip(strip *work);

/* Up to PANEL columns of a matrix, whose strides count bytes, padded with zeros. */
void pack_panel(const char *from, ptrdiff_t depth, ptrdiff_t depth_stride, ptrdiff_t columns,
                ptrdiff_t column_stride, float *panel);

/* Fetch `bytes` from `next` on, evenly over `terms` terms. */
INLINE lookahead looking_at(const void *next, ptrdiff_t bytes, ptrdiff_t terms) {
    return (lookahead){next, smaller(divide_up(bytes, larger(terms, 1)), 2 * LINE_BYTES)};
}

/* Multiply `rows` evenly spaced rows by the panel, in strips of nearly equal height. */
INLINE void multiply_rows(strip *work, const float *a, ptrdiff_t a_stride, ptrdiff_t rows,
                          float *y) {
    static const ptrdiff_t at_start = 0;
    work->offsets = &at_start;
    work->segments = 1;
    for (ptrdiff_t left = divide_up(rows, STRIP_ROWS); left; left--) {
        work->rows = (int)divide_up(rows, left);
        for (int r = 0; r < work->rows; r++) work->a[r] = a + r * a_stride;
        work->y = y;
        multiply_strip(work);
        a += work->rows * a_stride;
        y += work->rows * work->y_stride;
        rows -= work->rows;
    }
}

#endif
