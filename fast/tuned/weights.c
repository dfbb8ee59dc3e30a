/* Packing a convolution's weights, once.
 *
 *   direct     [group][panel][kernel row][kernel column][channel][PANEL]
 *   Winograd   [panel][tile column][tile row][channel][PANEL]
 *   depthwise  [kernel row][kernel column][channel]
 */
#include "winograd_transforms.h"

typedef struct {
    const refnx_conv *conv;
    const refnx_view *weight;
    const double *scale;
    float *out;
} pack_job;

static ptrdiff_t taps(const refnx_conv *conv) {
    const ptrdiff_t span = conv->winograd + 2;
    return conv->winograd ? span * span : conv->window.kernel[0] * conv->window.kernel[1];
}

static ptrdiff_t group_panels(const refnx_conv *conv) {
    return divide_up(conv->filters / conv->groups, PANEL);
}

size_t tuned_weight_bytes(const refnx_conv *conv) {
    const ptrdiff_t per_tap =
        is_depthwise(conv) ? conv->filters : conv->x.channels * group_panels(conv) * PANEL;
    return taps(conv) * per_tap * sizeof(float);
}

INLINE double scaled(const pack_job *job, ptrdiff_t filter, ptrdiff_t channel, ptrdiff_t row,
                     ptrdiff_t column) {
    const ptrdiff_t *strides = job->weight->strides;
    const ptrdiff_t at =
        filter * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3];
    const double value = *(const float *)((const char *)job->weight->data + at);
    return job->scale ? value * job->scale[filter] : value;
}

static void depthwise_task(void *context, ptrdiff_t tap, int worker) {
    const pack_job *job = context;
    const ptrdiff_t width = job->conv->window.kernel[1], filters = job->conv->filters;
    (void)worker;
    for (ptrdiff_t f = 0; f < filters; f++) {
        job->out[tap * filters + f] = (float)scaled(job, f, 0, tap / width, tap % width);
    }
}

static void direct_task(void *context, ptrdiff_t panel, int worker) {
    const pack_job *job = context;
    const refnx_conv *conv = job->conv;
    const ptrdiff_t channels = conv->x.channels / conv->groups, width = conv->window.kernel[1];
    const ptrdiff_t group_filters = conv->filters / conv->groups,
                    left = panel % group_panels(conv) * PANEL;
    const ptrdiff_t first = panel / group_panels(conv) * group_filters + left;
    float *out = job->out + panel * taps(conv) * channels * PANEL;
    (void)worker;
    for (ptrdiff_t c = 0; c < channels; c++) {
        for (ptrdiff_t tap = 0; tap < taps(conv); tap++) {
            const ptrdiff_t row = tap / width, column = tap % width;
            for (ptrdiff_t f = 0; f < PANEL; f++) {
                out[(tap * channels + c) * PANEL + f] =
                    left + f < group_filters ? (float)scaled(job, first + f, c, row, column) : 0;
            }
        }
    }
}

/* In binary64, so that each transformed weight is rounded once. */
static void winograd_task(void *context, ptrdiff_t panel, int worker) {
    const pack_job *job = context;
    const refnx_conv *conv = job->conv;
    const int span = conv->winograd + 2;
    const ptrdiff_t channels = conv->x.channels, first = panel * PANEL;
    double by[MAX_SPAN][3], g[3][3][PANEL], half[3][PANEL];
    (void)worker;
    for (int i = 0; i < span; i++) filter_weights(conv->winograd, i, by[i]);
    for (ptrdiff_t c = 0; c < channels; c++) {
        for (int f = 0; f < PANEL; f++) {
            for (int tap = 0; tap < 9; tap++) {
                g[tap / 3][tap % 3][f] =
                    first + f < conv->filters ? scaled(job, first + f, c, tap / 3, tap % 3) : 0;
            }
        }
        for (int j = 0; j < span; j++) {
            for (int r = 0; r < 3; r++) {
                for (int f = 0; f < PANEL; f++) {
                    half[r][f] =
                        by[j][0] * g[r][0][f] + by[j][1] * g[r][1][f] + by[j][2] * g[r][2][f];
                }
            }
            for (int i = 0; i < span; i++) {
                float *out = job->out + (((panel * span + j) * span + i) * channels + c) * PANEL;
                for (int f = 0; f < PANEL; f++) {
                    out[f] = (float)(by[i][0] * half[0][f] + by[i][1] * half[1][f] +
                                     by[i][2] * half[2][f]);
                }
            }
        }
    }
}

void tuned_pack(const refnx_conv *conv, const refnx_view *weight, const double *scale, float *out,
                int threads) {
    pack_job job = {conv, weight, scale, out};
    task_function *task = conv->winograd ? winograd_task : direct_task;
    if (is_depthwise(conv)) parallel_for(1, taps(conv), depthwise_task, &job);
    else parallel_for(threads, conv->groups * group_panels(conv), task, &job);
}
