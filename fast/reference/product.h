/* Matrix products. product.c cuts one into blocks, and an arithmetic computes each block.
 *
 * A block goes through K in slices. For each slice it packs b's columns into panels, which stay in
 * the L2 cache, then takes TILE_ROWS rows of a at a time past all the panels.
 */
#ifndef REFNX_PRODUCT_H
#define REFNX_PRODUCT_H

#include "reference.h"
#include "view.h"

enum {
    MAX_SLICE = 192,
    MAX_BLOCK_ROWS = 512,
    /* A row of a block's sums, or of its panels together, takes this much. */
    BLOCK_ROW_BYTES = 1920,
    MAX_BLOCK_COLUMNS = BLOCK_ROW_BYTES / sizeof(float),
    PANEL_ROW_BYTES = TILE_VECTORS * sizeof(vd),
};

/* What all blocks share. Strides and offsets count bytes. */
typedef struct {
    refnx_format format;
    const refnx_tensor_core *core;
    ptrdiff_t depth, slice, out_columns;
    ptrdiff_t a_row_stride, a_depth_stride, bias_row_stride, bias_column_stride;
    const ptrdiff_t *depth_offsets; /* of b */
    refnx_view b_columns;
} product;

/* At most one vector of b's columns, evenly spaced, and their place in a row of the panels. */
typedef struct {
    ptrdiff_t source, target;
    int count;
} column_run;

typedef struct {
    const product *whole;
    const char *a, *b, *bias; /* a and bias point at the block's corner, and b at column 0 */
    float *out;
    ptrdiff_t first_column;
    int rows, columns, run_count;
    column_run runs[MAX_BLOCK_COLUMNS];
    char *panels, *sums;
    float *spare; /* room for a row of a and a column of b */
} block;

#define exact_winograd PER_ISA(exact_winograd)
#define exact_block PER_ISA(exact_block)
#define stepwise_block PER_ISA(stepwise_block)
#define tensor_core_block PER_ISA(tensor_core_block)

/* A whole `exact` product of f32 values, if it is a convolution that Winograd suits. If this
 * returns false, the product is still to do. */
bool exact_winograd(const refnx_view *a, const refnx_view *b, const refnx_view *bias,
                    int depth_axes, float *out, int threads);

void exact_block(const block *part);
void stepwise_block(const block *part);
void tensor_core_block(const block *part);

/* Packing stores whole vectors, so a panel is followed by room for one. */
INLINE ptrdiff_t panel_bytes(const product *whole) {
    return whole->slice * PANEL_ROW_BYTES + sizeof(vd);
}

/* Rows `first` to first + count - 1 of b into the panels, as doubles if `wide`. */
INLINE void pack_panels(const block *part, ptrdiff_t first, int count, bool wide) {
    enum { AHEAD = 6 };
    const product *whole = part->whole;
    const ptrdiff_t stride = whole->b_columns.strides[whole->b_columns.rank - 1];
    if (stride != sizeof(float)) {
        const ptrdiff_t *offsets = whole->depth_offsets + first;
        for (const column_run *run = part->runs; run < part->runs + part->run_count; run++) {
            const char *source = part->b + run->source;
            char *row = part->panels + run->target;
            for (int k = 0; k < count; k++, row += PANEL_ROW_BYTES) {
                for (int i = 0; i < run->count; i++) {
                    const float value = *(const float *)(source + offsets[k] + i * stride);
                    if (wide) ((double *)row)[i] = value;
                    else ((float *)row)[i] = value;
                }
            }
        }
        return;
    }
    const column_run *const end = part->runs + part->run_count;
    for (int k = 0; k < count; k++) {
        const char *source = part->b + whole->depth_offsets[first + k];
        const char *later =
            part->b + whole->depth_offsets[smaller(first + k + AHEAD, whole->depth - 1)];
        char *row = part->panels + k * PANEL_ROW_BYTES;
        for (const column_run *run = part->runs; run < end; run++) {
            const float *values = (const float *)(source + run->source);
            prefetch(later + run->source);
            if (wide) vd_store((double *)(row + run->target), vd_widen_n(values, run->count));
            else vf_store((float *)(row + run->target), vf_load_n(values, run->count));
        }
    }
}

