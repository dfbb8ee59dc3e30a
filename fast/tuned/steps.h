/* The activations, and the input and output steps that kernels fuse. */
#ifndef REFNX_STEPS_H
#define REFNX_STEPS_H

#include "coefficients.h"
#include "tuned.h"

INLINE vf horner(const float *coefficients, int count, vf x) {
    vf total = vf_splat(coefficients[count - 1]);
    UNROLLED for (int i = count - 2; i >= 0; i--) {
        total = vf_madd(total, x, vf_splat(coefficients[i]));
    }
    return total;
}

/* 2^x for x in [-127, 128], with 0 and infinity at the two ends. */
INLINE vf exp2_in_range(vf x) {
    const vf shifter = vf_splat(0x1.8p23f + 127), biased = vf_add(x, shifter);
    const vf rest = vf_sub(x, vf_sub(biased, shifter));
    return vf_mul(horner(EXP2, COUNT(EXP2), rest), vf_shift_up_23(biased));
}

INLINE vf exp_of_negative(vf x) {
    return exp2_in_range(vf_at_least(vf_mul(x, vf_splat(LOG2_E)), vf_splat(-127)));
}

/* x / (1 + 2^exponent). */
INLINE vf logistic(vf x, vf exponent) {
    const vf clamped = vf_at_most(vf_at_least(exponent, vf_splat(-127)), vf_splat(128));
    return vf_div(x, vf_add(exp2_in_range(clamped), vf_splat(1)));
}

INLINE vf silu(vf x) { return logistic(x, vf_mul(x, vf_splat(-LOG2_E))); }

INLINE vf gelu_tanh(vf x) {
    const vf slope = vf_madd(vf_mul(x, x), vf_splat(-GELU_CUBIC), vf_splat(-GELU_LINEAR));
    return logistic(x, vf_mul(x, slope));
}

/* max(x, 0) - |x| Q(|x|), where Q is the normal distribution's tail. */
INLINE vf gelu(vf x) {
    const vf size = vf_at_most(vf_abs(x), vf_splat(TAIL_END));
    const vf tail = exp2_in_range(horner(LOG2_TAIL, COUNT(LOG2_TAIL), size));
    return vf_sub(vf_at_least(x, vf_splat(0)), vf_mul(size, tail));
}

/* In each of these, `n` channels are left from `channel` on. */
INLINE vf activated(const refnx_output_step *step, vf y, ptrdiff_t channel, ptrdiff_t n) {
    switch (step->activation) {
    case REFNX_ACTIVATION_NONE: return y;
    case REFNX_ACTIVATION_CLIP:
        return vf_at_most(vf_at_least(y, vf_splat(step->low)), vf_splat(step->high));
    case REFNX_ACTIVATION_PRELU:
        return vf_if_less(y, vf_splat(0), vf_mul(y, vf_load_up_to(step->slope + channel, n)), y);
    case REFNX_ACTIVATION_SILU: return silu(y);
    case REFNX_ACTIVATION_GELU: return gelu(y);
    default: return gelu_tanh(y);
    }
}

/* `place` is the element's index in the output. */
INLINE vf output_step(const refnx_output_step *step, vf y, ptrdiff_t place, ptrdiff_t channel,
                      ptrdiff_t n) {
    if (step->bias) y = vf_add(y, vf_load_up_to(step->bias + channel, n));
    if (step->residual) y = vf_add(y, vf_load_up_to(step->residual + place, n));
    return activated(step, y, channel, n);
}

INLINE vf input_step(const refnx_input_step *step, vf x, ptrdiff_t sample, ptrdiff_t channel,
                     ptrdiff_t n) {
    if (step->scale) {
        const ptrdiff_t at = sample * step->sample_stride + channel;
        x = vf_sub(x, vf_load_up_to(step->centre + at, n));
        x = vf_madd(x, vf_load_up_to(step->scale + at, n), vf_load_up_to(step->offset + at, n));
    }
    return step->silu ? silu(x) : x;
}

#endif
