/* f16 and bf16 to and from f32. Without branches, so that loops over them vectorise. */
#ifndef REFNX_NARROW_H
#define REFNX_NARROW_H

#include "runtime.h"

#define QUIET_NAN bits_float(0x7FC00000u)

INLINE float canonical(float x) { return x != x ? QUIET_NAN : x; }

INLINE float from_bfloat16(uint16_t bits) { return canonical(bits_float((uint32_t)bits << 16)); }

INLINE uint16_t to_bfloat16(float x) {
    const uint32_t bits = float_bits(canonical(x));
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

INLINE float from_float16(uint16_t bits) {
    const uint32_t size = bits & 0x7FFFu, sign = (bits & 0x8000u) << 16;
    const uint32_t subnormal = float_bits((float)(int32_t)size * 0x1p-24f);
    const uint32_t finite = size < 0x0400 ? subnormal : (size << 13) + ((127u - 15) << 23);
    const uint32_t special = size > 0x7C00 ? 0x7FC00000u : 0x7F800000u | sign;
    return bits_float(size < 0x7C00 ? finite | sign : special);
}

INLINE uint16_t to_float16(float x) {
    const uint32_t size = float_bits(x) & 0x7FFFFFFFu, sign = float_bits(x) >> 16 & 0x8000u;
    /* The last place of 0.5 is the smallest f16 subnormal, so the addition does the rounding. */
    const uint32_t subnormal = float_bits(bits_float(size) + 0.5f) - float_bits(0.5f);
    const uint32_t normal = (size - ((127u - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const uint32_t rounded = size < float_bits(0x1p-14f) ? subnormal : normal;
    const uint32_t number = (rounded < 0x7C00 ? rounded : 0x7C00) | sign;
    return (uint16_t)(size > 0x7F800000u ? 0x7E00 : number);
}

#endif
