/* The vector layer. Sources that include it are compiled once for each instruction set.
 *
 * A header for an instruction set defines:
 *   vf, VF       a vector of VF floats
 *   vd, VD       a vector of VD doubles
 *   vh           VD floats: a vd after rounding
 *   vi, VI       a vector of VI 32-bit integers
 *   TILE_ROWS, TILE_VECTORS   the block of a matrix product that fits its registers
 * and the functions of portable.h, which says what each must do.
 */
#ifndef REFNX_SIMD_H
#define REFNX_SIMD_H

#include "narrow.h"

#if defined(ISA_AVX512)
#include "avx512.h"
#elif defined(ISA_AVX2)
#include "avx2.h"
#else
#include "portable.h"
#endif

INLINE vd vd_bits(uint64_t bits) { return vd_splat(bits_double(bits)); }
INLINE vd vd_abs(vd x) { return vd_and(x, vd_bits(~(1ull << 63))); }
INLINE vd vd_sign(vd x) { return vd_and(x, vd_bits(1ull << 63)); }

/* The power of two at or below |x|, for a normal x. */
INLINE vd vd_binade(vd x) { return vd_and(x, vd_bits(0x7FFull << 52)); }

#endif
