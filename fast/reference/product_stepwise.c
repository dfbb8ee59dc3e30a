/* A block of a product in the `stepwise` arithmetic. Lanes hold different outputs, so each output
 * sees its terms in order.
 *
 * A narrow operation is done in f32 and rounded again. That is harmless, since f32 has more than
 * twice the precision of either narrow format.
 */
#include "block.h"

enum { SUMS_STRIDE = BLOCK_ROW_BYTES / sizeof(float), PANEL_COLUMNS = TILE_VECTORS * VF };

INLINE vf rounded(vf x, refnx_format format) {
    if (format == REFNX_FLOAT32) return x;
    return format == REFNX_FLOAT16 ? vf_round_float16(x) : vf_round_bfloat16(x);
}

INLINE void tile(int rows, int vectors, int top, const float *strip, const float *panel, int count,
                 float *sums, bool first, refnx_format format) {
    vf total[TILE_ROWS][3];
    strip += top * MAX_SLICE;
    sums += top * SUMS_STRIDE;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            total[r][v] = first ? vf_splat(0) : vf_load(sums + r * SUMS_STRIDE + v * VF);
        }
    }
    for (int k = 0; k < count; k++, panel += PANEL_ROW_BYTES / sizeof(float)) {
        vf b[3];
        UNROLLED for (int v = 0; v < vectors; v++) b[v] = vf_load(panel + v * VF);
        UNROLLED for (int r = 0; r < rows; r++) {
            const vf a = vf_splat(strip[r * MAX_SLICE + k]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                total[r][v] =
                    rounded(vf_add(total[r][v], rounded(vf_mul(a, b[v]), format)), format);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vf_store(sums + r * SUMS_STRIDE + v * VF, total[r][v]);
        }
    }
}

INLINE void multiply_as(const block *part, const float *strip, int rows, int count, float *sums,
                        bool first, refnx_format format) {
    const char *panel = part->panels;
    for (int left = 0; left < part->columns; left += PANEL_COLUMNS) {
        const ptrdiff_t vectors = divide_up(part->columns - left, VF);
        TILE_SIZES(tile, rows, vectors, strip, (const float *)panel, count, sums + left, first,
                   format)
        panel += panel_bytes(part->whole);
    }
}

static void multiply_strip(const block *part, const float *strip, int rows, int count, float *sums,
                           bool first) {
    switch (part->whole->format) {
    case REFNX_FLOAT16: multiply_as(part, strip, rows, count, sums, first, REFNX_FLOAT16); break;
    case REFNX_BFLOAT16: multiply_as(part, strip, rows, count, sums, first, REFNX_BFLOAT16); break;
    default: multiply_as(part, strip, rows, count, sums, first, REFNX_FLOAT32);
    }
}

static void finish_row(const block *part, int row, const float *sums) {
    float buffer[SUMS_STRIDE], *restrict out = part->out + row * part->whole->out_columns;
    const float *bias = bias_row(part, row, buffer);
    const int columns = part->columns;
    for (int j = 0; j < columns; j++) out[j] = canonical(sums[j] + bias[j]);
    if (part->whole->format == REFNX_FLOAT16) {
        for (int j = 0; j < columns; j++) out[j] = from_float16(to_float16(out[j]));
    } else if (part->whole->format == REFNX_BFLOAT16) {
        for (int j = 0; j < columns; j++) out[j] = from_bfloat16(to_bfloat16(out[j]));
    }
}

void stepwise_block(const block *part) {
    const product *whole = part->whole;
    const ptrdiff_t slices = larger(divide_up(whole->depth, whole->slice), 1);
    ALIGNED float strip[TILE_ROWS * MAX_SLICE];
    for (ptrdiff_t slice = 0; slice < slices; slice++) {
        const ptrdiff_t first = slice * whole->slice;
        const int count = (int)smaller(whole->slice, whole->depth - first);
        pack_panels(part, first, count, false);
        for (int top = 0; top < part->rows; top += TILE_ROWS) {
            const int rows = (int)smaller(TILE_ROWS, part->rows - top);
            float *sums = strip_sums(part, top);
            for (int r = 0; r < rows; r++) {
                const float *values = row_slice(part, top + r, first, count, part->spare);
                memcpy(strip + r * MAX_SLICE, values, count * sizeof(float));
            }
            multiply_strip(part, strip, rows, count, sums, slice == 0);
            for (int r = 0; slice + 1 == slices && r < rows; r++) {
                finish_row(part, top + r, sums + r * SUMS_STRIDE);
            }
        }
    }
}
