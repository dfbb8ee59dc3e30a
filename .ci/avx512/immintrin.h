/* Stands in for GCC's header, so that the AVX-512 kernels run on a CPU that has only AVX2. It has
 * the intrinsics that fast/simd/avx512.h uses, lane by lane. Any other one fails to compile. */
#pragma GCC system_header
#include_next <immintrin.h>

#ifndef EMULATED_AVX512
#define EMULATED_AVX512
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef __m512 f32x16;
typedef __m256 f32x8;
typedef __m512d f64x8;
typedef __m512i i64x8;
typedef uint32_t u32x16 __attribute__((vector_size(64)));
typedef uint64_t u64x8 __attribute__((vector_size(64)));
typedef int16_t i16x32 __attribute__((vector_size(64)));

/* A function of these parameters, whose lane i is `lane`. */
#define BY_LANE(type, name, parameters, lane)                                                      \
    static inline type emulated_##name parameters {                                                \
        type r = {0};                                                                              \
        for (int i = 0; i < (int)(sizeof r / sizeof r[0]); i++) r[i] = (lane);                     \
        return r;                                                                                  \
    }
#define ON(k) ((k) >> i & 1)
#define EACH(count, statement) for (int i = 0; i < (count); i++) statement
#define LOAD(type, p) ({ type loaded_; memcpy(&loaded_, p, sizeof loaded_); loaded_; })
#define STORE(p, x) ({ __auto_type stored_ = (x); (void)memcpy(p, &stored_, sizeof stored_); })

static inline int emulated_holds(double a, double b, int predicate) {
    switch (predicate) {
    case _CMP_EQ_OQ: return a == b;
    case _CMP_NEQ_UQ: return a != b;
    case _CMP_LT_OQ: return a < b;
    case _CMP_LE_OQ: return a <= b;
    case _CMP_ORD_Q: return !isunordered(a, b);
    case _CMP_UNORD_Q: return isunordered(a, b);
    }
    __builtin_trap();
}
#define MASK(count, x, y, test)                                                                    \
    ({ __auto_type a_ = (x); __auto_type b_ = (y); unsigned k_ = 0;                                \
       EACH(count, k_ |= (unsigned)(test) << i); k_; })
/* By halves, as the compilers' own reductions go. */
#define REDUCE(count, x, combined)                                                                 \
    ({ __auto_type v_ = (x);                                                                       \
       for (int n_ = (count) / 2; n_; n_ /= 2)                                                     \
           EACH(n_, { __auto_type a_ = v_[i + n_]; __auto_type b_ = v_[i]; v_[i] = (combined); })  \
       v_[0]; })

