/* Winograd convolution: transform tiles of the input, multiply by the transformed filters with one
 * GEMM for each element of a tile, and transform back.
 *
 * With many tiles, each task takes a block of tiles through all three stages, in
 * its own cache. Otherwise the threads share a block, and each reads its own part of the weights.
 */
#include "steps.h"
#include "strip.h"
#include "winograd_transforms.h"

enum { OWN_BLOCK_BYTES = 640 << 10, SHARED_BLOCK_BYTES = 9 << 20, CACHED_WEIGHT_BYTES = 12 << 20 };

typedef struct {
    const refnx_conv *conv;
    ptrdiff_t elements, tiles_down, tiles_across, tiles, panels;
    bool shared;
    ptrdiff_t blocks, tile_parts;
    /* Transformed inputs are [element][tile][channel], and products [element][tile][PANEL]. */
    ptrdiff_t input_row, input_stride, product_stride;
    float *inputs, *products;
    /* Of the block that the threads share. */
    ptrdiff_t first, count, tasks;
} winograd_job;

static winograd_job plan(const refnx_conv *conv, int threads) {
    const int m = conv->winograd;
    winograd_job job = {
        .conv = conv,
        .elements = (m + 2) * (m + 2),
        .tiles_down = divide_up(conv->window.outputs[0], m),
        .tiles_across = divide_up(conv->window.outputs[1], m),
        .panels = divide_up(conv->filters, PANEL),
        .input_row = round_up(conv->x.channels, VF),
        .tile_parts = 1,
    };
    job.tiles = conv->x.batch * job.tiles_down * job.tiles_across;
    const ptrdiff_t tile_bytes = job.elements * (job.input_row + PANEL) * sizeof(float);
    /* Weights from main memory need more tiles to hide behind. */
    const bool cached = tuned_weight_bytes(conv) <= CACHED_WEIGHT_BYTES;
    const ptrdiff_t own =
        larger(OWN_BLOCK_BYTES / tile_bytes / STRIP_ROWS, cached ? 4 : 11) * STRIP_ROWS;
    const bool splits = job.panels % threads == 0 || job.panels > 4 * threads;
    job.shared = (splits || !cached) && job.tiles < 3 * own * threads / 2;
    if (job.shared) {
        job.blocks = divide_up(job.tiles, larger(SHARED_BLOCK_BYTES / tile_bytes, 60));
        job.tile_parts = splits ? 1 : smaller(threads, job.tiles / job.blocks);
    } else {
        job.blocks = smaller(round_up(divide_up(job.tiles, own), threads), job.tiles);
    }
    /* One more line, so that the elements of a tile fall in different sets of the cache. */
    const ptrdiff_t most = divide_up(job.tiles, job.blocks);
    job.input_stride = round_up(most * job.input_row, 2 * LINE_FLOATS) + LINE_FLOATS;
    job.product_stride = round_up(most * PANEL, 2 * LINE_FLOATS) + LINE_FLOATS;
    return job;
}

static ptrdiff_t input_floats(const winograd_job *job, int threads) {
    return (job->shared ? 1 : threads) * job->elements * job->input_stride;
}

size_t winograd_scratch_bytes(const refnx_conv *conv, int threads) {
    const winograd_job job = plan(conv, threads);
    return (input_floats(&job, threads) + threads * job.elements * job.product_stride) *
           sizeof(float);
}

typedef struct {
    ptrdiff_t sample, top, left;
} corner;

INLINE corner corner_of(const winograd_job *job, int m, ptrdiff_t tile) {
    const ptrdiff_t line = tile / job->tiles_across;
    return (corner){line / job->tiles_down, line % job->tiles_down * m,
                    tile % job->tiles_across * m};
}

