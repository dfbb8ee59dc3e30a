/* Rounding binary64 straight to a format, with the result held in f32. */
#ifndef REFNX_ROUNDING_H
#define REFNX_ROUNDING_H

#include "simd/simd.h"

/* For a finite x. A result too large for f16 stays finite, and overflows when it is narrowed. */
INLINE vh round_lanes(vd x, refnx_format format) {
    if (format == REFNX_FLOAT32) return vh_round(x);
    const bool half = format == REFNX_FLOAT16;
    const vd binade = vd_at_least(vd_binade(x), vd_splat(half ? 0x1p-14 : 0x1p-126));
    /* The last place of `shifter` is that of the narrow result, so adding it does the rounding. */
    const vd shifter = vd_mul(binade, vd_splat(half ? 0x1p42 : 0x1p45));
    return vh_round(vd_xor(vd_sub(vd_add(vd_abs(x), shifter), shifter), vd_sign(x)));
}

INLINE float round_one(double x, refnx_format format) {
    float lanes[VD];
    if (!isfinite(x)) return canonical((float)x);
    vh_store(lanes, round_lanes(vd_splat(x), format));
    return lanes[0];
}

/* What `sum`, the rounded a + b, lacks. This is Knuth's TwoSum. */
INLINE vd addition_error(vd a, vd b, vd sum) {
    const vd arrived = vd_sub(sum, a);
    return vd_add(vd_sub(a, vd_sub(sum, arrived)), vd_sub(b, arrived));
}

/* Masked loads and stores are slow on some CPUs, so a whole vector goes without. */
INLINE vd widen_up_to(const float *x, int n) { return n >= VD ? vd_widen(x) : vd_widen_n(x, n); }

INLINE void store_up_to(float *out, vh x, int n) {
    if (n >= VD) vh_store(out, x);
    else vh_store_n(out, x, n);
}

/* Stores n rounded values, and returns the lanes in which the margin leaves room for another. */
INLINE unsigned store_if_alike(vd value, vd margin, refnx_format format, float *out, int n) {
    const vh low = round_lanes(vd_sub(value, margin), format);
    const unsigned unlike = vh_unlike(low, round_lanes(vd_add(value, margin), format));
    store_up_to(out, low, n);
    return n >= VD ? unlike : unlike & ((1u << n) - 1);
}

#endif
