/* The transforms of Winograd's F(m, 3) along one axis, in binary64, for an m of 2 or 4.
 *
 * F(2, 3) has the points 0, 1, -1 and infinity, and F(4, 3) has 0, P, -P, Q, -Q and infinity. All
 * their constants are exact, and a term passes through at most 4 roundings in each. The divisors of
 * Lagrange's polynomials are left to the caller.
 */
#ifndef REFNX_WINOGRAD_WIDE_H
#define REFNX_WINOGRAD_WIDE_H

#include "simd/simd.h"

#define P 0.625
#define Q 1.5

INLINE vd scaled_add(double factor, vd x, vd y) { return vd_madd(vd_splat(factor), x, y); }

/* By what element i of a transformed input is to be divided. */
INLINE double divisor(int m, int i) {
    const double gap = P * P - Q * Q,
                 of_four[] = {P * P * Q * Q, 2 * P * P * gap, -2 * Q * Q * gap};
    return i == m + 1 ? 1 : m == 4 ? of_four[(i + 1) / 2] : i ? 2 : 1;
}

/* In place, on m + 2 values that lie `step` apart. */
INLINE void transform_input(int m, vd *d, int step) {
    const vd d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    if (m == 2) {
        d[0] = vd_sub(d0, d2);
        d[step] = vd_add(d1, d2);
        d[2 * step] = vd_sub(d2, d1);
        d[3 * step] = vd_sub(d3, d1);
        return;
    }
    const vd d4 = d[4 * step];
    d[0] = scaled_add(P * P * Q * Q, d0, scaled_add(-P * P - Q * Q, d2, d4));
    d[5 * step] = scaled_add(P * P * Q * Q, d1, scaled_add(-P * P - Q * Q, d3, d[5 * step]));
    UNROLLED for (int i = 1; i < 5; i += 2) {
        const double point = i == 1 ? P : Q, other = i == 1 ? Q * Q : P * P;
        const vd even = scaled_add(-other, d2, d4), odd = scaled_add(-other, d1, d3);
        d[i * step] = scaled_add(point, odd, even);
        d[(i + 1) * step] = scaled_add(-point, odd, even);
    }
}

/* Three taps into m + 2 values that lie `step` apart. */
INLINE void transform_taps(int m, vd a, vd b, vd c, vd *u, int step) {
    u[0] = a;
    u[(m + 1) * step] = c;
    UNROLLED for (int i = 1; i <= m; i += 2) {
        const double point = i == 1 ? P : Q;
        const vd even = m == 2 ? vd_add(a, c) : scaled_add(point * point, c, a);
        u[i * step] = m == 2 ? vd_add(even, b) : scaled_add(point, b, even);
        u[(i + 1) * step] = m == 2 ? vd_sub(even, b) : scaled_add(-point, b, even);
    }
}

/* In place, from m + 2 values to the first m. With `sizes`, every coefficient is positive. */
INLINE void transform_output(int m, vd *x, int step, bool sizes) {
    const vd even = vd_add(x[step], x[2 * step]), odd = sizes ? even : vd_sub(x[step], x[2 * step]);
    if (m == 2) {
        x[0] = vd_add(x[0], even);
        x[step] = vd_add(odd, x[3 * step]);
        return;
    }
    const vd far_even = vd_add(x[3 * step], x[4 * step]);
    const vd far_odd = sizes ? far_even : vd_sub(x[3 * step], x[4 * step]);
    x[0] = vd_add(vd_add(x[0], even), far_even);
    x[step] = scaled_add(P, odd, vd_mul(vd_splat(Q), far_odd));
    x[2 * step] = scaled_add(P * P, even, vd_mul(vd_splat(Q * Q), far_even));
    x[3 * step] = scaled_add(P * P * P, odd, scaled_add(Q * Q * Q, far_odd, x[5 * step]));
}

#undef P
#undef Q

/* The Euclidean norm of each row of the input's transform, or of the taps'. */
static inline void row_norms(int m, bool of_taps, double *norms) {
    for (int i = 0; i < m + 2; i++) norms[i] = 0;
    for (int column = 0; column < (of_taps ? 3 : m + 2); column++) {
        vd x[6];
        double lanes[VD];
        for (int i = 0; i < 6; i++) x[i] = vd_splat(i == column);
        if (of_taps) transform_taps(m, x[0], x[1], x[2], x, 1);
        else transform_input(m, x, 1);
        for (int i = 0; i < m + 2; i++) vd_store(lanes, x[i]), norms[i] += lanes[0] * lanes[0];
    }
    for (int i = 0; i < m + 2; i++) norms[i] = sqrt(norms[i]);
}

#endif
