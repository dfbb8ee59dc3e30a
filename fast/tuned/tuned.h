/* The tuned kernels, as their sources see one another. refnx.h describes those named tuned_. */
#ifndef REFNX_TUNED_H
#define REFNX_TUNED_H

#include "simd/simd.h"

#define tuned_weight_bytes PER_ISA(tuned_weight_bytes)
#define tuned_pack PER_ISA(tuned_pack)
#define tuned_scratch_bytes PER_ISA(tuned_scratch_bytes)
#define tuned_conv PER_ISA(tuned_conv)
#define tuned_matmul PER_ISA(tuned_matmul)
#define tuned_attention PER_ISA(tuned_attention)
#define tuned_pointwise PER_ISA(tuned_pointwise)
#define tuned_group_statistics PER_ISA(tuned_group_statistics)
#define tuned_layer_norm PER_ISA(tuned_layer_norm)
#define tuned_softmax PER_ISA(tuned_softmax)
#define tuned_pool PER_ISA(tuned_pool)
#define tuned_copy PER_ISA(tuned_copy)
#define tuned_multiply_adds PER_ISA(tuned_multiply_adds)
#define direct_conv PER_ISA(direct_conv)
#define depthwise_conv PER_ISA(depthwise_conv)
#define winograd_conv PER_ISA(winograd_conv)
#define winograd_scratch_bytes PER_ISA(winograd_scratch_bytes)
#define exponentiate_row PER_ISA(exponentiate_row)

size_t tuned_weight_bytes(const refnx_conv *conv);
void tuned_pack(const refnx_conv *conv, const refnx_view *weight, const double *scale, float *out,
                int threads);
size_t tuned_scratch_bytes(const refnx_conv *conv, int threads);
void tuned_conv(const refnx_conv *conv, int threads);
int tuned_matmul(const refnx_view *a, const refnx_view *b, float *y, int threads);
int tuned_attention(const refnx_attention *attention, int threads);
void tuned_pointwise(const refnx_image *x, const refnx_input_step *input,
                     const refnx_output_step *output, float *y, int threads);
int tuned_group_statistics(const refnx_image *x, const refnx_norm *norm, ptrdiff_t groups,
                           float *centre, float *scale, float *offset, int threads);
void tuned_layer_norm(const float *x, ptrdiff_t rows, ptrdiff_t length, const refnx_norm *norm,
                      float *y, int threads);
void tuned_softmax(const float *x, ptrdiff_t rows, ptrdiff_t length, float *y, int threads);
void tuned_pool(const refnx_image *x, const refnx_window *window, const float *divisors, float *y,
                int threads);
void tuned_copy(const refnx_view *from, float *to, int threads);
double tuned_multiply_adds(ptrdiff_t rounds, int threads);

/* These two take an image in which every window fits, with the input step done. */
void direct_conv(const refnx_conv *conv, const refnx_image *x, int threads);
void depthwise_conv(const refnx_conv *conv, const refnx_image *x, int threads);

void winograd_conv(const refnx_conv *conv, int threads);
size_t winograd_scratch_bytes(const refnx_conv *conv, int threads);

/* y = exp(x - max(x)), which may be in place. Returns the sum, or 0 if x is all -inf. */
float exponentiate_row(const float *x, ptrdiff_t length, float *y);

/* Filters are packed in panels of this many. */
enum { PANEL = STRIP_VECTORS * VF };

INLINE bool is_depthwise(const refnx_conv *conv) {
    return conv->groups > 1 && conv->groups == conv->x.channels && conv->groups == conv->filters;
}

/* The address may lie past the end of the array. */
INLINE void prefetch_after(const float *p, ptrdiff_t floats) {
    (void)p, (void)floats;
    prefetch((const char *)((uintptr_t)p + floats * sizeof(float)));
}

/* All lanes if n is at least VF, else the first n. */
INLINE vf vf_load_up_to(const float *p, ptrdiff_t n) {
    return n >= VF ? vf_load(p) : vf_load_n(p, (int)n);
}

INLINE void vf_store_up_to(float *p, vf x, ptrdiff_t n) {
    if (n >= VF) vf_store(p, x);
    else vf_store_n(p, x, (int)n);
}

/* Where part `index` starts, when `total` is split as evenly as it can be. */
INLINE ptrdiff_t share(ptrdiff_t total, ptrdiff_t parts, ptrdiff_t index) {
    return total * index / parts;
}

/* How many tasks to make of `count` items of about `cost` elements each. */
INLINE ptrdiff_t task_count(ptrdiff_t count, ptrdiff_t cost, int threads) {
    enum { WORTH_A_THREAD = 8192 };
    return smaller(smaller(count, threads), count * cost / WORTH_A_THREAD + 1);
}

#endif
