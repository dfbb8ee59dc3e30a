/* Elementary functions of f32 values, evaluated in binary64.
 *
 * Each states a bound on its relative error, in units of u = 2^-53. The result is accepted if it
 * rounds alike when moved by a margin that exceeds the bound. Arguments are clamped where the
 * function is already closer to its limit than f32 can show.
 */
#include "polynomials.h"
#include "reference.h"
#include "rounding.h"

/* Even and odd powers run as two chains. tools/polynomials.py bounds the error of this order. */
INLINE vd polynomial(const double *coefficients, int count, vd x) {
    const vd square = vd_mul(x, x);
    vd chains[2];
    chains[(count - 1) % 2] = vd_splat(coefficients[count - 1]);
    chains[count % 2] = vd_splat(coefficients[count - 2]);
    UNROLLED for (int i = count - 3; i >= 0; i--) {
        chains[i % 2] = vd_madd(chains[i % 2], square, vd_splat(coefficients[i]));
    }
    return vd_madd(chains[1], x, chains[0]);
}

#define POLYNOMIAL(name, x) polynomial(name, COUNT(name), x)

INLINE vd clamp(vd x, double low, double high) {
    return vd_at_most(vd_at_least(x, vd_splat(low)), vd_splat(high));
}

/* exp(x) = power * (1 + excess), for |x| <= 700. excess errs by 8 u. */
INLINE vd split_exp(vd x, vd *power) {
    const vd shifter = vd_splat(0x1.8p52 + 1023);
    const vd biased = vd_madd(x, vd_splat(LOG2_E), shifter), k = vd_sub(biased, shifter);
    const vd rest = vd_madd(k, vd_splat(-LN2_LOW), vd_madd(k, vd_splat(-LN2_HIGH), x));
    *power = vd_shift_up_52(biased);
    return vd_mul(rest, POLYNOMIAL(EXPM1_OVER_X, rest));
}

/* 5 u, since the excess is at most 0.42 of the result. */
INLINE vd exp_lanes(vd x) {
    vd power;
    const vd excess = split_exp(clamp(x, -200, 200), &power);
    return vd_madd(excess, power, power);
}

INLINE vd with_sign_of(vd size, vd x) { return vd_xor(vd_abs(size), vd_sign(x)); }

/* 13 u, since the excess weighs at most 1.42. */
INLINE vd expm1_lanes(vd x) {
    vd power;
    const vd excess = split_exp(clamp(x, -200, 200), &power);
    return vd_madd(excess, power, vd_sub(power, vd_splat(1)));
}

/* log(x + shift), for a shift of 0 or 1. 16 u: z errs by 4 u, since shift - binade is exact
 * wherever the shift matters, and the two terms cancel by at most a half. */
INLINE vd shifted_log(vd x, double shift) {
    const vd sum = shift ? vd_add(x, vd_splat(shift)) : x;
    const vd binade = vd_binade(vd_mul(sum, vd_splat(ROOT_2)));
    const vd biased = vd_xor(vd_shift_down_52(binade), vd_splat(0x1p52));
    const vd exponent = vd_sub(biased, vd_splat(0x1p52 + 1023));
    const vd z = vd_div(vd_add(x, vd_sub(vd_splat(shift), binade)), vd_add(sum, binade));
    const vd near_one = vd_mul(z, POLYNOMIAL(TWO_ATANH_OVER_X, vd_mul(z, z)));
    const vd zero = vd_splat(0), y = vd_madd(exponent, vd_splat(LN2), near_one);
    const vd at_edge = vd_if_less(sum, zero, vd_splat(NAN), vd_splat(-INFINITY));
    return vd_if_less(sum, vd_splat(DBL_MIN), at_edge, vd_if_less(sum, vd_splat(DBL_MAX), y, sum));
}

/* 22 u. Here and below, log1p of a positive value does not magnify its error. */
INLINE vd softplus_lanes(vd x) {
    const vd tail = shifted_log(exp_lanes(vd_sub(vd_splat(0), vd_abs(x))), 1);
    return vd_add(vd_at_least(x, vd_splat(0)), tail);
}

