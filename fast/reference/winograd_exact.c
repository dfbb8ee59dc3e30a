/* An `exact` 3x3 convolution by Winograd's F(2, 3) or F(4, 3) in binary64.
 *
 * Let g and d be a filter and a tile over all channels, U and V one element of their transforms,
 * and u = 2^-53. Dividing, multiplying, summing and transforming back passes a term through at most
 * n = SLICE + slices + 12 roundings, so the element adds an error of n u |U| |V|, by
 * Cauchy-Schwarz. U errs by 8 u G |g|, where G is the norm of its row of the transform, and V by 8
 * u B |d| likewise. As n > 72, all of that is within n u (|U| + G |g| / 9) (|V| + B |d| / 9). These
 * bounds go through the output's transform with positive coefficients. A result is accepted if both
 * ends of its interval round alike, and is otherwise computed directly.
 */
#include "block.h"
#include "tuned/strip.h"
#include "winograd_wide.h"

enum {
    SLICE = 64,
    MAX_SIDE = 6,
    MAX_ELEMENTS = MAX_SIDE * MAX_SIDE,
    BLOCK_TILES = 66,
    RUN = 16,
    FILTERS = TILE_VECTORS * VD,
    /* One more line each, so that the elements fall in different sets of the cache. */
    FILTER_STRIDE = SLICE * FILTERS + 8,
    SUM_STRIDE = BLOCK_TILES * FILTERS + 8,
};

typedef struct {
    ALIGNED double filters[MAX_ELEMENTS * FILTER_STRIDE]; /* [element][channel][filter] */
    double sums[MAX_ELEMENTS * SUM_STRIDE];               /* [element][tile][filter] */
    /* Sums of squares, of which the last is of the taps, and then each filter's part of a bound. */
    double norms[MAX_ELEMENTS + 1][FILTERS];
    float taps[VF * 9 * PANEL];
    /* Whether `spare` has the filter with its channels last. */
    bool turned[FILTERS];
    ptrdiff_t undecided;
} worker_memory;

typedef struct {
    ptrdiff_t sample, top, left;
} corner;

typedef struct {
    const refnx_view *weights, *bias;
    refnx_format format;
    int m;
    /* The padded image with its channels last, and the result. */
    const float *x;
    float *y;
    ptrdiff_t channels, filters, height, width, tiles_down, tiles_across, slices, panels;
    /* The current block of tiles. Its transforms are [slice][element][tile][SLICE]. */
    ptrdiff_t first, count, parts, input_stride;
    double *inputs, tile_norms[BLOCK_TILES][MAX_ELEMENTS];
    corner corners[BLOCK_TILES];
    worker_memory *workers;
    float *spare; /* room for a window and a panel's filters, for each worker */
    ptrdiff_t max_undecided;
    int threads;
} winograd_job;

static corner corner_of(const winograd_job *job, ptrdiff_t tile) {
    const ptrdiff_t line = (job->first + tile) / job->tiles_across;
    return (corner){line / job->tiles_down, line % job->tiles_down * job->m,
                    (job->first + tile) % job->tiles_across * job->m};
}

/* Past the edge of the image, any pixel will do: only outputs that are dropped depend on it. */
static const float *pixel(const winograd_job *job, corner at, int down, int across) {
    const ptrdiff_t row = at.sample * (job->height + 2) + smaller(at.top + down, job->height + 1);
    return job->x +
           (row * (job->width + 2) + smaller(at.left + across, job->width + 1)) * job->channels;
}

