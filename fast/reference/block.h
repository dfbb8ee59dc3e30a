/* A block of a matrix product. product.c cuts a product up, and an arithmetic computes each block.
 *
 * A block goes through K in slices. For each slice it packs b's columns into panels, which stay in
 * the L2 cache, then takes TILE_ROWS rows of a at a time past all the panels.
 */
#ifndef REFNX_BLOCK_H
#define REFNX_BLOCK_H

#include "reference.h"
#include "rounding.h"
#include "view.h"

enum {
    /* CPUs with 512-bit vectors have an L2 cache of 1 MB or more, and others often half that. */
    LARGE_CACHE = VD >= 8,
    MAX_SLICE = LARGE_CACHE ? 192 : 96,
    MAX_BLOCK_ROWS = 512,
    /* A row of a block's sums, or of its panels together, takes this much. */
    BLOCK_ROW_BYTES = 1920,
    MAX_BLOCK_COLUMNS = BLOCK_ROW_BYTES / sizeof(float),
    PANEL_ROW_BYTES = TILE_VECTORS * sizeof(vd),
    /* product_settle.c takes this many columns at a time, and describes this many terms a word. */
    GROUP = 8,
    SUPPORT_BITS = 52,
};

/* What all blocks share. Strides and offsets count bytes. */
typedef struct {
    refnx_format format;
    const refnx_tensor_core *core;
    ptrdiff_t depth, slice, out_columns;
    ptrdiff_t a_row_stride, a_depth_stride, bias_row_stride, bias_column_stride;
    const ptrdiff_t *depth_offsets; /* of b */
    refnx_view b_columns;
    bool whole_rows, whole_columns; /* whether each row of b is contiguous, and each column */
} product;

/* The weights of REFNX_KERNEL_BLOCK_MATMUL. */
typedef struct {
    const uint8_t *codes;
    ptrdiff_t column_bytes;
    int bits;
    const int32_t *blocks;
    refnx_view scales, zeros;
} block_weights;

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
    float *spare;
} block;

/* Room for a row of a and a column of b, and then for what product_settle.c keeps. */
INLINE ptrdiff_t spare_bytes(ptrdiff_t rows, ptrdiff_t depth, ptrdiff_t columns) {
    return (2 + GROUP) * depth * sizeof(float) +
           (rows + round_up(columns, GROUP)) * divide_up(depth, SUPPORT_BITS) * sizeof(double);
}

#define exact_winograd PER_ISA(exact_winograd)
#define unpack_columns PER_ISA(unpack_columns)
#define exact_block PER_ISA(exact_block)
#define stepwise_block PER_ISA(stepwise_block)
#define tensor_core_block PER_ISA(tensor_core_block)

/* A whole `exact` product, if it is a convolution that Winograd suits. If this
 * returns false, the product is still to do. */
bool exact_winograd(refnx_format format, const refnx_view *a, const refnx_view *b,
                    const refnx_view *bias, int depth_axes, float *out, int threads);

/* `count` columns from `first` on, into rows of `stride` floats that have room for whole vectors.
 */
void unpack_columns(const block_weights *weights, ptrdiff_t first, int count, ptrdiff_t depth,
                    refnx_format format, float *out, ptrdiff_t stride);

void exact_block(const block *part);
void stepwise_block(const block *part);
void tensor_core_block(const block *part);

/* Packing stores whole vectors, so a panel is followed by room for one. */
INLINE ptrdiff_t panel_bytes(const product *whole) {
    return whole->slice * PANEL_ROW_BYTES + sizeof(vd);
}

INLINE void pack_spread(const char *values, ptrdiff_t stride, int count, char *to, bool wide) {
    for (int i = 0; i < count; i++) {
        const float value = *(const float *)(values + i * stride);
        if (wide) ((double *)to)[i] = value;
        else ((float *)to)[i] = value;
    }
}

/* A run whose values lie `step` floats apart, into a row of the panels. */
INLINE void pack_run(const char *from, int step, int count, char *to, bool wide) {
    const float *values = (const float *)from;
    const int lanes = wide ? VD : VF;
    if (step == 1 && wide) vd_store((double *)to, widen_up_to(values, count));
    else if (step == 1) vf_store((float *)to, vf_load_n(values, count));
    else if (count == lanes) pack_spread(from, step * sizeof(float), lanes, to, wide);
    else pack_spread(from, step * sizeof(float), count, to, wide);
}

