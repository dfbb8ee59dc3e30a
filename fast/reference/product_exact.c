/* A block of a product in the `exact` arithmetic.
 *
 * Products of f32 values are exact in binary64, so only the additions err. A term passes through
 * at most n = slice + slices + 1 of them, so the sum is within n 2^-53 (|a| |b| + |bias|) of the
 * truth, by Cauchy-Schwarz. A result is accepted if both ends of that interval round alike.
 */
#include "product_settle.h"

enum { PANEL_COLUMNS = TILE_VECTORS * VD };

INLINE void tile(int rows, int vectors, int top, const double *strip, const double *panel,
                 int count, double *sums, bool first) {
    wide_tile(rows, vectors, strip + top * MAX_SLICE, MAX_SLICE, panel, count,
              sums + top * SUMS_STRIDE, SUMS_STRIDE, first, false);
}

/* The next slice of a contiguous b, which comes from memory while this one is multiplied. */
typedef struct {
    const char *start;
    const ptrdiff_t *offsets, *end;
    ptrdiff_t done, row_bytes, lines;
} next_slice;

static next_slice slice_after(const block *part, ptrdiff_t first) {
    const product *whole = part->whole;
    const ptrdiff_t rows = whole->whole_rows ? smaller(whole->slice, whole->depth - first) : 0;
    const ptrdiff_t tiles =
        divide_up(part->rows, TILE_ROWS) * divide_up(part->columns, PANEL_COLUMNS);
    const ptrdiff_t row_bytes = part->columns * sizeof(float) + LINE_BYTES - 1;
    const ptrdiff_t *offsets = whole->depth_offsets + first;
    const ptrdiff_t lines = divide_up(rows * divide_up(row_bytes, LINE_BYTES), tiles);
    return (next_slice){column_start(part, 0), offsets, offsets + rows, 0, row_bytes, lines};
}

INLINE void fetch_ahead(next_slice *next) {
    for (ptrdiff_t i = 0; i < next->lines && next->offsets < next->end; i++) {
        prefetch((const char *)((uintptr_t)next->start + *next->offsets + next->done));
        if ((next->done += LINE_BYTES) >= next->row_bytes) next->done = 0, next->offsets++;
    }
}

static void multiply_strip(const block *part, const double *strip, int rows, int count,
                           double *sums, bool first, next_slice *next) {
    const char *panel = part->panels;
    for (int left = 0; left < part->columns; left += PANEL_COLUMNS) {
        const ptrdiff_t vectors = divide_up(part->columns - left, VD);
        fetch_ahead(next);
        TILE_SIZES(tile, rows, vectors, strip, (const double *)panel, count, sums + left, first)
        panel += panel_bytes(part->whole);
    }
}

/* Returns the sum of the squares. */
INLINE double widen_row(const float *row, int count, double *wide) {
    vd squares[4] = {vd_splat(0), vd_splat(0), vd_splat(0), vd_splat(0)};
    int k = 0;
    for (; k + 4 * VD <= count; k += 4 * VD) {
        UNROLLED for (int i = 0; i < 4; i++) {
            const vd x = vd_widen(row + k + i * VD);
            vd_store(wide + k + i * VD, x);
            squares[i] = vd_madd(x, x, squares[i]);
        }
    }
    for (; k < count; k += VD) {
        const vd x = widen_up_to(row + k, count - k);
        vd_store(wide + k, x);
        squares[0] = vd_madd(x, x, squares[0]);
    }
    return vd_total(vd_add(vd_add(squares[0], squares[1]), vd_add(squares[2], squares[3])));
}

static void add_column_squares(const block *part, int count, double *norms) {
    const char *panel = part->panels;
    for (int left = 0; left < part->columns; left += PANEL_COLUMNS) {
        const int vectors = (int)smaller(divide_up(part->columns - left, VD), TILE_VECTORS);
        add_squares(vectors, (const double *)panel, count, norms + left);
        panel += panel_bytes(part->whole);
    }
}

INLINE void pack_terms(int terms, const block *part, const char *start, const ptrdiff_t *offsets,
                       char *panel, double *norms) {
    const ptrdiff_t step = panel_bytes(part->whole);
    const int columns = part->columns;
    const float *b[4];
    UNROLLED for (int k = 0; k < terms; k++) b[k] = (const float *)(start + offsets[k]);
    for (int left = 0; left < columns; left += PANEL_COLUMNS, panel += step) {
        UNROLLED for (int j = 0; j < PANEL_COLUMNS; j += VD) {
            if (left + j == columns) break;
            vd squares = vd_load(norms + left + j);
            UNROLLED for (int k = 0; k < terms; k++) {
                const vd x = vd_widen(b[k] + left + j);
                vd_store((double *)panel + k * PANEL_COLUMNS + j, x);
                squares = vd_madd(x, x, squares);
            }
            vd_store(norms + left + j, squares);
        }
    }
}