/* 16 u. */
INLINE vd sinh_lanes(vd x) {
    const vd excess = expm1_lanes(vd_abs(x));
    const vd twice = vd_add(excess, vd_div(excess, vd_add(excess, vd_splat(1))));
    return with_sign_of(vd_mul(twice, vd_splat(0.5)), x);
}

/* 7 u. */
INLINE vd cosh_lanes(vd x) {
    const vd power = exp_lanes(x);
    return vd_madd(power, vd_splat(0.5), vd_div(vd_splat(0.5), power));
}

/* 16 u. */
INLINE vd tanh_lanes(vd x) {
    const vd excess = expm1_lanes(vd_abs(vd_add(x, x)));
    return vd_xor(vd_div(excess, vd_add(excess, vd_splat(2))), vd_sign(x));
}

/* 21 u. The limit lets only infinity through to the last sum. */
INLINE vd asinh_lanes(vd x) {
    const vd one = vd_splat(1), square = vd_at_most(vd_mul(x, x), vd_splat(0x1p256));
    const vd rest = vd_div(square, vd_add(vd_sqrt(vd_add(square, one)), one));
    return with_sign_of(shifted_log(vd_add(vd_abs(x), rest), 1), x);
}

/* 20 u. The root of the excess is what makes values below 1 NaN. */
INLINE vd acosh_lanes(vd x) {
    const vd excess = vd_sub(x, vd_splat(1));
    return shifted_log(vd_madd(vd_sqrt(excess), vd_sqrt(vd_add(x, vd_splat(1))), excess), 1);
}

/* 18 u. */
INLINE vd atanh_lanes(vd x) {
    const vd size = vd_abs(x), ratio = vd_div(vd_add(size, size), vd_sub(vd_splat(1), size));
    return with_sign_of(vd_mul(shifted_log(ratio, 1), vd_splat(0.5)), x);
}

/* An angle within pi / 2 of zero with the sine of x + phase pi / 2, for a finite f32 value x of at
 * least 2^26. After Payne and Hanek, it takes the 128 bits of 1 / pi that bear on x / pi modulo 2,
 * and loses 2^-103 by that. No such x is within 2^-30 of a multiple of pi / 2, so it errs by 4 u.
 */
static double reduce_far_angle(double x, int phase) {
    const uint32_t bits = float_bits((float)x);
    const uint64_t significand = (bits & 0x7FFFFF) | 0x800000;
    const int exponent = (int)(bits >> 23 & 0xFF) - 150;
    const uint32_t *words = OVER_PI_WORDS + exponent / 32;
    uint64_t high = 0, low = 0, carry = 0;
    for (int i = 3; i >= 0; i--) {
        const uint64_t pair = (uint64_t)words[i] << 32 | words[i + 1];
        carry = (carry >> 32) + significand * (uint32_t)(pair >> (32 - exponent % 32));
        low = low >> 32 | high << 32;
        high = high >> 32 | carry << 32;
    }
    high += (uint64_t)phase << 62;
    const double halves = (double)(int64_t)(high << 1) * 0x1p-64 + (double)low * 0x1p-127;
    const bool odd = (high + (1ull << 62)) >> 63;
    return halves * (odd != (x < 0 && !phase) ? -2 * HALF_PI : 2 * HALF_PI);
}

static vd with_far_angles(vd x, int phase, vd near) {
    double arguments[VD], angles[VD];
    vd_store(arguments, x);
    vd_store(angles, near);
    for (int lane = 0; lane < VD; lane++) {
        const double size = fabs(arguments[lane]);
        if (size > 0x1p26 && size < INFINITY)
            angles[lane] = reduce_far_angle(arguments[lane], phase);
    }
    return vd_load(angles);
}

/* sin(x + phase pi / 2), for a phase of 0 or 1. 24 u.
 *
 * Below 2^26, the first two parts of the quarter turns come off exactly unless the rest is large,
 * and the third errs by 2^-79. No such f32 value is within 2^-28 of a nonzero multiple of pi / 2,
 * so the rest errs by 5 u. */