INLINE void transform_tiles(int m, winograd_job *job, ptrdiff_t first, ptrdiff_t end) {
    const int side = m + 2, elements = side * side;
    const ptrdiff_t stride = job->input_stride;
    double rows[MAX_SIDE], scales[MAX_ELEMENTS];
    row_norms(m, false, rows);
    for (int e = 0; e < elements; e++)
        scales[e] = 1 / (divisor(m, e / side) * divisor(m, e % side));
    for (ptrdiff_t tile = first; tile < end; tile++) {
        const corner at = job->corners[tile] = corner_of(job, tile);
        const float *from[MAX_ELEMENTS];
        vd squares[MAX_ELEMENTS], plain[2] = {vd_splat(0), vd_splat(0)};
        for (int e = 0; e < elements; e++) {
            from[e] = pixel(job, at, e / side, e % side);
            squares[e] = vd_splat(0);
        }
        for (ptrdiff_t c = 0; c < job->channels; c += VD) {
            const int n = (int)smaller(job->channels - c, VD);
            double *to = job->inputs + c / SLICE * elements * stride + tile * SLICE + c % SLICE;
            vd d[MAX_ELEMENTS];
            UNROLLED for (int j = 0; j < side; j++) {
                UNROLLED for (int e = j; e < elements; e += side) {
                    d[e] = widen_up_to(from[e] + c, n);
                    plain[j % 2] = vd_madd(d[e], d[e], plain[j % 2]);
                }
                transform_input(m, d + j, side);
            }
            UNROLLED for (int i = 0; i < elements; i += side) {
                transform_input(m, d + i, 1);
                UNROLLED for (int e = i; e < i + side; e++) {
                    const vd v = vd_mul(d[e], vd_splat(scales[e]));
                    vd_store(to + e * stride, v);
                    squares[e] = vd_madd(v, v, squares[e]);
                }
            }
        }
        const double whole = sqrt(vd_total(vd_add(plain[0], plain[1]))) / 9;
        for (int e = 0; e < elements; e++) {
            const double row = rows[e / side] * rows[e % side] * fabs(scales[e]);
            job->tile_norms[tile][e] = sqrt(vd_total(squares[e])) + row * whole;
        }
    }
}

static void inputs_task(void *context, ptrdiff_t part, int worker) {
    winograd_job *job = context;
    const ptrdiff_t first = share(job->count, job->parts, part);
    const ptrdiff_t end = share(job->count, job->parts, part + 1);
    (void)worker;
    if (job->m == 2) transform_tiles(2, job, first, end);
    else transform_tiles(4, job, first, end);
}

static const char *filter_start(const winograd_job *job, ptrdiff_t filter) {
    return (const char *)job->weights->data + filter * job->weights->strides[2];
}

/* `count` channels from `first` on, of `width` filters from `left` on. */
INLINE void transform_filters(int m, const winograd_job *job, worker_memory *own, ptrdiff_t left,
                              int width, ptrdiff_t first, int count) {
    const int side = m + 2;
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
            vd squares[3] = {vd_load(own->norms[MAX_ELEMENTS] + f), vd_splat(0), vd_splat(0)};
            for (int c = 0; c < channels; c++) {
                double *to = own->filters + (group + c) * FILTERS + f;
                vd g[3], half[3 * MAX_SIDE], u[MAX_SIDE];
                UNROLLED for (int j = 0; j < 3; j++) {
                    UNROLLED for (int i = 0; i < 3; i++) {
                        g[i] = vd_widen(own->taps + (9 * c + 3 * i + j) * PANEL + f);
                        squares[i] = vd_madd(g[i], g[i], squares[i]);
                    }
                    transform_taps(m, g[0], g[1], g[2], half + j, 3);
                }
                UNROLLED for (int i = 0; i < side; i++) {
                    transform_taps(m, half[3 * i], half[3 * i + 1], half[3 * i + 2], u, 1);
                    UNROLLED for (int j = 0; j < side; j++)
                        vd_store(to + (i * side + j) * FILTER_STRIDE, u[j]);
                }
            }
            vd_store(own->norms[MAX_ELEMENTS] + f,
                     vd_add(vd_add(squares[0], squares[1]), squares[2]));
        }
    }
}

