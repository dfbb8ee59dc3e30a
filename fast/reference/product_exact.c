/* A block of a product in the `exact` arithmetic.
 *
 * Products of f32 values are exact in binary64, so only the additions err. A term passes through
 * at most n = slice + slices + 1 of them, so the sum is within n 2^-53 (|a| |b| + |bias|) of the
 * truth, by Cauchy-Schwarz. A result stands if both ends of that interval round alike.
 */
#include "product.h"
#include "rounding.h"

enum { SUMS_STRIDE = BLOCK_ROW_BYTES / sizeof(double), PANEL_COLUMNS = TILE_VECTORS * VD };

typedef struct {
    ALIGNED double strip[TILE_ROWS][MAX_SLICE];
    /* Sums of squares until the last slice, and then their roots. */
    ALIGNED double column_norms[SUMS_STRIDE];
    double row_norms[MAX_BLOCK_ROWS];
    /* A power of two that divides every value of the row or column, or 0 until it is needed. */
    double row_grains[MAX_BLOCK_ROWS], column_grains[SUMS_STRIDE];
} workspace;

INLINE void tile(int rows, int vectors, int top, const double *strip, const double *panel,
                 int count, double *sums, bool first) {
    wide_tile(rows, vectors, strip + top * MAX_SLICE, MAX_SLICE, panel, count,
              sums + top * SUMS_STRIDE, SUMS_STRIDE, first, false);
}

static void multiply_strip(const block *part, const double *strip, int rows, int count,
                           double *sums, bool first) {
    const char *panel = part->panels;
    for (int left = 0; left < part->columns; left += PANEL_COLUMNS) {
        const ptrdiff_t vectors = divide_up(part->columns - left, VD);
        TILE_SIZES(tile, rows, vectors, strip, (const double *)panel, count, sums + left, first)
        panel += panel_bytes(part->whole);
    }
}

/* Returns the sum of the squares. */
INLINE double widen_row(const float *row, int count, double *wide) {
    vd squares = vd_splat(0);
    for (int k = 0; k < count; k += VD) {
        const vd x = k + VD <= count ? vd_widen(row + k) : vd_widen_n(row + k, count - k);
        vd_store(wide + k, x);
        squares = vd_madd(x, x, squares);
    }
    return vd_total(squares);
}

static void add_column_squares(const block *part, int count, bool last, double *norms) {
    for (int left = 0; left < part->columns; left += VD) {
        const char *panel = part->panels + left / PANEL_COLUMNS * panel_bytes(part->whole);
        const double *column = (const double *)panel + left % PANEL_COLUMNS;
        vd squares[4] = {vd_load(norms + left), vd_splat(0), vd_splat(0), vd_splat(0)};
        for (int k = 0; k < count; k += 4) {
            UNROLLED for (int i = 0; i < 4; i++) {
                const vd x =
                    k + i < count ? vd_load(column + (k + i) * PANEL_COLUMNS) : vd_splat(0);
                squares[i] = vd_madd(x, x, squares[i]);
            }
        }
        const vd total = vd_add(vd_add(squares[0], squares[1]), vd_add(squares[2], squares[3]));
        vd_store(norms + left, last ? vd_sqrt(total) : total);
    }
}

static const float *whole_row(const block *part, int row) {
    const product *whole = part->whole;
    const char *start = part->a + row * whole->a_row_stride;
    return fetch_floats(start, whole->a_depth_stride, whole->depth, part->spare);
}

static const float *whole_column(const block *part, int column) {
    const product *whole = part->whole;
    const char *start = part->b + view_offset(&whole->b_columns, part->first_column + column);
    float *values = part->spare + whole->depth;
    for (ptrdiff_t k = 0; k < whole->depth; k++) {
        values[k] = *(const float *)(start + whole->depth_offsets[k]);
    }
    return values;
}

/* The largest power of two that divides all of these finite values. */
static double grain(const float *values, ptrdiff_t count) {
    uint32_t least = float_bits(0x1p127f) - 1;
    for (ptrdiff_t i = 0; i < count; i++) {
        const uint32_t size = float_bits(values[i]) & 0x7FFFFFFF;
        const uint32_t rest = size & 0x7FFFFF ? size & (size - 1) : 0;
        /* Less 1, so that a zero wraps around to the top. */
        const uint32_t lowest = float_bits(bits_float(size) - bits_float(rest)) - 1;
        least = lowest < least ? lowest : least;
    }
    return bits_float(least + 1);
}