INLINE vd sine_lanes(vd x, int phase) {
    const vd shifter = vd_splat(0x1.8p52), zero = vd_splat(0);
    const vd halves = vd_madd(x, vd_splat(OVER_PI), vd_splat(phase / 2.0));
    const vd k = vd_sub(vd_add(halves, shifter), shifter);
    const vd turns = vd_sub(vd_add(k, k), vd_splat(phase));
    vd rest = vd_madd(turns, vd_splat(-HALF_PI_HIGH), x);
    rest = vd_madd(turns, vd_splat(-HALF_PI_MIDDLE), rest);
    rest = vd_madd(turns, vd_splat(-HALF_PI_LOW), rest);
    rest = vd_xor(rest, vd_sign(vd_shift_up_52(vd_madd(k, vd_splat(2048), shifter))));
    const vd beyond = vd_if_less(vd_splat(0x1p26), vd_abs(x), x, zero);
    if (vh_unlike(vh_round(beyond), vh_round(zero))) rest = with_far_angles(x, phase, rest);
    return vd_mul(rest, POLYNOMIAL(SIN_OVER_X, vd_mul(rest, rest)));
}

/* The angle of (x, y) in the first quadrant, turned first to within pi / 8 of the x axis. 20 u, if
 * one coordinate errs by 3 u: the slope then errs by 3 u of 1, and the angle is at least pi / 8. */
INLINE vd angle_lanes(vd y, vd x) {
    const vd zero = vd_splat(0), edge = vd_splat(ROOT_2 - 1);
    const vd low = vd_mul(x, edge), lowered = vd_mul(y, edge);
    const vd rise = vd_if_less(y, low, y, vd_if_less(x, lowered, vd_sub(zero, x), vd_sub(y, x)));
    const vd run = vd_if_less(y, low, x, vd_if_less(x, lowered, y, vd_add(y, x)));
    const vd turned = vd_if_less(x, lowered, vd_splat(HALF_PI), vd_splat(HALF_PI / 2));
    const vd slope = vd_div(rise, run), ratio = POLYNOMIAL(ATAN_OVER_X, vd_mul(slope, slope));
    return vd_madd(slope, ratio, vd_if_less(y, low, zero, turned));
}

/* sqrt(1 - x^2), where x^2 is exact. 2 u. */
INLINE vd other_leg(vd x) { return vd_sqrt(vd_sub(vd_splat(1), vd_mul(x, x))); }

/* 24 u. */
INLINE vd acos_lanes(vd x) {
    const vd acute = angle_lanes(other_leg(x), vd_abs(x));
    return vd_if_less(x, vd_splat(0), vd_sub(vd_splat(2 * HALF_PI), acute), acute);
}

/* 50 u. */
INLINE vd erf_lanes(vd x) {
    const vd near = clamp(x, -4, 4);
    const vd centred = vd_madd(vd_mul(near, near), vd_splat(0.125), vd_splat(-1));
    return vd_mul(near, POLYNOMIAL(ERF_OVER_X, centred));
}

/* scale * sigmoid(x). 7 u. */
INLINE vd scaled_sigmoid(vd scale, vd x) {
    return vd_div(scale, vd_add(exp_lanes(vd_sub(vd_splat(0), x)), vd_splat(1)));
}

/* SiLU and GELU of a tiny x lie just above x / 2, which can be a tie. Giving their gate an argument
 * of at least 2^-36 keeps the result on the same side, and outside the margin. */
INLINE vd gate_size(vd x, double limit) { return clamp(vd_abs(x), 0x1p-36, limit); }

INLINE vd silu_lanes(vd x) {
    return scaled_sigmoid(vd_at_least(x, vd_splat(-200)), vd_xor(gate_size(x, 200), vd_sign(x)));
}

/* 50 u. The square of an f32 value is exact. */
INLINE vd gelu_lanes(vd x) {
    const vd size = gate_size(x, 15), w = vd_div(vd_splat(1), vd_add(size, vd_splat(4)));
    const vd ratio = POLYNOMIAL(NORMAL_TAIL, vd_madd(w, vd_splat(10), vd_splat(-1.5)));
    const vd gauss = exp_lanes(vd_mul(vd_mul(size, size), vd_splat(-0.5)));
    const vd tail = vd_mul(gauss, vd_mul(ratio, w));
    const vd gate = vd_if_less(x, vd_splat(0), tail, vd_sub(vd_splat(1), tail));
    return vd_mul(vd_at_least(x, vd_splat(-15)), gate);
}

