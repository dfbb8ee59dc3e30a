/* AVX2 with FMA and F16C. See portable.h for the contract. */
#include <immintrin.h>

#define ISA_NAME "avx2"
#define PER_ISA(name) name##_avx2

typedef __m256 vf;
typedef __m128 vh;
typedef __m256d vd;
typedef INTEGER_VECTOR(__m256i) vi;
enum { VF = 8, VD = 4, VI = 8, TILE_ROWS = 6, TILE_VECTORS = 2 };
enum { STRIP_ROWS = 6, STRIP_VECTORS = 2 };

INLINE __m256i first_lanes(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vf vf_splat(float x) { return _mm256_set1_ps(x); }
INLINE vf vf_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE vf vf_load_n(const float *p, int n) { return _mm256_maskload_ps(p, first_lanes(n)); }
INLINE void vf_store(float *p, vf x) { _mm256_storeu_ps(p, x); }
INLINE vf vf_add(vf a, vf b) { return _mm256_add_ps(a, b); }
INLINE vf vf_mul(vf a, vf b) { return _mm256_mul_ps(a, b); }
INLINE void vf_store_n(float *p, vf x, int n) { _mm256_maskstore_ps(p, first_lanes(n), x); }
INLINE vf vf_sub(vf a, vf b) { return _mm256_sub_ps(a, b); }
INLINE vf vf_div(vf a, vf b) { return _mm256_div_ps(a, b); }
INLINE vf vf_abs(vf x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x); }
INLINE vf vf_madd(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vf_at_most(vf x, vf limit) { return _mm256_min_ps(limit, x); }
INLINE vf vf_at_least(vf x, vf limit) { return _mm256_max_ps(limit, x); }
INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
INLINE vf vf_if_nan(vf x, vf yes, vf no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
}
INLINE vf vf_shift_up_23(vf x) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
}
INLINE vf vf_bit_field(vf x, int first, int count) {
    const __m256i shifted = _mm256_srli_epi32(_mm256_castps_si256(x), first);
    return _mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32((1 << count) - 1)));
}
INLINE float vf_total(vf x) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}
INLINE float vf_largest(vf x) {
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}
INLINE vf vf_zip(vf a, vf b, bool high) {
    const vf first = _mm256_unpacklo_ps(a, b), second = _mm256_unpackhi_ps(a, b);
    return high ? _mm256_permute2f128_ps(first, second, 0x31)
                : _mm256_permute2f128_ps(first, second, 0x20);
}
INLINE vf vf_round_float16(vf x) { return _mm256_cvtph_ps(_mm256_cvtps_ph(x, 0)); }
INLINE vf vf_round_bfloat16(vf x) {
    const __m256i bits = _mm256_castps_si256(x);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i sum = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    return _mm256_castsi256_ps(_mm256_and_si256(sum, _mm256_set1_epi32(~0xFFFF)));
}

INLINE vd vd_splat(double x) { return _mm256_set1_pd(x); }
INLINE vd vd_load(const double *p) { return _mm256_loadu_pd(p); }
INLINE void vd_store(double *p, vd x) { _mm256_storeu_pd(p, x); }
INLINE vd vd_widen(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
INLINE vd vd_widen_n(const float *p, int n) {
    return _mm256_cvtps_pd(_mm_maskload_ps(p, _mm256_castsi256_si128(first_lanes(n))));
}
INLINE vd vd_add(vd a, vd b) { return _mm256_add_pd(a, b); }
INLINE vd vd_sub(vd a, vd b) { return _mm256_sub_pd(a, b); }
INLINE vd vd_mul(vd a, vd b) { return _mm256_mul_pd(a, b); }
INLINE vd vd_div(vd a, vd b) { return _mm256_div_pd(a, b); }
INLINE vd vd_sqrt(vd x) { return _mm256_sqrt_pd(x); }
INLINE vd vd_madd(vd a, vd b, vd c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vd vd_at_most(vd x, vd limit) { return _mm256_min_pd(limit, x); }
INLINE vd vd_at_least(vd x, vd limit) { return _mm256_max_pd(limit, x); }
INLINE vd vd_if_less(vd a, vd b, vd yes, vd no) {
    return _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_LT_OQ));
}
INLINE double vd_total(vd x) {
    const __m128d pair = _mm_add_pd(_mm256_castpd256_pd128(x), _mm256_extractf128_pd(x, 1));
    return _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
INLINE vd vd_and(vd a, vd b) { return _mm256_and_pd(a, b); }
INLINE vd vd_xor(vd a, vd b) { return _mm256_xor_pd(a, b); }
INLINE vd vd_shift_up_52(vd x) {
    return _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(x), 52));
}
INLINE vd vd_shift_down_52(vd x) {
    return _mm256_castsi256_pd(_mm256_srli_epi64(_mm256_castpd_si256(x), 52));
}

INLINE vh vh_round(vd x) { return _mm256_cvtpd_ps(x); }
INLINE void vh_store(float *p, vh x) { _mm_storeu_ps(p, x); }
INLINE void vh_store_n(float *p, vh x, int n) {
    _mm_maskstore_ps(p, _mm256_castsi256_si128(first_lanes(n)), x);
}
INLINE unsigned vh_unlike(vh a, vh b) {
    const __m128 same = _mm_castsi128_ps(_mm_cmpeq_epi32(_mm_castps_si128(a), _mm_castps_si128(b)));
    return (unsigned)_mm_movemask_ps(_mm_and_ps(same, _mm_cmpord_ps(a, a))) ^ 0xFu;
}

INLINE vi vi_splat(int32_t x) { return AS(vi, _mm256_set1_epi32(x)); }
INLINE vi vi_load(const void *p) { return AS(vi, _mm256_loadu_si256(p)); }
INLINE void vi_store(int32_t *p, vi x) { _mm256_storeu_si256((void *)p, AS(__m256i, x)); }
INLINE vi vi_with_bytes(vi x, const uint8_t *p, int shift) {
    const __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p));
    return AS(vi, _mm256_xor_si256(AS(__m256i, x), _mm256_slli_epi32(bytes, shift)));
}
INLINE vi vi_madd_pairs(vi a, vi b, vi c) {
    return AS(vi,
              _mm256_add_epi32(_mm256_madd_epi16(AS(__m256i, a), AS(__m256i, b)), AS(__m256i, c)));
}
