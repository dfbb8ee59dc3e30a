/* The primitives that the hardware rounds as IEEE 754 says, where only NaNs need care, and the
 * conversions to and from integers. map.c includes this once for each of float and double, with:
 *   REAL           the type
 *   OF(name)       a name of its own for a function on that type
 *   MATH(name)     the function of math.h for that type
 *   BITS, UNBITS   its pattern, and back
 */

INLINE REAL OF(canonical)(REAL x) { return x != x ? (REAL)QUIET_NAN : x; }

/* The two choices differ only for equal operands, where the bit operation puts -0 below +0. */
INLINE REAL OF(minimum)(REAL a, REAL b) {
    const REAL least = UNBITS(BITS(a < b ? a : b) | BITS(b < a ? b : a));
    return isunordered(a, b) ? (REAL)QUIET_NAN : least;
}

INLINE REAL OF(maximum)(REAL a, REAL b) {
    const REAL most = UNBITS(BITS(a > b ? a : b) & BITS(b > a ? b : a));
    return isunordered(a, b) ? (REAL)QUIET_NAN : most;
}

INLINE REAL OF(prelu)(REAL x, REAL slope) {
    const REAL scaled = OF(canonical)(x * slope);
    return x >= 0 ? x : scaled;
}

static void OF(basic)(refnx_map primitive, const void *const in[], void *restrict out, int n) {
    const REAL *a = in[0], *b = in[1];
    switch (primitive) {
    case REFNX_MAP_ADD: EACH(REAL, OF(canonical)(a[i] + b[i]));
    case REFNX_MAP_SUB: EACH(REAL, OF(canonical)(a[i] - b[i]));
    case REFNX_MAP_MUL: EACH(REAL, OF(canonical)(a[i] * b[i]));
    case REFNX_MAP_DIV: EACH(REAL, OF(canonical)(a[i] / b[i]));
    case REFNX_MAP_SQRT: EACH(REAL, OF(canonical)(MATH(sqrt)(a[i])));
    case REFNX_MAP_FMOD: EACH(REAL, OF(canonical)(MATH(fmod)(a[i], b[i])));
    case REFNX_MAP_FLOOR: EACH(REAL, OF(canonical)(MATH(floor)(a[i])));
    case REFNX_MAP_CEIL: EACH(REAL, OF(canonical)(MATH(ceil)(a[i])));
    case REFNX_MAP_ROUND: EACH(REAL, OF(canonical)(MATH(rint)(a[i])));
    case REFNX_MAP_PRELU: EACH(REAL, OF(prelu)(a[i], b[i]));
    case REFNX_MAP_MINIMUM: EACH(REAL, OF(minimum)(a[i], b[i]));
    case REFNX_MAP_MAXIMUM: EACH(REAL, OF(maximum)(a[i], b[i]));
    case REFNX_MAP_EQUAL: EACH(uint8_t, a[i] == b[i]);
    case REFNX_MAP_LESS: EACH(uint8_t, a[i] < b[i]);
    default: EACH(uint8_t, a[i] <= b[i]);
    }
}

static void OF(convert_from)(refnx_format target, const REAL *a, void *restrict out, int n) {
    switch (target) {
    case REFNX_FLOAT32: EACH(float, canonical((float)a[i]));
    case REFNX_FLOAT64: EACH(double, a[i] != a[i] ? (double)QUIET_NAN : a[i]);
    case REFNX_INT8: EACH(int8_t, SATURATED(int8_t, INT8_MIN, INT8_MAX));
    case REFNX_UINT8: EACH(uint8_t, SATURATED(uint8_t, 0, UINT8_MAX));
    case REFNX_INT16: EACH(int16_t, SATURATED(int16_t, INT16_MIN, INT16_MAX));
    case REFNX_UINT16: EACH(uint16_t, SATURATED(uint16_t, 0, UINT16_MAX));
    case REFNX_INT32: EACH(int32_t, SATURATED(int32_t, INT32_MIN, INT32_MAX));
    default: EACH(int64_t, SATURATED(int64_t, INT64_MIN, INT64_MAX));
    }
}

static void OF(convert_to)(refnx_format source, const void *in, void *restrict out, int n) {
    switch (source) {
    case REFNX_INT8: EACH(REAL, ((const int8_t *)in)[i]);
    case REFNX_UINT8: EACH(REAL, ((const uint8_t *)in)[i]);
    case REFNX_INT16: EACH(REAL, ((const int16_t *)in)[i]);
    case REFNX_UINT16: EACH(REAL, ((const uint16_t *)in)[i]);
    case REFNX_INT32: EACH(REAL, (REAL)((const int32_t *)in)[i]);
    default: EACH(REAL, (REAL)((const int64_t *)in)[i]);
    }
}

#undef REAL
#undef OF
#undef MATH
#undef BITS
#undef UNBITS