BY_LANE(f32x16, set1_ps, (float x), x)
BY_LANE(f64x8, set1_pd, (double x), x)
BY_LANE(u32x16, set1_epi32, (int x), x)
BY_LANE(f32x16, maskz_loadu_ps, (unsigned k, const float *p), ON(k) ? p[i] : 0)
BY_LANE(f32x8, maskz_loadu_half, (unsigned k, const float *p), ON(k) ? p[i] : 0)
BY_LANE(f32x16, fmadd_ps, (f32x16 a, f32x16 b, f32x16 c), fmaf(a[i], b[i], c[i]))
BY_LANE(f64x8, fmadd_pd, (f64x8 a, f64x8 b, f64x8 c), fma(a[i], b[i], c[i]))
BY_LANE(f32x16, min_ps, (f32x16 a, f32x16 b), a[i] < b[i] ? a[i] : b[i])
BY_LANE(f32x16, max_ps, (f32x16 a, f32x16 b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(f64x8, min_pd, (f64x8 a, f64x8 b), a[i] < b[i] ? a[i] : b[i])
BY_LANE(f64x8, max_pd, (f64x8 a, f64x8 b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(f64x8, sqrt_pd, (f64x8 x), sqrt(x[i]))
BY_LANE(f32x16, mask_blend_ps, (unsigned k, f32x16 a, f32x16 b), ON(k) ? b[i] : a[i])
BY_LANE(f64x8, mask_blend_pd, (unsigned k, f64x8 a, f64x8 b), ON(k) ? b[i] : a[i])
BY_LANE(__v16hu, cvtps_ph, (unsigned k, f32x16 x), ON(k) ? _cvtss_sh(x[i], 0) : 0)
BY_LANE(f32x16, cvtph_ps, (__v16hu x), _cvtsh_ss(x[i]))
BY_LANE(u32x16, madd_epi16, (i16x32 a, i16x32 b),
        (uint32_t)(a[2 * i] * b[2 * i]) + (uint32_t)(a[2 * i + 1] * b[2 * i + 1]))
#define TERM(k) (uint32_t)((uint8_t)a[4 * i + k] * (int8_t)b[4 * i + k])
BY_LANE(u32x16, dpbusd_epi32, (u32x16 c, __v64qi a, __v64qi b),
        c[i] + TERM(0) + TERM(1) + TERM(2) + TERM(3))
#undef TERM
static inline void emulated_mask_store(float *p, unsigned k, const float *x) {
    EACH(16, if (ON(k)) p[i] = x[i]);
}

#define _mm512_set1_ps emulated_set1_ps
#define _mm512_set1_pd emulated_set1_pd
#define _mm512_set1_epi32(x) ((i64x8)emulated_set1_epi32(x))
#undef _mm512_setr_epi32
#define _mm512_setr_epi32(...) ((i64x8)(u32x16){__VA_ARGS__})
#define _mm512_loadu_ps(p) LOAD(f32x16, p)
#define _mm512_loadu_pd(p) LOAD(f64x8, p)
#define _mm512_loadu_si512(p) LOAD(i64x8, (const void *)(p))
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm256_maskz_loadu_ps emulated_maskz_loadu_half
#define _mm512_storeu_ps STORE
#define _mm512_storeu_pd STORE
#define _mm512_storeu_si512(p, x) STORE((void *)(p), x)
#define _mm512_mask_storeu_ps(p, k, x) emulated_mask_store(p, k, (const float *)&(x))
#define _mm256_mask_storeu_ps _mm512_mask_storeu_ps
#define _mm512_add_ps(a, b) ((a) + (b))
#define _mm512_sub_ps(a, b) ((a) - (b))
#define _mm512_mul_ps(a, b) ((a) * (b))
#define _mm512_div_ps(a, b) ((a) / (b))
#define _mm512_add_pd _mm512_add_ps
#define _mm512_sub_pd _mm512_sub_ps
#define _mm512_mul_pd _mm512_mul_ps
#define _mm512_div_pd _mm512_div_ps
#define _mm512_fmadd_ps emulated_fmadd_ps
#define _mm512_fmadd_pd emulated_fmadd_pd
#define _mm512_sqrt_pd emulated_sqrt_pd
#define _mm512_min_ps emulated_min_ps
#define _mm512_max_ps emulated_max_ps
#define _mm512_min_pd emulated_min_pd
#define _mm512_max_pd emulated_max_pd
#define _mm512_abs_ps(x) ((f32x16)((u32x16)(x) & 0x7FFFFFFF))
#define _mm512_and_pd(a, b) ((f64x8)((u64x8)(a) & (u64x8)(b)))
#define _mm512_xor_pd(a, b) ((f64x8)((u64x8)(a) ^ (u64x8)(b)))
#define _mm512_and_si512(a, b) ((a) & (b))
#define _mm512_xor_si512(a, b) ((a) ^ (b))
#define _mm512_cvtepu8_epi32(x) ((i64x8)__builtin_convertvector((__v16qu)(x), u32x16))
#define _mm512_add_epi32(a, b) ((i64x8)((u32x16)(a) + (u32x16)(b)))
#define _mm512_madd_epi16(a, b) ((i64x8)emulated_madd_epi16((i16x32)(a), (i16x32)(b)))
#define _mm512_dpbusd_epi32(c, a, b) ((i64x8)emulated_dpbusd_epi32((u32x16)(c), (__v64qi)(a), (__v64qi)(b)))
#define _mm512_cvtepi32_ps(x) __builtin_convertvector((__v16si)(x), f32x16)
#define _mm512_slli_epi32(x, n) ((i64x8)((u32x16)(x) << (n)))
#define _mm512_srli_epi32(x, n) ((i64x8)((u32x16)(x) >> (n)))
#define _mm512_slli_epi64(x, n) ((i64x8)((u64x8)(x) << (n)))
#define _mm512_srli_epi64(x, n) ((i64x8)((u64x8)(x) >> (n)))
#define _mm512_castps_si512(x) ((i64x8)(x))
#define _mm512_castpd_si512(x) ((i64x8)(x))
#define _mm512_castsi512_ps(x) ((f32x16)(x))
#define _mm512_castsi512_pd(x) ((f64x8)(x))
#define _mm512_cvtps_pd(x) __builtin_convertvector(x, f64x8)
#define _mm512_cvtpd_ps(x) __builtin_convertvector(x, f32x8)
#define _mm512_maskz_cvtps_ph(k, x, nearest) emulated_cvtps_ph(k, x)
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_permutex2var_ps(a, index, b) __builtin_shuffle(a, b, (u32x16)(index))
#define _mm512_mask_blend_ps emulated_mask_blend_ps
#define _mm512_mask_blend_pd emulated_mask_blend_pd
#define _mm512_cmp_ps_mask(a, b, how) MASK(16, a, b, emulated_holds(a_[i], b_[i], how))
#define _mm512_cmp_pd_mask(a, b, how) MASK(8, a, b, emulated_holds(a_[i], b_[i], how))
#define _mm256_cmp_ps_mask _mm512_cmp_pd_mask
#define _mm256_mask_cmpeq_epi32_mask(k, a, b) ((k) & MASK(8, (__v8si)a, (__v8si)b, a_[i] == b_[i]))
#define _mm512_reduce_add_ps(x) REDUCE(16, x, a_ + b_)
#define _mm512_reduce_add_pd(x) REDUCE(8, x, a_ + b_)
#define _mm512_reduce_max_ps(x) REDUCE(16, x, a_ > b_ ? a_ : b_)
#endif
