/* Rounds a function of f32 values with the help of the C library's binary64 functions, wherever
 * those leave no doubt. It shares nothing with the kernels that it judges. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* 8,192 units of binary64. The worst formula below, gelu_tanh's, errs by about 700. */
#define MARGIN 0x1p-40

/* A value is `exact` plus something within the margin of `rest`. */
typedef struct {
    double exact, rest;
} value;

/* x (1 + odd) / 2. For a tiny x, x / 2 can be a tie that only the small term breaks. */
static value near_half(double x, double odd) { return (value){x / 2, x / 2 * odd}; }

static value times_sigmoid(double x, double argument) {
    if (x == 0 || x == INFINITY) return (value){-0.0, x};
    if (fabs(x) < 0x1p-10) return near_half(x, tanh(argument / 2));
    return (value){-0.0, x == -INFINITY ? -0.0 : x / (1 + exp(-argument))};
}

static value of_silu(double x) { return times_sigmoid(x, x); }

static value of_gelu_tanh(double x) {
    return times_sigmoid(x, sqrt(8 / M_PI) * (x + 0.044715 * x * x * x));
}

static value of_gelu(double x) {
    if (x != 0 && fabs(x) < 0x1p-10) return near_half(x, erf(x * M_SQRT1_2));
    return (value){-0.0, x == -INFINITY ? -0.0 : x * erfc(-x * M_SQRT1_2) / 2};
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }

/* The sum rounded to odd in binary64, which then rounds to f32 as the exact sum would. */
static uint32_t rounded_sum(double large, double small) {
    double sum = large + small;
    if (large != 0) {
        const double lost = small - (sum - large);
        uint64_t bits;
        memcpy(&bits, &sum, sizeof bits);
        if (lost != 0 && !(bits & 1)) bits += (lost > 0) == (sum > 0) ? 1 : -1;
        memcpy(&sum, &bits, sizeof sum);
    }
    const float result = (float)sum;
    uint32_t pattern;
    memcpy(&pattern, &result, sizeof pattern);
    return result == result ? pattern : 0x7FC00000;
}

/* Writes each result, or `doubt` where the margin allows two. */
#define FILTER(name, formula)                                                                      \
    void filter_##name(const float *in, uint32_t *out, int count, uint32_t doubt) {                \
        for (int i = 0; i < count; i++) {                                                          \
            const double x = in[i];                                                                \
            const value y = formula;                                                               \
            const uint32_t low = rounded_sum(y.exact, y.rest * (1 - MARGIN));                      \
            out[i] = low == rounded_sum(y.exact, y.rest * (1 + MARGIN)) ? low : doubt;             \
        }                                                                                          \
    }
#define PLAIN(name) FILTER(name, ((value){-0.0, name(x)}))

FILTER(silu, of_silu(x))
FILTER(gelu, of_gelu(x))
FILTER(gelu_tanh, of_gelu_tanh(x))
FILTER(round, ((value){-0.0, nearbyint(x)}))
PLAIN(acos)
PLAIN(acosh)
PLAIN(asin)
PLAIN(asinh)
PLAIN(atan)
PLAIN(atanh)
PLAIN(ceil)
PLAIN(cos)
PLAIN(cosh)
PLAIN(erf)
PLAIN(exp)
PLAIN(expm1)
PLAIN(floor)
PLAIN(log)
PLAIN(log1p)
PLAIN(sigmoid)
PLAIN(sin)
PLAIN(sinh)
PLAIN(softplus)
PLAIN(sqrt)
PLAIN(tan)
PLAIN(tanh)