INLINE void pack_rows(const block *part, ptrdiff_t first, int count, int step, bool wide) {
    enum { AHEAD = 6 };
    const product *whole = part->whole;
    const column_run *const end = part->runs + part->run_count;
    for (int k = 0; k < count; k++) {
        const char *source = part->b + whole->depth_offsets[first + k];
        const char *later =
            part->b + whole->depth_offsets[smaller(first + k + AHEAD, whole->depth - 1)];
        char *row = part->panels + k * PANEL_ROW_BYTES;
        for (const column_run *run = part->runs; run < end; run++) {
            prefetch(later + run->source);
            pack_run(source + run->source, step, run->count, row + run->target, wide);
        }
    }
}

/* Rows `first` to first + count - 1 of b into the panels, as doubles if `wide`. */
INLINE void pack_panels(const block *part, ptrdiff_t first, int count, bool wide) {
    const product *whole = part->whole;
    const ptrdiff_t stride = whole->b_columns.strides[whole->b_columns.rank - 1];
    if (stride == sizeof(float)) {
        pack_rows(part, first, count, 1, wide);
    } else if (stride == 2 * sizeof(float)) {
        pack_rows(part, first, count, 2, wide);
    } else {
        /* Columns that lie far apart are most likely contiguous downward. */
        for (const column_run *run = part->runs; run < part->runs + part->run_count; run++) {
            for (int k = 0; k < count; k++) {
                const char *source = part->b + run->source + whole->depth_offsets[first + k];
                char *to = part->panels + run->target + k * PANEL_ROW_BYTES;
                pack_spread(source, stride, run->count, to, wide);
            }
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

INLINE const float *whole_row(const block *part, int row) {
    const product *whole = part->whole;
    const char *start = part->a + row * whole->a_row_stride;
    return fetch_floats(start, whole->a_depth_stride, whole->depth, part->spare);
}

INLINE const char *column_start(const block *part, int column) {
    return part->b + view_offset(&part->whole->b_columns, part->first_column + column);
}

INLINE const float *bias_row(const block *part, int row, float *buffer) {
    const product *whole = part->whole;
    const char *start = part->bias + row * whole->bias_row_stride;
    return fetch_floats(start, whole->bias_column_stride, part->columns, buffer);
}

/* A product of one slice needs only the sums of the current strip. They stay in L1, in the rows
 * after the block's. */
INLINE void *strip_sums(const block *part, int top) {
    return part->sums + (part->whole->depth > MAX_SLICE ? top : part->rows) * BLOCK_ROW_BYTES;
}

/* Adds the squares of `count` rows of a panel, of which the first `vectors` are there. */
INLINE void add_squares(int vectors, const double *panel, int count, double *sums) {
    enum { CHAINS = 4 };
    for (int v = 0; v < vectors; v++, panel += VD, sums += VD) {
        vd squares[CHAINS] = {vd_load(sums), vd_splat(0), vd_splat(0), vd_splat(0)};
        int k = 0;
        for (; k + CHAINS <= count; k += CHAINS) {
            UNROLLED for (int i = 0; i < CHAINS; i++) {
                const vd x = vd_load(panel + (k + i) * TILE_VECTORS * VD);
                squares[i] = vd_madd(x, x, squares[i]);
            }
        }
        for (; k < count; k++) {
            const vd x = vd_load(panel + k * TILE_VECTORS * VD);
            squares[0] = vd_madd(x, x, squares[0]);
        }
        vd_store(sums, vd_add(vd_add(squares[0], squares[1]), vd_add(squares[2], squares[3])));
    }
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

/* The height of the next strip, so that all are nearly equal. A low one would wait on latency. */
INLINE int strip_height(ptrdiff_t rows_left) {
    return (int)divide_up(rows_left, divide_up(rows_left, TILE_ROWS));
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
        } else if ((rows) - row == TILE_ROWS - 1) {                                                \
            TILE_WIDTHS(tile, TILE_ROWS - 1, vectors, row, __VA_ARGS__);                           \
            row += TILE_ROWS - 1;                                                                  \
        } else if ((rows) - row >= TILE_ROWS / 2) {                                                \
            TILE_WIDTHS(tile, TILE_ROWS / 2, vectors, row, __VA_ARGS__);                           \
            row += TILE_ROWS / 2;                                                                  \
        } else {                                                                                   \
            TILE_WIDTHS(tile, 1, vectors, row, __VA_ARGS__);                                       \
            row += 1;                                                                              \
        }                                                                                          \
    }

#endif
