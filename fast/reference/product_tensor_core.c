/* A block of a product in a tensor-core arithmetic. softfloat/tensor_cores.py is the definition.
 *
 * Every loop runs over outputs and has no branch, so that it vectorises. `out` holds the
 * accumulators. All floating-point operations are exact but for the casts, which do the cutting.
 */
#include "block.h"

/* An aligned product is below 2^27, so SUM_TERMS of them fit in an int32. With SHORT_BITS fraction
 * bits, any block does. */
enum { LANES = 64, SUM_TERMS = 16, SHORT_BITS = 23, EXPONENT_OF_ZERO = -1024 };

_Static_assert((int)REFNX_MAX_BLOCK_PRODUCTS <= LANES, "one `factors` holds a block of a's row");

/* A factor is significand / 2 * 2^exponent. The 2 keeps the scale of the largest ones normal. */
typedef struct {
    ALIGNED float values[LANES], significands[LANES];
    ALIGNED int32_t exponents[LANES];
} factors;

INLINE int32_t at_least(int32_t x, int32_t limit) { return x > limit ? x : limit; }
INLINE bool is_special(float x) { return (float_bits(x) & 0x7F800000u) == 0x7F800000u; }
INLINE float power_of_two(int32_t n) { return bits_float((uint32_t)(n + 127) << 23); }
INLINE int32_t lowest_binade(refnx_format format) { return format == REFNX_FLOAT16 ? -14 : -126; }

/* Fills in the rest from the values. Infinities and NaNs count as zeros: returns if there are any.
 */
INLINE bool split(factors *x, int count, int32_t lowest) {
    int32_t specials = 0;
    for (int j = 0; j < count; j++) {
        const uint32_t bits = is_special(x->values[j]) ? 0 : float_bits(x->values[j]);
        const int32_t exponent = at_least((int32_t)(bits >> 23 & 0xFF) - 127, lowest);
        x->significands[j] = bits_float(bits) * power_of_two(1 - exponent);
        x->exponents[j] = bits & 0x7FFFFFFFu ? exponent : EXPONENT_OF_ZERO;
        specials |= is_special(x->values[j]);
    }
    return specials;
}

/* x * 2^shift toward zero, for |x| < 16. */
INLINE int32_t cut(float x, int32_t shift) {
    return (int32_t)(x * power_of_two(at_least(shift, -4)));
}

/* Toward zero, but to infinity from 2^128 on. With `odd`, the last bit tells if any was lost. */
INLINE float toward_zero(double x, bool odd) {
    const float nearest = (float)x;
    const uint32_t beyond = (fabs((double)nearest) > fabs(x)) & (fabs(x) < 0x1p128);
    return bits_float((float_bits(nearest) - beyond) | (odd & ((double)nearest != x)));
}

/* sum += the products `first` to end - 1, each aligned to `top` and cut to `bits` fraction bits. */
INLINE void sum_aligned(const factors *a, const factors *b, int first, int end, int32_t bits,
                        const int32_t *top, int32_t *sum) {
    for (int k = first; k < end; k++) {
        for (int j = 0; j < LANES; j++) {
            const int32_t shift = a->exponents[k] + bits - 2 + b[k].exponents[j] - top[j];
            sum[j] += cut(a->significands[k] * b[k].significands[j], shift);
        }
    }
}

/* c += the sum of a[k] * b[k], for one row and LANES columns. `is_long` is a constant, so that
 * blocks of at most SUM_TERMS products do not pay for the sums in binary64. */
