/* An `exact` 3x3 convolution by Winograd's F(2, 3) in binary64, with 4/9 of the multiplications.
 *
 * Let g and d be a filter and a tile over all channels, and U and V their transforms. Multiplying,
 * summing and transforming back passes a term through at most n = SLICE + slices + 6 roundings, so
 * it errs by n u |U| |V|, with u = 2^-53. The transforms take 4 and 2 roundings, and as matrices of
 * magnitudes they have norms of at most 2 and 5, so they add 60 u |g| |d|. As n > 60, the error is
 * within n u (|(U, g)| |(V, d)| + |bias|), by Cauchy-Schwarz. A result is accepted if both ends of
 * that interval round alike, and is otherwise computed directly.
 */
#include "block.h"
#include "tuned/strip.h"

enum {
    SLICE = 64,
    ELEMENTS = 16,
    BLOCK_TILES = LARGE_CACHE ? 128 : 56,
    RUN = 32,
    FILTERS = TILE_VECTORS * VD,
    /* One more line each, so that the elements fall in different sets of the cache. */
    FILTER_STRIDE = SLICE * FILTERS + 8,
    SUM_STRIDE = BLOCK_TILES * FILTERS + 8,
};

typedef struct {
    ALIGNED double filters[ELEMENTS * FILTER_STRIDE]; /* [element][channel][filter] */
    double sums[ELEMENTS * SUM_STRIDE];               /* [element][tile][filter] */
    double norms[FILTERS];
    float taps[VF * 9 * PANEL];
    ptrdiff_t undecided;
} worker_memory;

typedef struct {
    ptrdiff_t sample, top, left;
} corner;

typedef struct {
    const refnx_view *weights, *bias;
    refnx_format format;
    /* The padded image with its channels last, and the result. */
    const float *x;
    float *y;
    ptrdiff_t channels, filters, height, width, tiles_down, tiles_across, slices, panels;
    /* The current block of tiles. Its transforms are [slice][element][tile][SLICE]. */
    ptrdiff_t first, count, parts, input_stride;
    double *inputs, tile_norms[BLOCK_TILES];
    corner corners[BLOCK_TILES];
    worker_memory *workers;
    float *spare; /* room for a window, for each worker */
    ptrdiff_t max_undecided;
    int threads;
} winograd_job;

static corner corner_of(const winograd_job *job, ptrdiff_t tile) {
    const ptrdiff_t line = (job->first + tile) / job->tiles_across;
    return (corner){line / job->tiles_down, line % job->tiles_down * 2,
                    (job->first + tile) % job->tiles_across * 2};
}

/* Past the edge of an odd size, any pixel will do: only outputs that are dropped depend on it. */
static const float *pixel(const winograd_job *job, corner at, int down, int across) {
    const ptrdiff_t row = at.sample * (job->height + 2) + smaller(at.top + down, job->height + 1);
    return job->x +
           (row * (job->width + 2) + smaller(at.left + across, job->width + 1)) * job->channels;
}

INLINE void transform_input(vd *a, vd *b, vd *c, vd *d) {
    const vd first = vd_sub(*a, *c), sum = vd_add(*b, *c);
    *d = vd_sub(*b, *d);
    *c = vd_sub(*c, *b);
    *a = first;
    *b = sum;
}

static void inputs_task(void *context, ptrdiff_t part, int worker) {
    winograd_job *job = context;
    const ptrdiff_t stride = job->input_stride, end = share(job->count, job->parts, part + 1);
    (void)worker;
    for (ptrdiff_t tile = share(job->count, job->parts, part); tile < end; tile++) {
        const corner at = job->corners[tile] = corner_of(job, tile);
        const float *from[ELEMENTS];
        vd squares[4] = {vd_splat(0), vd_splat(0), vd_splat(0), vd_splat(0)};
        for (int e = 0; e < ELEMENTS; e++) from[e] = pixel(job, at, e / 4, e % 4);
        for (ptrdiff_t c = 0; c < job->channels; c += VD) {
            const int n = (int)smaller(job->channels - c, VD);
            double *to = job->inputs + c / SLICE * ELEMENTS * stride + tile * SLICE + c % SLICE;
            vd d[ELEMENTS];
            UNROLLED for (int e = 0; e < ELEMENTS; e++) {
                d[e] = widen_up_to(from[e] + c, n);
                squares[e % 4] = vd_madd(d[e], d[e], squares[e % 4]);
            }
            UNROLLED for (int i = 0; i < 4; i++)
                transform_input(&d[i], &d[i + 4], &d[i + 8], &d[i + 12]);
            UNROLLED for (int i = 0; i < ELEMENTS; i += 4)
                transform_input(&d[i], &d[i + 1], &d[i + 2], &d[i + 3]);
            UNROLLED for (int e = 0; e < ELEMENTS; e++) {
                vd_store(to + e * stride, d[e]);
                squares[e % 4] = vd_madd(d[e], d[e], squares[e % 4]);
            }
        }
        job->tile_norms[tile] =
            sqrt(vd_total(vd_add(vd_add(squares[0], squares[1]), vd_add(squares[2], squares[3]))));
    }
}

