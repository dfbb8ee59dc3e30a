/* NEON on 64-bit Arm. See portable.h for the contract. */
#include <arm_neon.h>

#define ISA_NAME "neon"
#define PER_ISA(name) name##_neon

typedef float32x4_t vf;
typedef float32x2_t vh;
typedef float64x2_t vd;
typedef int32x4_t vi;
enum { VF = 4, VD = 2, VI = 4, TILE_ROWS = 8, TILE_VECTORS = 3 };
enum { STRIP_ROWS = 6, STRIP_VECTORS = 4 };

INLINE vf vf_splat(float x) { return vdupq_n_f32(x); }
INLINE vf vf_load(const float *p) { return vld1q_f32(p); }
INLINE vf vf_load_n(const float *p, int n) {
    if (n == VF) return vld1q_f32(p);
    vf x = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
    if (n > 1) x = vld1q_lane_f32(p + 1, x, 1);
    return n > 2 ? vld1q_lane_f32(p + 2, x, 2) : x;
}
INLINE void vf_store(float *p, vf x) { vst1q_f32(p, x); }
INLINE void vf_store_n(float *p, vf x, int n) {
    vst1q_lane_f32(p, x, 0);
    if (n > 1) vst1q_lane_f32(p + 1, x, 1);
    if (n > 2) vst1q_lane_f32(p + 2, x, 2);
    if (n > 3) vst1q_lane_f32(p + 3, x, 3);
}
INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
INLINE vf vf_div(vf a, vf b) { return vdivq_f32(a, b); }
INLINE vf vf_abs(vf x) { return vabsq_f32(x); }
INLINE vf vf_madd(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_at_most(vf x, vf limit) { return vminq_f32(x, limit); }
INLINE vf vf_at_least(vf x, vf limit) { return vmaxq_f32(x, limit); }
INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) { return vbslq_f32(vcltq_f32(a, b), yes, no); }
INLINE vf vf_if_nan(vf x, vf yes, vf no) { return vbslq_f32(vceqq_f32(x, x), no, yes); }
INLINE vf vf_shift_up_23(vf x) {
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 23));
}
INLINE vf vf_bit_field(vf x, int first, int count) {
    const uint32x4_t shifted = vshlq_u32(vreinterpretq_u32_f32(x), vdupq_n_s32(-first));
    return vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32((1u << count) - 1)));
}
INLINE float vf_total(vf x) { return vaddvq_f32(x); }
INLINE float vf_largest(vf x) { return vmaxvq_f32(x); }
INLINE vf vf_zip(vf a, vf b, bool high) { return high ? vzip2q_f32(a, b) : vzip1q_f32(a, b); }
INLINE vf vf_round_float16(vf x) { return vcvt_f32_f16(vcvt_f16_f32(x)); }
INLINE vf vf_round_bfloat16(vf x) {
    const uint32x4_t bits = vreinterpretq_u32_f32(x);
    const uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    const uint32x4_t sum = vaddq_u32(vaddq_u32(bits, vdupq_n_u32(0x7FFF)), odd);
    return vreinterpretq_f32_u32(vandq_u32(sum, vdupq_n_u32(0xFFFF0000u)));
}

INLINE uint64x2_t lane_bits(vd x) { return vreinterpretq_u64_f64(x); }

INLINE vd vd_splat(double x) { return vdupq_n_f64(x); }
INLINE vd vd_load(const double *p) { return vld1q_f64(p); }
INLINE void vd_store(double *p, vd x) { vst1q_f64(p, x); }
INLINE vd vd_widen(const float *p) { return vcvt_f64_f32(vld1_f32(p)); }
INLINE vd vd_widen_n(const float *p, int n) {
    return n > 1 ? vd_widen(p) : vcvt_f64_f32(vld1_lane_f32(p, vdup_n_f32(0), 0));
}
INLINE vd vd_add(vd a, vd b) { return vaddq_f64(a, b); }
INLINE vd vd_sub(vd a, vd b) { return vsubq_f64(a, b); }
INLINE vd vd_mul(vd a, vd b) { return vmulq_f64(a, b); }
INLINE vd vd_div(vd a, vd b) { return vdivq_f64(a, b); }
INLINE vd vd_sqrt(vd x) { return vsqrtq_f64(x); }
INLINE vd vd_madd(vd a, vd b, vd c) { return vfmaq_f64(c, a, b); }
INLINE vd vd_if_less(vd a, vd b, vd yes, vd no) { return vbslq_f64(vcltq_f64(a, b), yes, no); }
/* Not vminq and vmaxq, which order the two zeros where the other headers keep x. */
INLINE vd vd_at_most(vd x, vd limit) { return vd_if_less(limit, x, limit, x); }
INLINE vd vd_at_least(vd x, vd limit) { return vd_if_less(x, limit, limit, x); }
INLINE double vd_total(vd x) { return vaddvq_f64(x); }
INLINE vd vd_and(vd a, vd b) {
    return vreinterpretq_f64_u64(vandq_u64(lane_bits(a), lane_bits(b)));
}
INLINE vd vd_xor(vd a, vd b) {
    return vreinterpretq_f64_u64(veorq_u64(lane_bits(a), lane_bits(b)));
}
INLINE vd vd_shift_up_52(vd x) { return vreinterpretq_f64_u64(vshlq_n_u64(lane_bits(x), 52)); }
INLINE vd vd_shift_down_52(vd x) { return vreinterpretq_f64_u64(vshrq_n_u64(lane_bits(x), 52)); }

INLINE vh vh_round(vd x) { return vcvt_f32_f64(x); }
INLINE void vh_store(float *p, vh x) { vst1_f32(p, x); }
INLINE void vh_store_n(float *p, vh x, int n) {
    if (n > 1) vst1_f32(p, x);
    else vst1_lane_f32(p, x, 0);
}
INLINE unsigned vh_unlike(vh a, vh b) {
    const uint32x2_t equal = vceq_u32(vreinterpret_u32_f32(a), vreinterpret_u32_f32(b));
    const uint32x2_t same = vand_u32(equal, vceq_f32(a, a));
    return (~vget_lane_u32(same, 0) & 1) | (~vget_lane_u32(same, 1) & 2);
}

INLINE vi vi_splat(int32_t x) { return vdupq_n_s32(x); }
INLINE vi vi_load(const void *p) { return vreinterpretq_s32_u8(vld1q_u8(p)); }
INLINE void vi_store(int32_t *p, vi x) { vst1q_s32(p, x); }
INLINE vi vi_with_bytes(vi x, const uint8_t *p, int shift) {
    uint32_t word;
    memcpy(&word, p, sizeof word);
    const uint32x4_t bytes = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
    return veorq_s32(x, vshlq_s32(vreinterpretq_s32_u32(bytes), vdupq_n_s32(shift)));
}
INLINE vi vi_madd_pairs(vi a, vi b, vi c) {
    const int16x8_t left = vreinterpretq_s16_s32(a), right = vreinterpretq_s16_s32(b);
    const vi low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
    const uint32x4_t pairs = vreinterpretq_u32_s32(vpaddq_s32(low, vmull_high_s16(left, right)));
    return vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(c), pairs));
}

#ifdef BYTE_DOTS
enum { SIGNED_DOTS = true };
INLINE vi vi_dot_bytes(vi a, vi b, vi c) {
    return vdotq_s32(c, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
}
#endif
