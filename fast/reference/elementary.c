/* Elementary functions of f32 values, evaluated in binary64.
 *
 * Each states a bound on its relative error, in units of u = 2^-53. The result stands if it rounds
 * alike when moved by a margin that exceeds the bound. Arguments are clamped where the function is
 * already closer to its limit than f32 can show.
 */
#include "polynomials.h"
#include "reference.h"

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

/* 16 u. x - binade and x + binade are exact, and the two terms cancel by at most a half. */
INLINE vd log_lanes(vd x) {
    const vd binade = vd_binade(vd_mul(x, vd_splat(ROOT_2)));
    const vd biased = vd_xor(vd_shift_down_52(binade), vd_splat(0x1p52));
    const vd exponent = vd_sub(biased, vd_splat(0x1p52 + 1023));
    const vd z = vd_div(vd_sub(x, binade), vd_add(x, binade));
    const vd near_one = vd_mul(z, POLYNOMIAL(TWO_ATANH_OVER_X, vd_mul(z, z)));
    const vd zero = vd_splat(0), y = vd_madd(exponent, vd_splat(LN2), near_one);
    const vd at_edge = vd_if_less(x, zero, vd_splat(NAN), vd_splat(-INFINITY));
    return vd_if_less(x, vd_splat(DBL_MIN), at_edge, vd_if_less(x, vd_splat(DBL_MAX), y, x));
}

/* 16 u: 13 u in expm1, where the excess weighs at most 1.42, and the quotient adds 2 u. */
INLINE vd tanh_lanes(vd x) {
    vd power;
    const vd size = vd_at_most(vd_abs(x), vd_splat(20));
    const vd excess = split_exp(vd_add(size, size), &power);
    const vd expm1 = vd_madd(excess, power, vd_sub(power, vd_splat(1)));
    return vd_xor(vd_div(expm1, vd_add(expm1, vd_splat(2))), vd_sign(x));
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
    case REFNX_MAP_LOG: return log_lanes(x);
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

INLINE int evaluate_lanes(refnx_map function, double margin, const float *x, float *out, int n) {
    const vd y = function_lanes(function, n == VD ? vd_widen(x) : vd_widen_n(x, n));
    const vh inner = vh_round(vd_mul(y, vd_splat(1 - margin)));
    const unsigned unlike = vh_unlike(inner, vh_round(vd_mul(y, vd_splat(1 + margin))));
    if (n == VD) vh_store(out, inner);
    else vh_store_n(out, inner, n);
    return unlike ? mark_undecided(out, unlike, n) : 0;
}

INLINE int evaluate(refnx_map function, int units, const float *x, float *out, int count) {
    const double margin = units * 0x1p-53;
    int undecided = 0, i = 0;
    for (; i + VD <= count; i += VD)
        undecided += evaluate_lanes(function, margin, x + i, out + i, VD);
    if (i < count) undecided += evaluate_lanes(function, margin, x + i, out + i, count - i);
    return undecided;
}

int elementary(refnx_map function, const float *x, float *out, int count) {
    switch (function) {
    case REFNX_MAP_EXP: return evaluate(REFNX_MAP_EXP, 16, x, out, count);
    case REFNX_MAP_LOG: return evaluate(REFNX_MAP_LOG, 32, x, out, count);
    case REFNX_MAP_TANH: return evaluate(REFNX_MAP_TANH, 32, x, out, count);
    case REFNX_MAP_ERF: return evaluate(REFNX_MAP_ERF, 96, x, out, count);
    case REFNX_MAP_SIGMOID: return evaluate(REFNX_MAP_SIGMOID, 16, x, out, count);
    case REFNX_MAP_SILU: return evaluate(REFNX_MAP_SILU, 16, x, out, count);
    case REFNX_MAP_GELU: return evaluate(REFNX_MAP_GELU, 96, x, out, count);
    default: return evaluate(REFNX_MAP_GELU_TANH, 1024, x, out, count);
    }
}