/* One vector of channels of one tile. Padding is zero after the input step, not before it. */
INLINE void input_vector(int m, bool inside, bool plain, const winograd_job *job, corner at,
                         ptrdiff_t channel, ptrdiff_t n, float *to) {
    const refnx_image x = job->conv->x;
    const refnx_input_step step = job->conv->input;
    const ptrdiff_t stride = job->input_stride, line = x.width * x.channels;
    const ptrdiff_t first = (at.sample * x.height + at.top) * line + at.left * x.channels + channel;
    vf rows[MAX_SPAN][MAX_SPAN], d[MAX_SPAN], v[MAX_SPAN];
    for (int i = 0; i < m + 2; i++) {
        const bool row_inside = inside || (at.top + i >= 0 && at.top + i < x.height);
        UNROLLED for (int j = 0; j < m + 2; j++) {
            d[j] = vf_splat(0);
            if (inside || (row_inside && at.left + j >= 0 && at.left + j < x.width)) {
                const float *source = x.data + (first + i * line + j * x.channels);
                if (j >= 2) prefetch_after(source, m * x.channels);
                d[j] = vf_load_up_to(source, n);
                if (!plain) d[j] = input_step(&step, d[j], at.sample, channel, n);
            }
        }
        transform_input(m, d, v);
        UNROLLED for (int j = 0; j < m + 2; j++) rows[j][i] = v[j];
    }
    for (int j = 0; j < m + 2; j++) {
        transform_input(m, rows[j], v);
        UNROLLED for (int i = 0; i < m + 2; i++) vf_store(to + (j * (m + 2) + i) * stride, v[i]);
    }
}

INLINE void input_tiles(int m, const winograd_job *job, ptrdiff_t first, ptrdiff_t count,
                        float *to) {
    const refnx_conv *conv = job->conv;
    const ptrdiff_t channels = conv->x.channels;
    const bool plain = !conv->input.scale && !conv->input.silu;
    for (ptrdiff_t tile = first; tile < first + count; tile++, to += job->input_row) {
        corner at = corner_of(job, m, tile);
        at.top -= conv->window.before[0];
        at.left -= conv->window.before[1];
        const bool inside = at.top >= 0 && at.top + m + 2 <= conv->x.height && at.left >= 0 &&
                            at.left + m + 2 <= conv->x.width;
        for (ptrdiff_t c = 0; c < channels; c += VF) {
            if (c + VF > channels) input_vector(m, false, false, job, at, c, channels - c, to + c);
            else if (inside && plain) input_vector(m, true, true, job, at, c, VF, to + c);
            else if (inside) input_vector(m, true, false, job, at, c, VF, to + c);
            else input_vector(m, false, false, job, at, c, VF, to + c);
        }
    }
}

INLINE void output_vector(int m, const winograd_job *job, corner at, ptrdiff_t channel, ptrdiff_t n,
                          const float *from) {
    const refnx_conv *conv = job->conv;
    const refnx_output_step step = conv->output;
    const ptrdiff_t height = conv->window.outputs[0], width = conv->window.outputs[1];
    const ptrdiff_t filters = conv->filters, stride = job->product_stride;
    const ptrdiff_t first = ((at.sample * height + at.top) * width + at.left) * filters + channel;
    float *out = conv->y;
    vf rows[MAX_TILE][MAX_SPAN], product[MAX_SPAN], y[MAX_TILE];
    for (int j = 0; j < m + 2; j++) {
        UNROLLED for (int i = 0; i < m + 2; i++) product[i] =
            vf_load(from + (j * (m + 2) + i) * stride);
        transform_output(m, product, y);
        UNROLLED for (int i = 0; i < m; i++) rows[i][j] = y[i];
    }
    for (int i = 0; i < smaller(m, height - at.top); i++) {
        transform_output(m, rows[i], y);
        UNROLLED for (int j = 0; j < m; j++) {
            const ptrdiff_t place = first + (i * width + j) * filters;
            if (at.left + j >= width) break;
            prefetch_after(out + place, m * filters);
            if (step.residual) prefetch_after(step.residual + place, m * filters);
            vf_store_up_to(out + place, output_step(&step, y[j], place, channel, n), n);
        }
    }
}

INLINE void output_tiles(int m, const winograd_job *job, ptrdiff_t first, ptrdiff_t count,
                         ptrdiff_t left, const float *from) {
    const ptrdiff_t columns = smaller(job->conv->filters - left, PANEL);
    for (ptrdiff_t tile = first; tile < first + count; tile++, from += PANEL) {
        const corner at = corner_of(job, m, tile);
        for (ptrdiff_t c = 0; c < columns; c += VF) {
            if (c + VF <= columns) output_vector(m, job, at, left + c, VF, from + c);
            else output_vector(m, job, at, left + c, columns - c, from + c);
        }
    }
}

