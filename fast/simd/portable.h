/* Vectors of one lane, in plain C. This is also the contract for the other headers. */
#define ISA_NAME "portable"
#define PER_ISA(name) name##_portable

typedef float vf, vh;
typedef double vd;
typedef int32_t vi;
enum { VF = 1, VD = 1, VI = 1, TILE_ROWS = 4, TILE_VECTORS = 3 };
enum { STRIP_ROWS = 4, STRIP_VECTORS = 4 };

/* No address needs more than its element's alignment. A function that ends in _n touches the
 * first n lanes only, for n from 1 to all of them; a load gives zeros in the others. */
INLINE vf vf_splat(float x) { return x; }
INLINE vf vf_load(const float *p) { return *p; }
INLINE vf vf_load_n(const float *p, int n) {
    (void)n;
    return *p;
}
INLINE void vf_store(float *p, vf x) { *p = x; }
INLINE vf vf_add(vf a, vf b) { return a + b; }
INLINE vf vf_mul(vf a, vf b) { return a * b; }
INLINE void vf_store_n(float *p, vf x, int n) {
    (void)n;
    *p = x;
}
INLINE vf vf_sub(vf a, vf b) { return a - b; }
INLINE vf vf_div(vf a, vf b) { return a / b; }
INLINE vf vf_abs(vf x) { return fabsf(x); }
/* These are as their namesakes for vd, below. */
INLINE vf vf_madd(vf a, vf b, vf c) { return a * b + c; }
INLINE vf vf_at_most(vf x, vf limit) { return limit < x ? limit : x; }
INLINE vf vf_at_least(vf x, vf limit) { return limit > x ? limit : x; }
INLINE vf vf_if_less(vf a, vf b, vf yes, vf no) { return a < b ? yes : no; }
INLINE vf vf_if_nan(vf x, vf yes, vf no) { return x != x ? yes : no; }
INLINE vf vf_shift_up_23(vf x) { return bits_float(float_bits(x) << 23); }
/* The unsigned number in `count` bits of the pattern, from bit `first` up. */
INLINE vf vf_bit_field(vf x, int first, int count) {
    return (float)(float_bits(x) >> first & ((1u << count) - 1));
}
INLINE float vf_total(vf x) { return x; }
INLINE float vf_largest(vf x) { return x; }
/* The lanes of a and b in turn: the low half of them, or the high. */
INLINE vf vf_zip(vf a, vf b, bool high) { return high ? b : a; }
/* To nearest even. A NaN must stay a NaN if the narrow format can hold its payload. */
INLINE vf vf_round_float16(vf x) { return from_float16(to_float16(x)); }
INLINE vf vf_round_bfloat16(vf x) { return from_bfloat16(to_bfloat16(x)); }

INLINE vd vd_splat(double x) { return x; }
INLINE vd vd_load(const double *p) { return *p; }
INLINE void vd_store(double *p, vd x) { *p = x; }
INLINE vd vd_widen(const float *p) { return *p; }
INLINE vd vd_widen_n(const float *p, int n) {
    (void)n;
    return *p;
}
INLINE vd vd_add(vd a, vd b) { return a + b; }
INLINE vd vd_sub(vd a, vd b) { return a - b; }
INLINE vd vd_mul(vd a, vd b) { return a * b; }
INLINE vd vd_div(vd a, vd b) { return a / b; }
INLINE vd vd_sqrt(vd x) { return sqrt(x); }
/* a * b + c, fused or not. Every error bound allows for both. */
INLINE vd vd_madd(vd a, vd b, vd c) { return a * b + c; }
/* A NaN in x comes through. */
INLINE vd vd_at_most(vd x, vd limit) { return limit < x ? limit : x; }
INLINE vd vd_at_least(vd x, vd limit) { return limit > x ? limit : x; }
INLINE vd vd_if_less(vd a, vd b, vd yes, vd no) { return a < b ? yes : no; }
/* The sum of the lanes, in any order. */
INLINE double vd_total(vd x) { return x; }
/* These work on the bit patterns. */
INLINE vd vd_and(vd a, vd b) { return bits_double(double_bits(a) & double_bits(b)); }
INLINE vd vd_xor(vd a, vd b) { return bits_double(double_bits(a) ^ double_bits(b)); }
INLINE vd vd_shift_up_52(vd x) { return bits_double(double_bits(x) << 52); }
INLINE vd vd_shift_down_52(vd x) { return bits_double(double_bits(x) >> 52); }

INLINE vh vh_round(vd x) { return (float)x; }
INLINE void vh_store(float *p, vh x) { *p = x; }
INLINE void vh_store_n(float *p, vh x, int n) {
    (void)n;
    *p = x;
}
/* A bit for each lane in which the patterns differ, or a is NaN. */
INLINE unsigned vh_unlike(vh a, vh b) { return float_bits(a) != float_bits(b) || a != a; }

INLINE vi vi_splat(int32_t x) { return x; }
INLINE vi vi_load(const void *p) {
    vi x;
    memcpy(&x, p, sizeof x);
    return x;
}
INLINE void vi_store(int32_t *p, vi x) { *p = x; }
/* x exclusive-or a byte for each lane, moved up by `shift` bits. */
INLINE vi vi_with_bytes(vi x, const uint8_t *p, int shift) {
    return x ^ (vi)((uint32_t)*p << shift);
}
/* c plus the two products of the int16 halves of a and b, modulo 2^32. No half is -2^15. */
INLINE vi vi_madd_pairs(vi a, vi b, vi c) {
    const int32_t sum = (int16_t)a * (int16_t)b + (a >> 16) * (b >> 16);
    return (int32_t)((uint32_t)c + (uint32_t)sum);
}