/* 600 u: the exponent errs by 4 u of its size, which stays below 143. */
INLINE vd gelu_tanh_lanes(vd x) {
    const vd size = gate_size(x, 12);
    const vd slope = vd_madd(vd_mul(size, size), vd_splat(GELU_CUBIC), vd_splat(GELU_LINEAR));
    return scaled_sigmoid(vd_at_least(x, vd_splat(-12)), vd_xor(vd_mul(size, slope), vd_sign(x)));
}

INLINE vd function_lanes(refnx_map function, vd x) {
    switch (function) {
    case REFNX_MAP_EXP: return exp_lanes(x);
    case REFNX_MAP_EXPM1: return with_sign_of(expm1_lanes(x), x);
    case REFNX_MAP_LOG: return shifted_log(x, 0);
    case REFNX_MAP_LOG1P: return with_sign_of(shifted_log(x, 1), x);
    case REFNX_MAP_SOFTPLUS: return softplus_lanes(x);
    case REFNX_MAP_SIN: return sine_lanes(x, 0);
    case REFNX_MAP_COS: return sine_lanes(x, 1);
    case REFNX_MAP_TAN: return vd_div(sine_lanes(x, 0), sine_lanes(x, 1));
    case REFNX_MAP_ASIN: return with_sign_of(angle_lanes(vd_abs(x), other_leg(x)), x);
    case REFNX_MAP_ACOS: return acos_lanes(x);
    case REFNX_MAP_ATAN: return with_sign_of(angle_lanes(vd_abs(x), vd_splat(1)), x);
    case REFNX_MAP_SINH: return sinh_lanes(x);
    case REFNX_MAP_COSH: return cosh_lanes(x);
    case REFNX_MAP_ASINH: return asinh_lanes(x);
    case REFNX_MAP_ACOSH: return acosh_lanes(x);
    case REFNX_MAP_ATANH: return atanh_lanes(x);
    case REFNX_MAP_TANH: return tanh_lanes(x);
    case REFNX_MAP_ERF: return erf_lanes(x);
    case REFNX_MAP_SIGMOID: return scaled_sigmoid(vd_splat(1), x);
    case REFNX_MAP_SILU: return silu_lanes(x);
    case REFNX_MAP_GELU: return gelu_lanes(x);
    default: return gelu_tanh_lanes(x);
    }
}

static int mark_undecided(float *out, unsigned lanes, int count) {
    int marked = 0;
    for (int lane = 0; lane < count; lane++) {
        if (!(lanes >> lane & 1)) continue;
        const bool number = out[lane] == out[lane];
        const uint32_t bits = number ? REFNX_UNDECIDED : float_bits(QUIET_NAN);
        memcpy(out + lane, &bits, sizeof bits);
        marked += number;
    }
    return marked;
}

INLINE int store_if_decided(vd y, vd margin, float *out, int n) {
    const vh inner = vh_round(vd_mul(y, vd_sub(vd_splat(1), margin)));
    const unsigned unlike = vh_unlike(inner, vh_round(vd_mul(y, vd_add(vd_splat(1), margin))));
    store_up_to(out, inner, n);
    return unlike ? mark_undecided(out, unlike, n) : 0;
}

INLINE int evaluate(refnx_map function, int units, const float *x, float *out, int count) {
    enum { CHAINS = 4 };
    const vd margin = vd_splat(units * 0x1p-53);
    int undecided = 0, i = 0;
    /* Each value is a long chain of operations, so several go side by side, with no branch. */
    ALIGNED double values[CHUNK];
    for (; i + CHAINS * VD <= count; i += CHAINS * VD) {
        vd y[CHAINS];
        UNROLLED for (int c = 0; c < CHAINS; c++) y[c] =
            function_lanes(function, vd_widen(x + i + c * VD));
        UNROLLED for (int c = 0; c < CHAINS; c++) vd_store(values + i + c * VD, y[c]);
    }
    for (; i < count; i += VD)
        vd_store(values + i, function_lanes(function, widen_up_to(x + i, count - i)));
    for (i = 0; i < count; i += VD)
        undecided +=
            store_if_decided(vd_load(values + i), margin, out + i, (int)smaller(count - i, VD));
    return undecided;
}