/* `pack_panels` and `add_column_squares` at once, for contiguous rows of whole vectors. */
static void pack_whole_rows(const block *part, ptrdiff_t first, int count, double *norms) {
    const char *start = column_start(part, 0);
    const ptrdiff_t *offsets = part->whole->depth_offsets + first;
    int k = 0;
    for (; k + 4 <= count; k += 4)
        pack_terms(4, part, start, offsets + k, part->panels + k * PANEL_ROW_BYTES, norms);
    for (; k < count; k++)
        pack_terms(1, part, start, offsets + k, part->panels + k * PANEL_ROW_BYTES, norms);
}

static void take_roots(double *norms, int columns) {
    for (int j = 0; j < columns; j += VD) vd_store(norms + j, vd_sqrt(vd_load(norms + j)));
}

/* `bias` has a value for each column, or is NULL for `shared` in all. Returns the row's
 * `undecided`. */
INLINE uint32_t finish_columns(const block_bounds *bounds, double row_norm, const double *sums,
                               const float *bias, float shared, refnx_format format, float *out,
                               int columns) {
    const vd unit = vd_splat(bounds->unit), row_part = vd_mul(vd_splat(row_norm), unit);
    uint32_t undecided = 0;
    for (int left = 0; left < columns; left += VD) {
        const int n = columns - left;
        const vd offset = bias ? widen_up_to(bias + left, n) : vd_splat(shared);
        const vd margin =
            vd_madd(row_part, vd_load(bounds->column_norms + left), vd_mul(vd_abs(offset), unit));
        const vd sum = vd_add(vd_load(sums + left), offset);
        undecided |= (uint32_t)(store_if_alike(sum, margin, format, out + left, n) != 0)
                     << left / GROUP;
    }
    return undecided;
}

static void finish_row(const block *part, block_bounds *bounds, int row, const double *sums) {
    const product *whole = part->whole;
    const double norm = bounds->row_norms[row] = sqrt(bounds->row_norms[row]);
    float buffer[SUMS_STRIDE], *out = part->out + row * whole->out_columns;
    const float first = *(const float *)(part->bias + row * whole->bias_row_stride);
    if (whole->format == REFNX_FLOAT32 && whole->bias_column_stride == 0) {
        bounds->undecided[row] =
            finish_columns(bounds, norm, sums, NULL, first, REFNX_FLOAT32, out, part->columns);
    } else {
        const float *bias = bias_row(part, row, buffer);
        bounds->undecided[row] =
            finish_columns(bounds, norm, sums, bias, 0, whole->format, out, part->columns);
    }
    double *kept = (double *)part->sums + row * SUMS_STRIDE;
    if (bounds->undecided[row] && kept != sums)
        memcpy(kept, sums, round_up(part->columns, VD) * sizeof(double));
}

static void prefetch_outputs(const block *part, int top, int rows) {
    for (int row = top; row < top + rows; row++) {
        const float *out = part->out + row * part->whole->out_columns;
        for (int j = 0; j < part->columns; j += LINE_FLOATS) prefetch(out + j);
    }
}

/* Packing would cost a row or two more than it saves. */
static void by_dots(const block *part) {
    const product *whole = part->whole;
    float buffer[SUMS_STRIDE];
    for (int row = 0; row < part->rows; row++) {
        const float *a = whole_row(part, row), *bias = bias_row(part, row, buffer);
        for (int j = 0; j < part->columns; j++) {
            part->out[row * whole->out_columns + j] = exact_dot(
                a, (const float *)column_start(part, j), whole->depth, bias[j], whole->format);
        }
    }
}

enum { THIN_ROWS = 4, THIN_TERMS = 8 };

/* Adds `terms` terms to the sums of `rows` rows and to the columns' squares, reading b in place. */
INLINE void add_thin(int rows, int terms, const double *a, const float *const *b, int columns,
                     double *sums, double *squares) {
    for (int left = 0; left < columns; left += VD) {
        vd total[THIN_ROWS], square = vd_splat(0);
        UNROLLED for (int r = 0; r < rows; r++) total[r] = vd_splat(0);
        UNROLLED for (int k = 0; k < terms; k++) {
            const vd x = widen_up_to(b[k] + left, columns - left);
            square = vd_madd(x, x, square);
            UNROLLED for (int r = 0; r < rows; r++) total[r] =
                vd_madd(vd_splat(a[r * MAX_SLICE + k]), x, total[r]);
        }
        vd_store(squares + left, vd_add(square, vd_load(squares + left)));
        UNROLLED for (int r = 0; r < rows; r++) {
            double *sum = sums + r * SUMS_STRIDE + left;
            vd_store(sum, vd_add(total[r], vd_load(sum)));
        }
    }
}