INLINE void transform_taps(vd a, vd b, vd c, vd *u, int step) {
    const vd half = vd_splat(0.5), ends = vd_add(a, c);
    u[0] = a;
    u[step] = vd_mul(vd_add(ends, b), half);
    u[2 * step] = vd_mul(vd_sub(ends, b), half);
    u[3 * step] = c;
}

static const char *filter_start(const winograd_job *job, ptrdiff_t filter) {
    return (const char *)job->weights->data + filter * job->weights->strides[2];
}

/* `count` channels from `first` on, of `width` filters from `left` on. */
static void transform_filters(const winograd_job *job, worker_memory *own, ptrdiff_t left,
                              int width, ptrdiff_t first, int count) {
    for (int group = 0; group < count; group += VF) {
        const int channels = (int)smaller(count - group, VF);
        const char *start = filter_start(job, left) + (first + group) * 9 * sizeof(float);
        const ptrdiff_t stride = job->weights->strides[2];
        for (int f = 0; f < width; f++) {
            for (int i = 0; i < 9 * VF; i += LINE_FLOATS)
                prefetch_after((const float *)(start + f * stride), 18 * VF + i);
        }
        pack_panel(start, 9 * channels, sizeof(float), width, stride, own->taps);
        for (int f = 0; f < width; f += VD) {
            vd squares[4] = {vd_load(own->norms + f), vd_splat(0), vd_splat(0), vd_splat(0)};
            for (int c = 0; c < channels; c++) {
                vd g[9], half[12], u[ELEMENTS];
                UNROLLED for (int tap = 0; tap < 9; tap++) {
                    g[tap] = vd_widen(own->taps + (9 * c + tap) * PANEL + f);
                    squares[tap % 4] = vd_madd(g[tap], g[tap], squares[tap % 4]);
                }
                UNROLLED for (int j = 0; j < 3; j++)
                    transform_taps(g[j], g[j + 3], g[j + 6], half + j, 3);
                UNROLLED for (int i = 0; i < 4; i++)
                    transform_taps(half[3 * i], half[3 * i + 1], half[3 * i + 2], u + 4 * i, 1);
                UNROLLED for (int e = 0; e < ELEMENTS; e++) {
                    vd_store(own->filters + e * FILTER_STRIDE + (group + c) * FILTERS + f, u[e]);
                    squares[e % 4] = vd_madd(u[e], u[e], squares[e % 4]);
                }
            }
            vd_store(own->norms + f,
                     vd_add(vd_add(squares[0], squares[1]), vd_add(squares[2], squares[3])));
        }
    }
}

INLINE void tile(int rows, int vectors, int top, const double *inputs, const double *filters,
                 int count, double *sums, bool first) {
    wide_tile(rows, vectors, inputs + top * SLICE, SLICE, filters, count, sums + top * FILTERS,
              FILTERS, first, true);
}

static void multiply_slice(const winograd_job *job, worker_memory *own, ptrdiff_t slice, int count,
                           ptrdiff_t top, ptrdiff_t end, int vectors) {
    for (int e = 0; e < ELEMENTS; e++) {
        const double *inputs = job->inputs + (slice * ELEMENTS + e) * job->input_stride;
        for (int t = (int)top, rows; t < end; t += rows) {
            rows = strip_height(end - t);
            TILE_SIZES(tile, rows, vectors, inputs + t * SLICE, own->filters + e * FILTER_STRIDE,
                       count, own->sums + e * SUM_STRIDE + t * FILTERS, slice == 0)
        }
    }
}

static float directly(const winograd_job *job, int worker, corner at, int place, ptrdiff_t filter,
                      float bias) {
    float *window = job->spare + worker * 9 * job->channels;
    for (int tap = 0; tap < 9; tap++) {
        const float *from = pixel(job, at, place / 2 + tap / 3, place % 2 + tap % 3);
        for (ptrdiff_t c = 0; c < job->channels; c++) window[9 * c + tap] = from[c];
    }
    job->workers[worker].undecided++;
    return exact_dot((const float *)filter_start(job, filter), window, 9 * job->channels, bias,
                     job->format);
}