/* exp(t) for t = y log |x|, which errs by 17 u |t|, times a factor of 1, -1 or NaN. */
static int general_power(const float *x, const float *y, float *out, int count) {
    ALIGNED float bases[CHUNK], exponents[CHUNK], factors[CHUNK];
    for (int i = 0; i < count; i++) {
        const bool whole = floorf(y[i]) == y[i], odd = whole & (floorf(y[i] / 2) * 2 != y[i]);
        const bool unit = (y[i] == 0) | (x[i] == 1) | ((x[i] == -1) & whole);
        const float sign = odd ? copysignf(1, x[i]) : 1;
        bases[i] = unit ? 1 : fabsf(x[i]);
        exponents[i] = unit ? 0 : y[i];
        factors[i] = ((x[i] < 0) & (x[i] >= -FLT_MAX) & !whole) ? QUIET_NAN : sign;
    }
    int undecided = 0;
    for (int i = 0; i < count; i += VD) {
        const int n = (int)smaller(VD, count - i);
        const vd logarithm = shifted_log(widen_up_to(bases + i, n), 0);
        const vd t = clamp(vd_mul(widen_up_to(exponents + i, n), logarithm), -200, 200);
        const vd margin = vd_madd(vd_abs(t), vd_splat(24 * 0x1p-53), vd_splat(16 * 0x1p-53));
        undecided +=
            store_if_decided(vd_mul(exp_lanes(t), widen_up_to(factors + i, n)), margin, out + i, n);
    }
    return undecided;
}

/* Squares and cubes of short values are often exact ties, which no margin could decide. */
static int power(const float *x, const float *y, float *restrict out, int count) {
    int others = 0;
    for (int i = 0; i < count; i++) others += y[i] != y[0];
    if (others) return general_power(x, y, out, count);
    if (y[0] == 2) {
        for (int i = 0; i < count; i++) out[i] = canonical(x[i] * x[i]);
    } else if (y[0] == 3) {
        /* Rounding twice is harmless: a test shows that the first never makes a tie. */
        for (int i = 0; i < count; i++) out[i] = canonical((float)((double)x[i] * x[i] * x[i]));
    } else if (y[0] == 0.5f) {
        for (int i = 0; i < count; i++)
            out[i] = canonical(fabsf(x[i] < -FLT_MAX ? x[i] : sqrtf(x[i])));
    } else {
        return general_power(x, y, out, count);
    }
    return 0;
}

#define WITH_MARGIN(name, units)                                                                   \
    case REFNX_MAP_##name: return evaluate(REFNX_MAP_##name, units, x, out, count)

int elementary(refnx_map function, const float *x, const float *y, float *out, int count) {
    switch (function) {
        WITH_MARGIN(EXP, 16);
        WITH_MARGIN(EXPM1, 32);
        WITH_MARGIN(LOG, 32);
        WITH_MARGIN(LOG1P, 32);
        WITH_MARGIN(SOFTPLUS, 48);
        WITH_MARGIN(SIN, 48);
        WITH_MARGIN(COS, 48);
        WITH_MARGIN(TAN, 96);
        WITH_MARGIN(ASIN, 48);
        WITH_MARGIN(ACOS, 48);
        WITH_MARGIN(ATAN, 48);
        WITH_MARGIN(SINH, 32);
        WITH_MARGIN(COSH, 16);
        WITH_MARGIN(TANH, 32);
        WITH_MARGIN(ASINH, 48);
        WITH_MARGIN(ACOSH, 48);
        WITH_MARGIN(ATANH, 48);
        WITH_MARGIN(ERF, 96);
        WITH_MARGIN(SIGMOID, 16);
        WITH_MARGIN(SILU, 16);
        WITH_MARGIN(GELU, 96);
        WITH_MARGIN(GELU_TANH, 1024);
    default: return power(x, y, out, count);
    }
}