INLINE void thin_slice(int rows, const block *part, const double *strip, ptrdiff_t first, int count,
                       double *squares) {
    const char *start = column_start(part, 0);
    const ptrdiff_t *offsets = part->whole->depth_offsets + first;
    for (int k = 0, terms; k < count; k += terms) {
        const float *b[THIN_TERMS];
        double *sums = (double *)part->sums;
        terms = count - k < THIN_TERMS ? 1 : THIN_TERMS;
        for (int i = 0; i < terms; i++) b[i] = (const float *)(start + offsets[k + i]);
        if (terms == 1) add_thin(rows, 1, strip + k, b, part->columns, sums, squares);
        else add_thin(rows, THIN_TERMS, strip + k, b, part->columns, sums, squares);
    }
}

/* A few rows times contiguous rows of b, which are not worth packing. */
static void thin_block(const block *part) {
    const ptrdiff_t depth = part->whole->depth;
    ALIGNED double strip[THIN_ROWS * MAX_SLICE];
    /* Those within a step, one for each step, and the same four as below. */
    const ptrdiff_t additions = 2 * THIN_TERMS + depth / THIN_TERMS + 4;
    block_bounds bounds = {.unit = (double)additions * 0x1.004p-53};
    memset(part->sums, 0, part->rows * BLOCK_ROW_BYTES);
    for (ptrdiff_t first = 0; first < depth; first += MAX_SLICE) {
        const int count = (int)smaller(MAX_SLICE, depth - first);
        for (int r = 0; r < part->rows; r++) {
            const float *values = row_slice(part, r, first, count, part->spare);
            bounds.row_norms[r] += widen_row(values, count, strip + r * MAX_SLICE);
        }
        if (part->rows == 1) thin_slice(1, part, strip, first, count, bounds.column_norms);
        else if (part->rows == 2) thin_slice(2, part, strip, first, count, bounds.column_norms);
        else if (part->rows == 3) thin_slice(3, part, strip, first, count, bounds.column_norms);
        else thin_slice(THIN_ROWS, part, strip, first, count, bounds.column_norms);
    }
    take_roots(bounds.column_norms, part->columns);
    for (int r = 0; r < part->rows; r++)
        finish_row(part, &bounds, r, (double *)part->sums + r * SUMS_STRIDE);
    settle_block(part, &bounds);
}

void exact_block(const block *part) {
    const product *whole = part->whole;
    if (whole->whole_columns && part->rows <= 2 && whole->depth > MAX_SLICE) {
        by_dots(part);
        return;
    }
    if (part->rows <= THIN_ROWS && whole->whole_rows) {
        thin_block(part);
        return;
    }
    const ptrdiff_t slices = larger(divide_up(whole->depth, whole->slice), 1);
    ALIGNED double strip[TILE_ROWS * MAX_SLICE];
    /* Three more additions and the last factor cover the rounding of the bound and of its ends. */
    block_bounds bounds = {.unit = (double)(whole->slice + slices + 4) * 0x1.004p-53};
    for (ptrdiff_t slice = 0; slice < slices; slice++) {
        const ptrdiff_t first = slice * whole->slice;
        const int count = (int)smaller(whole->slice, whole->depth - first);
        const bool last = slice + 1 == slices;
        next_slice next = slice_after(part, first + count);
        if (whole->whole_rows && part->columns % VD == 0) {
            pack_whole_rows(part, first, count, bounds.column_norms);
        } else {
            pack_panels(part, first, count, true);
            add_column_squares(part, count, bounds.column_norms);
        }
        if (last) take_roots(bounds.column_norms, part->columns);
        for (int top = 0, rows; top < part->rows; top += rows) {
            rows = strip_height(part->rows - top);
            double *sums = strip_sums(part, top);
            for (int r = 0; r < rows; r++) {
                const float *values = row_slice(part, top + r, first, count, part->spare);
                bounds.row_norms[top + r] += widen_row(values, count, strip + r * MAX_SLICE);
            }
            if (last) prefetch_outputs(part, top, rows);
            multiply_strip(part, strip, rows, count, sums, slice == 0, &next);
            for (int r = 0; last && r < rows; r++)
                finish_row(part, &bounds, top + r, sums + r * SUMS_STRIDE);
        }
    }
    settle_block(part, &bounds);
}
