/* The vector layer. Sources that include it are compiled once for each instruction set.
 *
 * A header for an instruction set defines:
 *   vf, VF       a vector of VF floats
 *   vd, VD       a vector of VD doubles
 *   vh           VD floats: a vd after rounding
 *   vi, VI       a vector of VI 32-bit integers
 *   TILE_ROWS, TILE_VECTORS   the block of a matrix product that fits its registers
 *   STRIP_ROWS, STRIP_VECTORS   the same for the tuned kernels: at most 6 and 4
 * and the functions of portable.h, which says what each must do. With BYTE_DOTS, it also has:
 *   vi_dot_bytes(a, b, c)   c plus the four products of the bytes of a and b, modulo 2^32
 *   SIGNED_DOTS             whether the bytes of a are signed, as those of b are
 */
#ifndef REFNX_SIMD_H
#define REFNX_SIMD_H

#include "narrow.h"

/* GCC spills sums that it holds in the intrinsics' own integer types, whose lanes have 64 bits. */
#ifdef __GNUC__
#define INTEGER_VECTOR(own) uint32_t __attribute__((vector_size(sizeof(own))))
#define AS(type, x) ((type)(x))
#else
#define INTEGER_VECTOR(own) own
#define AS(type, x) (x)
#endif

#if defined(ISA_AVX512)
#include "avx512.h"
#elif defined(ISA_AVX2)
#include "avx2.h"
#elif defined(ISA_NEON)
#include "neon.h"
#else
#include "portable.h"
#endif

/* The larger value. A NaN in either comes through. */
INLINE vf vf_maximum(vf a, vf b) { return vf_if_nan(b, b, vf_at_least(a, b)); }

/* Each round of zips moves one bit of the lane's number into the vector's. */
INLINE void vf_transpose(vf block[VF]) {
    UNROLLED for (int round = 1; round < VF; round *= 2) {
        vf next[VF];
        UNROLLED for (int i = 0; i < VF; i++) next[i] =
            vf_zip(block[i / 2], block[i / 2 + VF / 2], i % 2);
        UNROLLED for (int i = 0; i < VF; i++) block[i] = next[i];
    }
}

INLINE vd vd_bits(uint64_t bits) { return vd_splat(bits_double(bits)); }
INLINE vd vd_abs(vd x) { return vd_and(x, vd_bits(~(1ull << 63))); }
INLINE vd vd_sign(vd x) { return vd_and(x, vd_bits(1ull << 63)); }

/* The power of two at or below |x|, for a normal x. */
INLINE vd vd_binade(vd x) { return vd_and(x, vd_bits(0x7FFull << 52)); }

#endif