/* The tile's four results for each filter, as [place][filter]. */
INLINE void finish_tile(const winograd_job *job, int worker, ptrdiff_t t, ptrdiff_t left, int width,
                        const float *bias, refnx_format format, float y[4][FILTERS]) {
    const worker_memory *own = &job->workers[worker];
    const corner at = job->corners[t];
    /* Three more roundings and the last factor cover those of the bound and of its ends. */
    const vd unit = vd_splat((double)(SLICE + job->slices + 9) * 0x1.004p-53);
    for (int f = 0; f < width; f += VD) {
        const int n = (int)smaller(width - f, VD);
        const vd offset = widen_up_to(bias + f, n);
        const vd margin = vd_mul(
            vd_madd(vd_splat(job->tile_norms[t]), vd_load(own->norms + f), vd_abs(offset)), unit);
        vd m[ELEMENTS], half[8];
        UNROLLED for (int e = 0; e < ELEMENTS; e++) m[e] =
            vd_load(own->sums + e * SUM_STRIDE + t * FILTERS + f);
        UNROLLED for (int j = 0; j < 4; j++) {
            half[j] = vd_add(vd_add(m[j], m[j + 4]), m[j + 8]);
            half[j + 4] = vd_sub(vd_sub(m[j + 4], m[j + 8]), m[j + 12]);
        }
        uint32_t undecided = 0;
        UNROLLED for (int place = 0; place < 4; place++) {
            const vd *h = half + place / 2 * 4;
            const vd sum =
                place % 2 ? vd_sub(vd_sub(h[1], h[2]), h[3]) : vd_add(vd_add(h[0], h[1]), h[2]);
            undecided |= store_if_alike(vd_add(sum, offset), margin, format, y[place] + f, n)
                         << place * VD;
        }
        for (int bit = 0; undecided; bit++, undecided >>= 1) {
            const int place = bit / VD, filter = f + bit % VD;
            if (undecided & 1 && at.top + place / 2 < job->height &&
                at.left + place % 2 < job->width)
                y[place][filter] = directly(job, worker, at, place, left + filter, bias[filter]);
        }
    }
}

/* Up to RUN tiles from `first` on. They go out filter by filter, to fill whole cache lines. */
static void finish_tiles(const winograd_job *job, int worker, ptrdiff_t first, int count,
                         ptrdiff_t left, int width, const float *bias) {
    const ptrdiff_t plane = job->height * job->width;
    float y[RUN][4][FILTERS];
    ptrdiff_t starts[RUN], below[RUN], beside[RUN];
    for (int t = 0; t < count; t++) {
        const corner at = job->corners[first + t];
        if (job->format == REFNX_FLOAT32)
            finish_tile(job, worker, first + t, left, width, bias, REFNX_FLOAT32, y[t]);
        else finish_tile(job, worker, first + t, left, width, bias, job->format, y[t]);
        starts[t] = (at.sample * job->filters + left) * plane + at.top * job->width + at.left;
        /* A result past the edge lands on one inside, which is written after it. */
        below[t] = at.top + 1 < job->height ? job->width : 0;
        beside[t] = at.left + 1 < job->width;
    }
    for (int f = 0; f < width; f++) {
        for (int t = 0; t < count; t++) {
            float *out = job->y + starts[t] + f * plane;
            out[below[t] + beside[t]] = y[t][3][f];
            out[below[t]] = y[t][2][f];
            out[beside[t]] = y[t][1][f];
            out[0] = y[t][0][f];
        }
    }
}

static void panel_task(void *context, ptrdiff_t task, int worker) {
    const winograd_job *job = context;
    worker_memory *own = &job->workers[worker];
    const ptrdiff_t vectors = divide_up(job->filters, VD), panel = task / job->parts,
                    part = task % job->parts;
    const ptrdiff_t left = share(vectors, job->panels, panel) * VD;
    const int width =
        (int)(smaller(share(vectors, job->panels, panel + 1) * VD, job->filters) - left);
    const ptrdiff_t top = share(job->count, job->parts, part),
                    end = share(job->count, job->parts, part + 1);
    float buffer[FILTERS];
    if (own->undecided > job->max_undecided) return;
    memset(own->norms, 0, sizeof own->norms);
    for (ptrdiff_t slice = 0; slice < job->slices; slice++) {
        const int count = (int)smaller(job->channels - slice * SLICE, SLICE);
        transform_filters(job, own, left, width, slice * SLICE, count);
        multiply_slice(job, own, slice, count, top, end, (int)divide_up(width, VD));
    }
    for (int f = 0; f < width; f++) own->norms[f] = sqrt(own->norms[f]);
    const ptrdiff_t stride = job->bias->strides[2];
    const float *bias =
        fetch_floats((const char *)job->bias->data + left * stride, stride, width, buffer);
    for (ptrdiff_t t = top; t < end && own->undecided <= job->max_undecided; t += RUN)
        finish_tiles(job, worker, t, (int)smaller(end - t, RUN), left, width, bias);
}