static float settle(const block *part, workspace *work, int row, int column, double sum,
                    float bias) {
    const product *whole = part->whole;
    /* Finite products cannot overflow binary64, so an infinity or NaN is the true result. */
    if (!isfinite(sum)) return canonical((float)sum);
    /* Ties and zeros are common among short operands. If every partial sum is a multiple of the
     * grain and below 2^53 of them, nothing was rounded. */
    if (!(double_bits(sum) & 0xFFFFFFF)) {
        double *of_row = &work->row_grains[row], *of_column = &work->column_grains[column];
        if (*of_row == 0) *of_row = grain(whole_row(part, row), whole->depth);
        if (*of_column == 0) *of_column = grain(whole_column(part, column), whole->depth);
        const double size = work->row_norms[row] * work->column_norms[column] + fabsf(bias);
        if (size < 0x1p52 * *of_row * *of_column && size < 0x1p52 * grain(&bias, 1)) {
            return round_one(sum, whole->format);
        }
    }
    const float *b = whole_column(part, column);
    return exact_dot(whole_row(part, row), b, whole->depth, bias, whole->format);
}

INLINE void finish_row(const block *part, workspace *work, int row, const double *sums, double unit,
                       refnx_format format) {
    float buffer[SUMS_STRIDE], *out = part->out + row * part->whole->out_columns;
    const float *bias = bias_row(part, row, buffer);
    const vd row_norm = vd_splat(work->row_norms[row]);
    const int columns = part->columns;
    for (int left = 0; left < columns; left += VD) {
        const int n = columns - left;
        const vd offset = n >= VD ? vd_widen(bias + left) : vd_widen_n(bias + left, n);
        const vd sum = vd_add(vd_load(sums + left), offset);
        const vd size = vd_madd(row_norm, vd_load(work->column_norms + left), vd_abs(offset));
        const vh low = round_lanes(vd_madd(size, vd_splat(-unit), sum), format);
        const unsigned unlike =
            vh_unlike(low, round_lanes(vd_madd(size, vd_splat(unit), sum), format));
        if (n >= VD) vh_store(out + left, low);
        else vh_store_n(out + left, low, n);
        if (!unlike) continue;
        for (int j = left; j < smaller(left + VD, columns); j++) {
            if (unlike >> (j - left) & 1)
                out[j] = settle(part, work, row, j, sums[j] + bias[j], bias[j]);
        }
    }
}

void exact_block(const block *part) {
    const product *whole = part->whole;
    const ptrdiff_t slices = larger(divide_up(whole->depth, whole->slice), 1);
    /* Three more additions and the last factor cover the rounding of the bound and of its ends. */
    const double unit = (double)(whole->slice + slices + 4) * 0x1.004p-53;
    workspace work;
    memset(work.column_norms, 0, sizeof work.column_norms);
    memset(work.column_grains, 0, sizeof work.column_grains);
    for (int row = 0; row < part->rows; row++) work.row_norms[row] = work.row_grains[row] = 0;
    for (ptrdiff_t slice = 0; slice < slices; slice++) {
        const ptrdiff_t first = slice * whole->slice;
        const int count = (int)smaller(whole->slice, whole->depth - first);
        const bool last = slice + 1 == slices;
        pack_panels(part, first, count, true);
        add_column_squares(part, count, last, work.column_norms);
        for (int top = 0; top < part->rows; top += TILE_ROWS) {
            const int rows = (int)smaller(TILE_ROWS, part->rows - top);
            double *sums = strip_sums(part, top);
            for (int r = 0; r < rows; r++) {
                const float *values = row_slice(part, top + r, first, count, part->spare);
                work.row_norms[top + r] += widen_row(values, count, work.strip[r]);
            }
            multiply_strip(part, (const double *)work.strip, rows, count, sums, slice == 0);
            for (int r = 0; last && r < rows; r++, sums += SUMS_STRIDE) {
                const int row = top + r;
                work.row_norms[row] = sqrt(work.row_norms[row]);
                if (whole->format == REFNX_FLOAT32)
                    finish_row(part, &work, row, sums, unit, REFNX_FLOAT32);
                else finish_row(part, &work, row, sums, unit, whole->format);
            }
        }
    }
}
