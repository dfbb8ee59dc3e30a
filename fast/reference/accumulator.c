#include "accumulator.h"

/* Products lie between 2^-298 and 2^256, and the digits reach 2^374. A term adds less than 2^32
 * to a digit, so carrying after every 2^30 terms prevents overflow. */
enum { ORIGIN = -298, DIGIT_BITS = 32, DIGITS = 21, TERMS_PER_CARRY = 1 << 30 };

#define DIGIT_MASK 0xFFFFFFFFu

/* |x| = significand * 2^(place - 149). */
INLINE uint64_t unpack(uint32_t bits, int *place) {
    const int field = bits >> 23 & 0xFF;
    *place = field ? field - 1 : 0;
    return (bits & 0x7FFFFF) | (field ? 0x800000 : 0);
}

INLINE void add_product(int64_t *digits, float a, float b) {
    int place_a, place_b;
    const uint64_t product = unpack(float_bits(a), &place_a) * unpack(float_bits(b), &place_b);
    const int64_t sign = (float_bits(a) ^ float_bits(b)) >> 31 ? -1 : 1;
    const int place = place_a + place_b, shift = place % DIGIT_BITS;
    const uint64_t upper = product >> (DIGIT_BITS - shift);
    digits += place / DIGIT_BITS;
    digits[0] += sign * (int64_t)(product << shift & DIGIT_MASK);
    digits[1] += sign * (int64_t)(upper & DIGIT_MASK);
    digits[2] += sign * (int64_t)(upper >> DIGIT_BITS);
}

/* Bring every digit but the last into [0, 2^32). The last one then has the sign of the whole. */
static void carry(int64_t *digits) {
    for (int i = 0; i + 1 < DIGITS; i++) {
        const int64_t kept = digits[i] & DIGIT_MASK;
        digits[i + 1] += (digits[i] - kept) / ((int64_t)1 << DIGIT_BITS);
        digits[i] = kept;
    }
}

static double leading_bits(const int64_t *digits) {
    uint64_t significand = 0;
    int exponent = ORIGIN + DIGITS * DIGIT_BITS;
    for (int i = DIGITS - 1; i >= 0; i--) {
        const uint64_t digit = (uint64_t)digits[i];
        int taken = significand >> 52 ? 0 : DIGIT_BITS;
        while (significand >> (53 - taken)) taken--;
        const int lost = DIGIT_BITS - taken;
        significand = significand << taken | digit >> lost | (digit >> lost << lost != digit);
        exponent -= taken;
    }
    return ldexp((double)significand, exponent);
}

double accumulate_exactly(const float *a, const float *b, ptrdiff_t length, float bias) {
    int64_t digits[DIGITS] = {0};
    add_product(digits, bias, 1);
    for (ptrdiff_t start = 0; start < length; start += TERMS_PER_CARRY) {
        const ptrdiff_t end = smaller(start + TERMS_PER_CARRY, length);
        for (ptrdiff_t i = start; i < end; i++) add_product(digits, a[i], b ? b[i] : 1);
        carry(digits);
    }
    carry(digits);
    if (digits[DIGITS - 1] >= 0) return leading_bits(digits);
    for (int i = 0; i < DIGITS; i++) digits[i] = -digits[i];
    carry(digits);
    return -leading_bits(digits);
}