/* Whether the views are those of one group of 3x3 filters with stride 1, large enough to gain. */
static bool fits(const refnx_view *a, const refnx_view *b, const refnx_view *bias, int depth_axes) {
    if (a->rank != 4 || b->rank != 7 || depth_axes != 3 || b->shape[1] != 1) return false;
    const bool slides = b->shape[3] == 3 && b->shape[4] == 3 && b->strides[3] == b->strides[5] &&
                        b->strides[4] == b->strides[6];
    const bool shared = a->shape[0] == 1 || (a->strides[0] == 0 && bias->strides[0] == 0);
    const bool large =
        b->shape[2] >= 32 && a->shape[2] >= 32 && b->shape[5] >= 6 && b->shape[6] >= 6;
    return slides && shared && large && a->strides[3] == sizeof(float) && bias->strides[3] == 0;
}

/* Ties, zeros and values that are not finite leave many results undecided. The direct product has
 * quicker ways with those, so this gives up once about one result in fifty is. */
static bool run_blocks(winograd_job *job, ptrdiff_t tiles) {
    const ptrdiff_t blocks = divide_up(tiles, BLOCK_TILES);
    job->max_undecided = 64;
    for (int i = 0; i < job->threads; i++) job->workers[i].undecided = 0;
    for (ptrdiff_t index = 0; index < blocks; index++) {
        job->first = share(tiles, blocks, index);
        job->count = share(tiles, blocks, index + 1) - job->first;
        job->input_stride = job->count * SLICE + 8;
        job->max_undecided += 4 * job->count * job->filters / 50 / job->threads;
        job->parts = smaller(job->count, job->threads);
        parallel_for(job->threads, job->parts, inputs_task, job);
        job->parts = job->panels % job->threads && job->panels < 2 * job->threads ? job->parts : 1;
        parallel_for(job->threads, job->panels * job->parts, panel_task, job);
        for (int i = 0; i < job->threads; i++) {
            if (job->workers[i].undecided > job->max_undecided) return false;
        }
    }
    return true;
}

bool exact_winograd(refnx_format format, const refnx_view *a, const refnx_view *b,
                    const refnx_view *bias, int depth_axes, float *out, int threads) {
    if (!fits(a, b, bias, depth_axes)) return false;
    const ptrdiff_t batch = b->shape[0], channels = b->shape[2], filters = a->shape[2];
    const ptrdiff_t height = b->shape[5], width = b->shape[6], vectors = divide_up(filters, VD);
    winograd_job job = {
        .weights = a,
        .bias = bias,
        .format = format,
        .y = out,
        .channels = channels,
        .filters = filters,
        .height = height,
        .width = width,
        .tiles_down = divide_up(height, 2),
        .tiles_across = divide_up(width, 2),
        .slices = divide_up(channels, SLICE),
        .panels = divide_up(vectors, TILE_VECTORS),
        .threads = threads,
    };
    if (job.panels > 2 * threads) job.panels = smaller(round_up(job.panels, threads), vectors);
    const ptrdiff_t tiles = batch * job.tiles_down * job.tiles_across;
    const ptrdiff_t input_doubles =
        job.slices * ELEMENTS * (smaller(tiles, BLOCK_TILES) * SLICE + 8);
    const ptrdiff_t x_floats = round_up(batch * (height + 2) * (width + 2) * channels, LINE_FLOATS);
    job.workers = allocate_lines(threads * sizeof(worker_memory) + input_doubles * sizeof(double) +
                                 (x_floats + threads * 9 * channels) * sizeof(float));
    if (!job.workers) return false;
    job.inputs = (double *)(job.workers + threads);
    float *x = (float *)(job.inputs + input_doubles);
    job.x = x;
    job.spare = x + x_floats;

    const ptrdiff_t *step = b->strides;
    const refnx_view image = {
        b->data, 4, {batch, height + 2, width + 2, channels}, {step[0], step[5], step[6], step[2]}};
    tuned_copy(&image, x, threads);
    const bool done = run_blocks(&job, tiles);
    free_lines(job.workers);
    return done;
}
