/* Quantised weights as floats, a few columns at a time, laid out as a product packs them. */
#include "block.h"

/* The four bytes from `first` on, of which the column may lack some. */
INLINE uint32_t word_at(const uint8_t *column, ptrdiff_t first, ptrdiff_t bytes) {
    const uint8_t *at = column + first;
    if (first + 4 <= bytes)
        return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
    uint32_t word = 0;
    for (int i = 0; first + i < bytes; i++) word |= (uint32_t)at[i] << 8 * i;
    return word;
}

INLINE vf block_values(const refnx_view *view, const ptrdiff_t columns[VF], ptrdiff_t index) {
    const char *start = (const char *)view->data + index * view->strides[1];
    if (!view->strides[0]) return vf_splat(*(const float *)start);
    ALIGNED float values[VF];
    for (int j = 0; j < VF; j++)
        values[j] = *(const float *)(start + columns[j] * view->strides[0]);
    return vf_load(values);
}

/* VF columns. Their codes are turned a square of words at a time, so that each lane has a column.
 */
INLINE void unpack_lanes(const block_weights *weights, const ptrdiff_t columns[VF], ptrdiff_t depth,
                         int bits, refnx_format format, float *out, ptrdiff_t stride) {
    const int per_word = 32 / bits;
    const ptrdiff_t bytes = weights->column_bytes;
    vf scale = vf_splat(0), zero = scale;
    for (ptrdiff_t first = 0, k = 0, held = -1; k < depth; first += sizeof(vf)) {
        vf words[VF];
        for (int j = 0; j < VF; j++) {
            const uint8_t *column = weights->codes + columns[j] * bytes;
            if (first + (ptrdiff_t)sizeof(vf) <= bytes) {
                memcpy(words + j, column + first, sizeof(vf));
            } else {
                uint32_t rest[VF];
                for (int i = 0; i < VF; i++) rest[i] = word_at(column, first + 4 * i, bytes);
                memcpy(words + j, rest, sizeof rest);
            }
        }
        vf_transpose(words);
        for (int i = 0; i < VF && k < depth; i++) {
            UNROLLED for (int part = 0; part < per_word; part++, k++) {
                if (k == depth) break;
                if (weights->blocks[k] != held) {
                    held = weights->blocks[k];
                    scale = block_values(&weights->scales, columns, held);
                    zero = block_values(&weights->zeros, columns, held);
                }
                vf w = vf_mul(vf_sub(vf_bit_field(words[i], part * bits, bits), zero), scale);
                if (format == REFNX_FLOAT16) w = vf_round_float16(w);
                if (format == REFNX_BFLOAT16) w = vf_if_nan(w, w, vf_round_bfloat16(w));
                vf_store(out + k * stride, w);
            }
        }
    }
}

void unpack_columns(const block_weights *weights, ptrdiff_t first, int count, ptrdiff_t depth,
                    refnx_format format, float *out, ptrdiff_t stride) {
    for (int left = 0; left < count; left += VF) {
        ptrdiff_t columns[VF];
        for (int j = 0; j < VF; j++) columns[j] = first + smaller(left + j, count - 1);
        if (weights->bits == 4)
            unpack_lanes(weights, columns, depth, 4, format, out + left, stride);
        else if (weights->bits == 8)
            unpack_lanes(weights, columns, depth, 8, format, out + left, stride);
        else unpack_lanes(weights, columns, depth, 2, format, out + left, stride);
    }
}
