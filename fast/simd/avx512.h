/* AVX-512 F, DQ, BW and VL. See portable.h for the contract. */
#include <immintrin.h>

#define ISA_NAME "avx512"
#define PER_ISA(name) name##_avx512

typedef __m512 vf;
typedef __m256 vh;
typedef __m512d vd;
typedef INTEGER_VECTOR(__m512i) vi;
enum { VF = 16, VD = 8, VI = 16, TILE_ROWS = 8, TILE_VECTORS = 3 };
enum { STRIP_ROWS = 6, STRIP_VECTORS = 4 };

INLINE __mmask16 first_lanes(int n) { return (__mmask16)((1u << n) - 1); }

INLINE vf vf_splat(float x) { return _mm512_set1_ps(x); }
INLINE vf vf_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE vf vf_load_n(const float *p, int n) { return _mm512_maskz_loadu_ps(first_lanes(n), p); }
INLINE void vf_store(float *p, vf x) { _mm512_storeu_ps(p, x); }
INLINE vf vf_add(vf a, vf b) { return _mm512_add_ps(a, b); }
INLINE vf vf_mul(vf a, vf b) { return _mm512_mul_ps(a, b); }
INLINE void vf_store_n(float *p, vf x, int n) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }
INLINE vf vf_sub(vf a, vf b) { return _mm512_sub_ps(a, b); }
INLINE vf vf_div(vf a, vf b) { return _mm512_div_ps(a, b); }
INLINE vf vf_abs(vf x) { return _mm512_abs_ps(x); }
INLINE vf vf_madd(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vf_at_most(vf x, vf limit) { return _mm512_min_ps(limit, x); }
INLINE vf vf_at_least(vf x, vf limit) { return _mm512_max_ps(limit, x); }
INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}
INLINE vf vf_if_nan(vf x, vf yes, vf no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), no, yes);
}
INLINE vf vf_shift_up_23(vf x) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23));
}
INLINE vf vf_bit_field(vf x, int first, int count) {
    const __m512i shifted = _mm512_srli_epi32(_mm512_castps_si512(x), first);
    return _mm512_cvtepi32_ps(_mm512_and_si512(shifted, _mm512_set1_epi32((1 << count) - 1)));
}
INLINE float vf_total(vf x) { return _mm512_reduce_add_ps(x); }
INLINE float vf_largest(vf x) { return _mm512_reduce_max_ps(x); }
INLINE vf vf_zip(vf a, vf b, bool high) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(high ? 8 : 0)), b);
}
INLINE vf vf_round_float16(vf x) { return _mm512_cvtph_ps(_mm512_maskz_cvtps_ph(0xFFFF, x, 0)); }
INLINE vf vf_round_bfloat16(vf x) {
    const __m512i bits = _mm512_castps_si512(x);
    const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    const __m512i sum = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7FFF)), odd);
    return _mm512_castsi512_ps(_mm512_and_si512(sum, _mm512_set1_epi32(~0xFFFF)));
}

INLINE vd vd_splat(double x) { return _mm512_set1_pd(x); }
INLINE vd vd_load(const double *p) { return _mm512_loadu_pd(p); }
INLINE void vd_store(double *p, vd x) { _mm512_storeu_pd(p, x); }
INLINE vd vd_widen(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
INLINE vd vd_widen_n(const float *p, int n) {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps((__mmask8)first_lanes(n), p));
}
INLINE vd vd_add(vd a, vd b) { return _mm512_add_pd(a, b); }
INLINE vd vd_sub(vd a, vd b) { return _mm512_sub_pd(a, b); }
INLINE vd vd_mul(vd a, vd b) { return _mm512_mul_pd(a, b); }
INLINE vd vd_div(vd a, vd b) { return _mm512_div_pd(a, b); }
INLINE vd vd_sqrt(vd x) { return _mm512_sqrt_pd(x); }
INLINE vd vd_madd(vd a, vd b, vd c) { return _mm512_fmadd_pd(a, b, c); }
INLINE vd vd_at_most(vd x, vd limit) { return _mm512_min_pd(limit, x); }
INLINE vd vd_at_least(vd x, vd limit) { return _mm512_max_pd(limit, x); }
INLINE vd vd_if_less(vd a, vd b, vd yes, vd no) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
}
INLINE double vd_total(vd x) { return _mm512_reduce_add_pd(x); }
INLINE vd vd_and(vd a, vd b) { return _mm512_and_pd(a, b); }
INLINE vd vd_xor(vd a, vd b) { return _mm512_xor_pd(a, b); }
INLINE vd vd_shift_up_52(vd x) {
    return _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(x), 52));
}
INLINE vd vd_shift_down_52(vd x) {
    return _mm512_castsi512_pd(_mm512_srli_epi64(_mm512_castpd_si512(x), 52));
}

INLINE vh vh_round(vd x) { return _mm512_cvtpd_ps(x); }
INLINE void vh_store(float *p, vh x) { _mm256_storeu_ps(p, x); }
INLINE void vh_store_n(float *p, vh x, int n) {
    _mm256_mask_storeu_ps(p, (__mmask8)first_lanes(n), x);
}
INLINE unsigned vh_unlike(vh a, vh b) {
    const __mmask8 numbers = _mm256_cmp_ps_mask(a, a, _CMP_ORD_Q);
    const __m256i left = _mm256_castps_si256(a), right = _mm256_castps_si256(b);
    return _mm256_mask_cmpeq_epi32_mask(numbers, left, right) ^ 0xFFu;
}

INLINE vi vi_splat(int32_t x) { return AS(vi, _mm512_set1_epi32(x)); }
INLINE vi vi_load(const void *p) { return AS(vi, _mm512_loadu_si512(p)); }
INLINE void vi_store(int32_t *p, vi x) { _mm512_storeu_si512((void *)p, AS(__m512i, x)); }
INLINE vi vi_with_bytes(vi x, const uint8_t *p, int shift) {
    const __m512i bytes = _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
    return AS(vi, _mm512_xor_si512(AS(__m512i, x), _mm512_slli_epi32(bytes, shift)));
}
INLINE vi vi_madd_pairs(vi a, vi b, vi c) {
    return AS(vi,
              _mm512_add_epi32(_mm512_madd_epi16(AS(__m512i, a), AS(__m512i, b)), AS(__m512i, c)));
}

#ifdef BYTE_DOTS
enum { SIGNED_DOTS = false };
INLINE vi vi_dot_bytes(vi a, vi b, vi c) {
    return AS(vi, _mm512_dpbusd_epi32(AS(__m512i, c), AS(__m512i, a), AS(__m512i, b)));
}
#endif