static void finish_norms(const winograd_job *job, worker_memory *own) {
    const int side = job->m + 2;
    double rows[MAX_SIDE];
    row_norms(job->m, true, rows);
    for (int f = 0; f < FILTERS; f += VD) {
        const vd taps = vd_sqrt(vd_load(own->norms[MAX_ELEMENTS] + f));
        for (int e = 0; e < side * side; e++) {
            const vd norm = vd_sqrt(vd_load(own->norms[e] + f));
            vd_store(own->norms[e] + f,
                     scaled_add(rows[e / side] * rows[e % side] / 9, taps, norm));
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
    const int elements = (job->m + 2) * (job->m + 2);
    for (int e = 0; e < elements; e++) {
        const double *inputs = job->inputs + (slice * elements + e) * job->input_stride;
        add_squares(vectors, own->filters + e * FILTER_STRIDE, count, own->norms[e]);
        for (int t = (int)top, rows; t < end; t += rows) {
            rows = strip_height(end - t);
            TILE_SIZES(tile, rows, vectors, inputs + t * SLICE, own->filters + e * FILTER_STRIDE,
                       count, own->sums + e * SUM_STRIDE + t * FILTERS, slice == 0)
        }
    }
}

/* The result `down` and `across` from a corner, for filter f of the panel at `left`. */
static float directly(const winograd_job *job, int worker, corner at, int down, int across,
                      ptrdiff_t left, int f, float bias) {
    worker_memory *own = &job->workers[worker];
    const ptrdiff_t channels = job->channels, depth = 9 * channels;
    float *window = job->spare + worker * (FILTERS + 1) * depth, *turned = window + (f + 1) * depth;
    const float *filter = (const float *)filter_start(job, left + f);
    for (ptrdiff_t c = 0; !own->turned[f] && c < channels; c++) {
        UNROLLED for (int tap = 0; tap < 9; tap++) turned[tap * channels + c] = filter[9 * c + tap];
    }
    own->turned[f] = true;
    own->undecided++;
    for (int i = 0; i < 3; i++)
        memcpy(window + 3 * i * channels, pixel(job, at, down + i, across),
               3 * channels * sizeof(float));
    return exact_dot(turned, window, depth, bias, job->format);
}

/* The tile's results for each filter, as [row][column][filter]. */
INLINE void finish_tile(int m, const winograd_job *job, int worker, ptrdiff_t t, ptrdiff_t left,
                        int width, const float *bias, refnx_format format, float y[4][4][FILTERS]) {
    const worker_memory *own = &job->workers[worker];
    const corner at = job->corners[t];
    const int side = m + 2;
    /* Three more roundings and the last factor cover those of the bound and of its ends. */
    const vd unit = vd_splat((double)(SLICE + job->slices + 15) * 0x1.004p-53);
    for (int f = 0; f < width; f += VD) {
        const int n = (int)smaller(width - f, VD);
        const vd offset = widen_up_to(bias + f, n);
        vd sums[MAX_ELEMENTS], sizes[MAX_ELEMENTS];
        UNROLLED for (int j = 0; j < side; j++) {
            UNROLLED for (int e = j; e < side * side; e += side) {
                sums[e] = vd_load(own->sums + e * SUM_STRIDE + t * FILTERS + f);
                sizes[e] = vd_mul(vd_splat(job->tile_norms[t][e]), vd_load(own->norms[e] + f));
            }
            transform_output(m, sums + j, side, false);
            transform_output(m, sizes + j, side, true);
        }
        UNROLLED for (int i = 0; i < m; i++) {
            uint32_t undecided = 0;
            transform_output(m, sums + i * side, 1, false);
            transform_output(m, sizes + i * side, 1, true);
            UNROLLED for (int j = 0; j < m; j++) {
                const vd margin = vd_mul(vd_add(sizes[i * side + j], vd_abs(offset)), unit);
                const vd sum = vd_add(sums[i * side + j], offset);
                undecided |= store_if_alike(sum, margin, format, y[i][j] + f, n) << j * VD;
            }
            for (int bit = 0; undecided; bit++, undecided >>= 1) {
                const int j = bit / VD, filter = f + bit % VD;
                if (undecided & 1 && at.top + i < job->height && at.left + j < job->width)
                    y[i][j][filter] = directly(job, worker, at, i, j, left, filter, bias[filter]);
            }
        }
    }
}

/* Up to RUN tiles from `first` on. They go out filter by filter, to fill whole cache lines. */
INLINE void finish_tiles(int m, const winograd_job *job, int worker, ptrdiff_t first, int count,
                         ptrdiff_t left, int width, const float *bias) {
    const ptrdiff_t plane = job->height * job->width;
    float y[RUN][4][4][FILTERS];
    for (int t = 0; t < count; t++) {
        if (job->format == REFNX_FLOAT32)
            finish_tile(m, job, worker, first + t, left, width, bias, REFNX_FLOAT32, y[t]);
        else finish_tile(m, job, worker, first + t, left, width, bias, job->format, y[t]);
    }
    for (int f = 0; f < width; f++) {
        for (int t = 0; t < count; t++) {
            const corner at = job->corners[first + t];
            const ptrdiff_t rows = job->height - at.top, columns = job->width - at.left;
            float *out = job->y + (at.sample * job->filters + left + f) * plane;
            out += at.top * job->width + at.left;
            UNROLLED for (int i = 0; i < m; i++) {
                if (i >= rows) break;
                UNROLLED for (int j = 0; j < m; j++) {
                    if (j < columns) out[i * job->width + j] = y[t][i][j][f];
                }
            }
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
    float bias[FILTERS];
    if (own->undecided > job->max_undecided) return;
    memset(own->norms, 0, sizeof own->norms);
    memset(own->turned, 0, sizeof own->turned);
    for (ptrdiff_t slice = 0; slice < job->slices; slice++) {
        const int count = (int)smaller(job->channels - slice * SLICE, SLICE);
        if (job->m == 2) transform_filters(2, job, own, left, width, slice * SLICE, count);
        else transform_filters(4, job, own, left, width, slice * SLICE, count);
        multiply_slice(job, own, slice, count, top, end, (int)divide_up(width, VD));
    }
    finish_norms(job, own);
    for (int f = 0; f < FILTERS; f++)
        bias[f] = *(const float *)view_data(job->bias,
                                            (left + smaller(f, width - 1)) * job->bias->strides[2]);
    for (ptrdiff_t t = top; t < end && own->undecided <= job->max_undecided; t += RUN) {
        const int count = (int)smaller(end - t, RUN);
        if (job->m == 2) finish_tiles(2, job, worker, t, count, left, width, bias);
        else finish_tiles(4, job, worker, t, count, left, width, bias);
    }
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
        job->max_undecided += job->m * job->m * job->count * job->filters / 50 / job->threads;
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

/* In multiply-adds for a channel and a filter. Transforming the filter costs as nine more tiles do.
 */
static ptrdiff_t cost(int m, ptrdiff_t batch, ptrdiff_t height, ptrdiff_t width) {
    return (batch * divide_up(height, m) * divide_up(width, m) + 9) * (m + 2) * (m + 2);
}

bool exact_winograd(refnx_format format, const refnx_view *a, const refnx_view *b,
                    const refnx_view *bias, int depth_axes, float *out, int threads) {
    if (!fits(a, b, bias, depth_axes)) return false;
    const ptrdiff_t batch = b->shape[0], channels = b->shape[2], filters = a->shape[2];
    const ptrdiff_t height = b->shape[5], width = b->shape[6], vectors = divide_up(filters, VD);
    const int m = cost(4, batch, height, width) < cost(2, batch, height, width) ? 4 : 2;
    winograd_job job = {
        .m = m,
        .weights = a,
        .bias = bias,
        .format = format,
        .y = out,
        .channels = channels,
        .filters = filters,
        .height = height,
        .width = width,
        .tiles_down = divide_up(height, m),
        .tiles_across = divide_up(width, m),
        .slices = divide_up(channels, SLICE),
        .panels = divide_up(vectors, TILE_VECTORS),
        .threads = threads,
    };
    if (job.panels > 2 * threads) job.panels = smaller(round_up(job.panels, threads), vectors);
    const ptrdiff_t tiles = batch * job.tiles_down * job.tiles_across;
    const ptrdiff_t input_doubles =
        job.slices * (m + 2) * (m + 2) * (smaller(tiles, BLOCK_TILES) * SLICE + 8);
    const ptrdiff_t x_floats = round_up(batch * (height + 2) * (width + 2) * channels, LINE_FLOATS);
    job.workers =
        allocate_lines(threads * sizeof(worker_memory) + input_doubles * sizeof(double) +
                       (x_floats + threads * (FILTERS + 1) * 9 * channels) * sizeof(float));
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
