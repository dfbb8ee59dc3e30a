/* A fused multiply-add of our own, since the `fmaf` of Windows' C libraries misrounds. */
#ifndef REFNX_FUSED_H
#define REFNX_FUSED_H

#include "runtime.h"

/* a * b + c, rounded once. The product is exact in binary64, and the sum is rounded to odd there,
 * which with 53 bits against 24 leaves the rounding to f32 as that of the exact value. */
INLINE float fused_multiply_add(float a, float b, float c) {
    const double product = (double)a * b, sum = product + c, c_part = sum - product;
    /* What the sum lost, exactly, or NaN if it is not finite. */
    const double error = (product - (sum - c_part)) + (c - c_part);
    const uint64_t inexact = fabs(error) > 0;
    const uint64_t rounded_away = inexact & (double_bits(error) ^ double_bits(sum)) >> 63;
    return (float)bits_double((double_bits(sum) - rounded_away) | inexact);
}

#endif