static void transform_inputs(const winograd_job *job, ptrdiff_t first, ptrdiff_t count, float *to) {
    switch (job->conv->winograd) {
    case 2: input_tiles(2, job, first, count, to); break;
    case 4: input_tiles(4, job, first, count, to); break;
    default: input_tiles(6, job, first, count, to);
    }
}

/* The outputs of one panel of filters, for tiles whose transforms are at `inputs`. */
static void finish_panel(const winograd_job *job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t panel,
                         const float *inputs, int worker) {
    const refnx_conv *conv = job->conv;
    const ptrdiff_t channels = conv->x.channels, floats = channels * PANEL, left = panel * PANEL;
    const ptrdiff_t terms = divide_up(count, STRIP_ROWS) * channels;
    float *products = job->products + worker * job->elements * job->product_stride;
    strip work = {
        .length = channels,
        .b = conv->weights + panel * job->elements * floats,
        .y_stride = PANEL,
        .columns = (int)round_up(smaller(conv->filters - left, PANEL), VF),
    };
    for (ptrdiff_t e = 0; e < job->elements; e++, work.b += floats) {
        const float *next = inputs + (e + 1) % job->elements * job->input_stride;
        work.a_ahead = looking_at(next, count * job->input_row * sizeof(float), terms);
        work.b_ahead = looking_at(work.b + floats, floats * sizeof(float), terms);
        multiply_rows(&work, inputs + e * job->input_stride, job->input_row, count,
                      products + e * job->product_stride);
    }
    switch (conv->winograd) {
    case 2: output_tiles(2, job, first, count, left, products); break;
    case 4: output_tiles(4, job, first, count, left, products); break;
    default: output_tiles(6, job, first, count, left, products);
    }
}

static void own_block_task(void *context, ptrdiff_t block, int worker) {
    const winograd_job *job = context;
    const ptrdiff_t first = share(job->tiles, job->blocks, block);
    const ptrdiff_t count = share(job->tiles, job->blocks, block + 1) - first;
    float *inputs = job->inputs + worker * job->elements * job->input_stride;
    transform_inputs(job, first, count, inputs);
    for (ptrdiff_t panel = 0; panel < job->panels; panel++) {
        finish_panel(job, first, count, panel, inputs, worker);
    }
}

static void shared_input_task(void *context, ptrdiff_t task, int worker) {
    const winograd_job *job = context;
    const ptrdiff_t skipped = share(job->count, job->tasks, task);
    const ptrdiff_t count = share(job->count, job->tasks, task + 1) - skipped;
    (void)worker;
    transform_inputs(job, job->first + skipped, count, job->inputs + skipped * job->input_row);
}

static void shared_panel_task(void *context, ptrdiff_t task, int worker) {
    const winograd_job *job = context;
    const ptrdiff_t part = task % job->tile_parts,
                    skipped = share(job->count, job->tile_parts, part);
    const ptrdiff_t count = share(job->count, job->tile_parts, part + 1) - skipped;
    finish_panel(job, job->first + skipped, count, task / job->tile_parts,
                 job->inputs + skipped * job->input_row, worker);
}

void winograd_conv(const refnx_conv *conv, int threads) {
    winograd_job job = plan(conv, threads);
    job.inputs = conv->scratch;
    job.products = job.inputs + input_floats(&job, threads);
    if (!job.shared) {
        parallel_for(threads, job.blocks, own_block_task, &job);
        return;
    }
    for (ptrdiff_t block = 0; block < job.blocks; block++) {
        job.first = share(job.tiles, job.blocks, block);
        job.count = share(job.tiles, job.blocks, block + 1) - job.first;
        job.tasks = smaller(job.count, threads);
        parallel_for(threads, job.tasks, shared_input_task, &job);
        parallel_for(threads, job.panels * job.tile_parts, shared_panel_task, &job);
    }
}
