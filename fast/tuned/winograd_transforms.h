/* Winograd's F(m, 3) in one dimension, from the points 0, m / 2 pairs of opposite points, and
 * infinity. A transformed row is in that order, each pair with its positive point first.
 *
 * `m` must be a constant, so that the compiler works out the coefficients.
 */
#ifndef REFNX_WINOGRAD_TRANSFORMS_H
#define REFNX_WINOGRAD_TRANSFORMS_H

#include "tuned.h"

enum { MAX_TILE = 6, MAX_SPAN = MAX_TILE + 2 };

/* All the coefficients that follow from these are exact in f32. For F(4, 3), the points 5/8 and 3/2
 * give less error than the usual 1 and 2. */
INLINE float point(int m, int pair) {
    if (m == 4) return pair ? 1.5f : 0.625f;
    return pair == 0 ? 1.0f : pair == 1 ? 2.0f : 0.5f;
}

/* The coefficients of the product of (s - p^2) over all pairs but one, from the constant up. */
INLINE int vanishing(int m, int but, float coefficients[MAX_TILE / 2 + 1]) {
    int degree = 0;
    coefficients[0] = 1;
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        if (pair == but) continue;
        const float root = point(m, pair) * point(m, pair);
        coefficients[++degree] = 1;
        UNROLLED for (int i = MAX_TILE / 2 - 1; i >= 0; i--) {
            if (i < degree)
                coefficients[i] = (i ? coefficients[i - 1] : 0) - root * coefficients[i];
        }
    }
    return degree;
}

/* That polynomial's coefficients times every second element of d. */
INLINE vf combine(int m, int but, const vf *d) {
    float coefficients[MAX_TILE / 2 + 1] = {0};
    const int degree = vanishing(m, but, coefficients);
    vf total = d[2 * degree];
    UNROLLED for (int i = 0; i < MAX_TILE / 2; i++) {
        if (i < degree) total = vf_madd(vf_splat(coefficients[i]), d[2 * i], total);
    }
    return total;
}

INLINE void transform_input(int m, const vf *d, vf *v) {
    v[0] = combine(m, -1, d);
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        const vf odd = combine(m, pair, d + 1), even = combine(m, pair, d + 2);
        v[2 * pair + 1] = vf_madd(vf_splat(point(m, pair)), odd, even);
        v[2 * pair + 2] = vf_madd(vf_splat(-point(m, pair)), odd, even);
    }
    v[m + 1] = combine(m, -1, d + 1);
}

INLINE void transform_output(int m, const vf *product, vf *y) {
    y[0] = product[0];
    y[m - 1] = product[m + 1];
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        const vf plus = product[2 * pair + 1], minus = product[2 * pair + 2];
        const vf parts[2] = {vf_add(plus, minus), vf_sub(plus, minus)};
        float power = 1;
        UNROLLED for (int j = 0; j < m; j++) {
            const bool begun = pair || j == 0 || j == m - 1;
            y[j] = begun ? vf_madd(vf_splat(power), parts[j % 2], y[j])
                         : vf_mul(vf_splat(power), parts[j % 2]);
            power *= point(m, pair);
        }
    }
}

/* What the three taps of a filter are multiplied by, for one element of its transform. */
static inline void filter_weights(int m, int element, double weights[3]) {
    const int pair = (element - 1) / 2;
    const double p = element == 0 ? 0 : element % 2 ? point(m, pair) : -point(m, pair);
    double divisor = element ? 2 * p * p : 1;
    for (int other = 0; other < m / 2; other++) {
        if (!element || other != pair) divisor *= p * p - (double)point(m, other) * point(m, other);
    }
    const bool infinite = element == m + 1;
    weights[0] = infinite ? 0 : 1 / divisor;
    weights[1] = infinite ? 0 : p / divisor;
    weights[2] = infinite ? 1 : p * p / divisor;
}

#endif