INLINE void run_block(const refnx_tensor_core *core, const factors *a, const factors *b, int count,
                      bool is_long, bool specials, factors *c) {
    ALIGNED int32_t top[LANES], sum[LANES];
    ALIGNED float special[LANES];
    ALIGNED double later[LANES];
    const int32_t bits = core->fraction_bits, lowest = core->lowest_alignment;
    split(c, LANES, lowest_binade(core->accumulator));
    for (int j = 0; j < LANES; j++) {
        top[j] = at_least(c->exponents[j], lowest);
        special[j] = is_special(c->values[j]) ? c->values[j] : 0;
        sum[j] = 0;
        if (is_long) later[j] = 0;
    }
    for (int k = 0; k < count; k++) {
        for (int j = 0; j < LANES; j++) {
            top[j] = at_least(a->exponents[k] + b[k].exponents[j], top[j]);
        }
    }
    for (int first = SUM_TERMS; is_long && first < count; first += SUM_TERMS) {
        sum_aligned(a, b, first, (int)smaller(first + SUM_TERMS, count), bits, top, sum);
        for (int j = 0; j < LANES; j++) later[j] += sum[j], sum[j] = 0;
    }
    sum_aligned(a, b, 0, is_long ? SUM_TERMS : count, bits, top, sum);
    for (int k = 0; specials && k < count; k++) {
        for (int j = 0; j < LANES; j++) {
            const float x = a->values[k], y = b[k].values[j], term = x * y;
            special[j] += is_special(x) || is_special(y) ? term : 0;
        }
    }
    const bool half = core->accumulator == REFNX_FLOAT16;
    const uint32_t kept = ~0u << (23 - core->result_bits);
    for (int j = 0; j < LANES; j++) {
        const double start = cut(c->significands[j], c->exponents[j] + bits - 1 - top[j]);
        const double unit = bits_double((uint64_t)(top[j] - bits + 1023) << 52);
        const double units = is_long ? start + sum[j] + later[j] : start + sum[j];
        const float total = bits_float(float_bits(toward_zero(units * unit, half)) & kept);
        c->values[j] = is_special(special[j]) ? special[j] : total;
    }
    for (int j = 0; half && j < LANES; j++) c->values[j] = from_float16(to_float16(c->values[j]));
}

/* Inlined into the caller's loop, these two are a few percent slower. */
typedef void block_function(const refnx_tensor_core *core, const factors *a, const factors *b,
                            int count, bool specials, factors *c);

static void run_short_block(const refnx_tensor_core *core, const factors *a, const factors *b,
                            int count, bool specials, factors *c) {
    run_block(core, a, b, count, false, specials, c);
}

static void run_long_block(const refnx_tensor_core *core, const factors *a, const factors *b,
                           int count, bool specials, factors *c) {
    run_block(core, a, b, count, true, specials, c);
}

static void multiply_columns(const block *part, int left, int columns) {
    const product *whole = part->whole;
    const refnx_tensor_core *core = whole->core;
    const char *starts[LANES];
    factors a, b[REFNX_MAX_BLOCK_PRODUCTS], c;
    memset(b, 0, core->products * sizeof *b);
    memset(&c, 0, sizeof c);
    for (int j = 0; j < columns; j++) {
        starts[j] = column_start(part, left + j);
    }
    for (ptrdiff_t first = 0; first < whole->depth; first += core->products) {
        const int count = (int)smaller(core->products, whole->depth - first);
        block_function *const run = count > SUM_TERMS && core->fraction_bits > SHORT_BITS ? run_long_block : run_short_block;
        bool specials = false;
        for (int k = 0; k < count; k++) {
            const ptrdiff_t offset = whole->depth_offsets[first + k];
            for (int j = 0; j < columns; j++) b[k].values[j] = *(const float *)(starts[j] + offset);
            specials |= split(b + k, LANES, core->lowest_b);
        }
        for (int row = 0; row < part->rows; row++) {
            float *out = part->out + row * whole->out_columns + left;
            const float *values = row_slice(part, row, first, count, part->spare);
            memcpy(a.values, values, count * sizeof(float));
            memcpy(c.values, out, columns * sizeof(float));
            run(core, &a, b, count, split(&a, count, core->lowest_a) || specials, &c);
            memcpy(out, c.values, columns * sizeof(float));
        }
    }
}

void tensor_core_block(const block *part) {
    const bool bias_first = part->whole->core->bias_first;
    float buffer[MAX_BLOCK_COLUMNS];
    for (int row = 0; row < part->rows; row++) {
        float *out = part->out + row * part->whole->out_columns;
        const float *bias = bias_row(part, row, buffer);
        for (int j = 0; j < part->columns; j++) out[j] = bias_first ? bias[j] : 0;
    }
    for (int left = 0; left < part->columns; left += LANES) {
        multiply_columns(part, left, (int)smaller(LANES, part->columns - left));
    }
    for (int row = 0; row < part->rows; row++) {
        float *out = part->out + row * part->whole->out_columns;
        const float *bias = bias_row(part, row, buffer);
        for (int j = 0; j < part->columns; j++) {
            out[j] = canonical(bias_first ? out[j] : out[j] + bias[j]);
        }
    }
}