/* A slice of a row of a. The same slice of the next strip starts on its way to the cache. */
INLINE const float *row_slice(const block *part, int row, ptrdiff_t first, int count,
                              float *buffer) {
    const product *whole = part->whole;
    const char *start = part->a + row * whole->a_row_stride + first * whole->a_depth_stride;
    if (row + TILE_ROWS < part->rows && whole->a_depth_stride == sizeof(float)) {
        const float *later = (const float *)(start + TILE_ROWS * whole->a_row_stride);
        for (int k = 0; k < count; k += LINE_FLOATS) prefetch(later + k);
    }
    return fetch_floats(start, whole->a_depth_stride, count, buffer);
}

INLINE const float *bias_row(const block *part, int row, float *buffer) {
    const product *whole = part->whole;
    const char *start = part->bias + row * whole->bias_row_stride;
    return fetch_floats(start, whole->bias_column_stride, part->columns, buffer);
}

/* A product of one slice needs only the sums of the current strip, which then stay in L1. */
INLINE void *strip_sums(const block *part, int top) {
    return part->sums + (part->whole->depth > MAX_SLICE ? top * BLOCK_ROW_BYTES : 0);
}

/* sums += a times a panel, in binary64. With `streams`, the rows after a's are fetched meanwhile.
 */
INLINE void wide_tile(int rows, int vectors, const double *a, int a_stride, const double *panel,
                      int count, double *sums, int sums_stride, bool first, bool streams) {
    vd total[TILE_ROWS][3];
    uintptr_t next = (uintptr_t)a + rows * a_stride * sizeof(double);
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            total[r][v] = vd_splat(0);
            prefetch(sums + r * sums_stride + v * VD);
        }
    }
    for (int k = 0; k < count;
         k++, panel += TILE_VECTORS * VD, next += TILE_ROWS * sizeof(double)) {
        vd b[3];
        if (streams) prefetch((const char *)next);
        UNROLLED for (int v = 0; v < vectors; v++) b[v] = vd_load(panel + v * VD);
        UNROLLED for (int r = 0; r < rows; r++) {
            const vd x = vd_splat(a[r * a_stride + k]);
            UNROLLED for (int v = 0; v < vectors; v++) total[r][v] = vd_madd(x, b[v], total[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            double *sum = sums + r * sums_stride + v * VD;
            vd_store(sum, first ? total[r][v] : vd_add(total[r][v], vd_load(sum)));
        }
    }
}

/* Runs tile(ROWS, VECTORS, row, ...) over `rows` rows, with constants for the tile's size. */
#define TILE_WIDTHS(tile, rows, vectors, ...)                                                      \
    if ((vectors) >= TILE_VECTORS) tile(rows, TILE_VECTORS, __VA_ARGS__);                          \
    else if ((vectors) == 2) tile(rows, 2, __VA_ARGS__);                                           \
    else tile(rows, 1, __VA_ARGS__)

#define TILE_SIZES(tile, rows, vectors, ...)                                                       \
    for (int row = 0; row < (rows);) {                                                             \
        if ((rows) - row == TILE_ROWS) {                                                           \
            TILE_WIDTHS(tile, TILE_ROWS, vectors, row, __VA_ARGS__);                               \
            row += TILE_ROWS;                                                                      \
        } else if ((rows) - row >= TILE_ROWS / 2) {                                                \
            TILE_WIDTHS(tile, TILE_ROWS / 2, vectors, row, __VA_ARGS__);                           \
            row += TILE_ROWS / 2;                                                                  \
        } else {                                                                                   \
            TILE_WIDTHS(tile, 1, vectors, row, __VA_ARGS__);                                       \
            row += 1;                                                                              \
        }                                                                                          \
    }

#endif
