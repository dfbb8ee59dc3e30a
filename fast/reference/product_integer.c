/* Products of 8-bit integers.
 *
 * A 32-bit lane holds TERMS terms: two int16, or four bytes where this file is compiled with
 * BYTE_DOTS. No instruction that saturates is used. The bytes are moved into the ranges that the
 * instruction takes, and the zero points come off at the end:
 * sum (a - za) (b - zb) = sum a b - zb sum a - za (sum b - K zb).
 */
#include "block.h"

#ifdef BYTE_DOTS
#undef integer_product
#define integer_product byte_dot_product
#define vi_dot vi_dot_bytes
typedef int8_t term;
enum { LOWEST_A = SIGNED_DOTS ? -128 : 0, LOWEST_B = -128, ONES = 0x01010101 };
#else
#define vi_dot vi_madd_pairs
typedef int16_t term;
enum { LOWEST_A = 0, LOWEST_B = 0, ONES = 0x00010001 };
#endif

enum {
    TERMS = sizeof(int32_t) / sizeof(term),
    PANEL_COLUMNS = TILE_VECTORS * VI,
    /* A task takes at least a cache line of each row of b. */
    PANELS = (LINE_BYTES + PANEL_COLUMNS - 1) / PANEL_COLUMNS,
    WIDTH = PANELS * PANEL_COLUMNS,
    SLICE = 192,
    BLOCK_ROWS = 192,
};

typedef struct {
    const refnx_view *a, *a_zeros, *b, *b_zeros;
    int a_flip, b_flip;
    ptrdiff_t items, rows, depth, columns, lanes, row_blocks, column_blocks, row_tasks;
    /* For each row of a, its lanes and then the sum of its terms. */
    int32_t *packed;
    uint32_t *out;
} integer_job;

/* A byte's value, moved so that the least is `lowest`. `flip` is 128 for a signed one. */
INLINE int moved(uint8_t byte, int flip, int lowest) { return (byte ^ flip) + lowest; }

INLINE const uint8_t *at(const refnx_view *view, ptrdiff_t item, ptrdiff_t line) {
    return (const uint8_t *)view_data(view, item * view->strides[0] + line * view->strides[1]);
}

static void rows_task(void *context, ptrdiff_t task, int worker) {
    const integer_job *job = context;
    const ptrdiff_t all = job->items * job->rows, depth = job->depth;
    const int flip = job->a_flip;
    (void)worker;
    for (ptrdiff_t row = all * task / job->row_tasks; row < all * (task + 1) / job->row_tasks;
         row++) {
        const uint8_t *restrict from = at(job->a, row / job->rows, row % job->rows);
        int32_t *lanes = job->packed + row * (job->lanes + 1);
        term *restrict to = (term *)lanes;
        uint32_t sum = 0;
        for (ptrdiff_t k = 0; k < depth; k++) {
            to[k] = (term)moved(from[k], flip, LOWEST_A);
            sum += moved(from[k], flip, LOWEST_A);
        }
        for (ptrdiff_t k = depth; k < job->lanes * TERMS; k++) to[k] = 0;
        memcpy(lanes + job->lanes, &sum, sizeof sum);
    }
}

INLINE void tile(int rows, int vectors, int top, const int32_t *a, ptrdiff_t stride,
                 const int32_t *panel, int lanes, int32_t *sums) {
    vi total[TILE_ROWS][3];
    a += top * stride;
    sums += top * WIDTH;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) total[r][v] = vi_load(sums + r * WIDTH + v * VI);
    }
    for (int k = 0; k < lanes; k++, panel += PANEL_COLUMNS) {
        vi b[3];
        UNROLLED for (int v = 0; v < vectors; v++) b[v] = vi_load(panel + v * VI);
        UNROLLED for (int r = 0; r < rows; r++) {
            int32_t lane;
            memcpy(&lane, a + r * stride + k, sizeof lane);
            const vi x = vi_splat(lane);
            UNROLLED for (int v = 0; v < vectors; v++) total[r][v] = vi_dot(x, b[v], total[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) vi_store(sums + r * WIDTH + v * VI, total[r][v]);
    }
}

/* One lane of each column of the panels, from TERMS rows of b. */
INLINE void pack_lane(const uint8_t *restrict b, ptrdiff_t stride, int flip,
                      int32_t *restrict panels) {
    const vi flips = vi_splat((int32_t)((uint32_t)(flip ^ -LOWEST_B) * ONES));
    UNROLLED for (int j = 0; j < WIDTH; j += VI) {
        vi lane = flips;
        UNROLLED for (int t = 0; t < TERMS; t++) lane =
            vi_with_bytes(lane, b + t * stride + j, 32 / TERMS * t);
        vi_store(panels + j / PANEL_COLUMNS * SLICE * PANEL_COLUMNS + j % PANEL_COLUMNS, lane);
    }
}

/* The same where some terms or columns do not exist, and count as zeros. */
static void pack_edge(const uint8_t *b, ptrdiff_t stride, int terms, int width, int flip,
                      int32_t *panels) {
    uint8_t rows[TERMS * WIDTH];
    memset(rows, flip ^ -LOWEST_B, sizeof rows);
    for (int t = 0; t < terms; t++) memcpy(rows + t * WIDTH, b + t * stride, width);
    pack_lane(rows, WIDTH, flip, panels);
}

/* The last row of `sums` has those of the columns. */
static void take_off_zeros(const integer_job *job, ptrdiff_t item, ptrdiff_t top, ptrdiff_t left,
                           int height, int width, int32_t sums[][WIDTH]) {
    uint32_t b_zeros[WIDTH], centred[WIDTH];
    for (int j = 0; j < width; j++) {
        b_zeros[j] = moved(*at(job->b_zeros, item, left + j), job->b_flip, LOWEST_B);
        centred[j] = sums[height][j] - (uint32_t)job->depth * b_zeros[j];
    }
    for (int r = 0; r < height; r++) {
        const ptrdiff_t row = item * job->rows + top + r;
        const uint32_t a_zero = moved(*at(job->a_zeros, item, top + r), job->a_flip, LOWEST_A);
        const uint32_t a_sum = job->packed[row * (job->lanes + 1) + job->lanes];
        uint32_t *restrict out = job->out + row * job->columns + left;
        for (int j = 0; j < width; j++)
            out[j] = sums[r][j] - b_zeros[j] * a_sum - a_zero * centred[j];
    }
}

static void block_task(void *context, ptrdiff_t task, int worker) {
    enum { AHEAD = 8 };
    const integer_job *job = context;
    const ptrdiff_t top = task % job->row_blocks * BLOCK_ROWS, stride = job->lanes + 1;
    const ptrdiff_t left = task / job->row_blocks % job->column_blocks * WIDTH;
    const ptrdiff_t item = task / job->row_blocks / job->column_blocks, step = job->b->strides[1];
    const int height = (int)smaller(BLOCK_ROWS, job->rows - top);
    const int width = (int)smaller(WIDTH, job->columns - left);
    ALIGNED int32_t panels[PANELS * SLICE * PANEL_COLUMNS];
    ALIGNED int32_t sums[BLOCK_ROWS + 1][WIDTH];
    int32_t ones[SLICE];
    (void)worker;
    memset(sums, 0, (height + 1) * sizeof sums[0]);
    for (int k = 0; k < SLICE; k++) ones[k] = ONES;
    for (ptrdiff_t first = 0; first < job->lanes; first += SLICE) {
        const int lanes = (int)smaller(SLICE, job->lanes - first);
        for (int k = 0; k < lanes; k++) {
            const ptrdiff_t done = (first + k) * TERMS;
            const uint8_t *b = at(job->b, item, done) + left;
            const int terms = (int)smaller(TERMS, job->depth - done);
            int32_t *to = panels + k * PANEL_COLUMNS;
            /* The processor does not foresee a walk down the columns. */
            for (int t = AHEAD * TERMS; t < (AHEAD + 1) * TERMS && done + t < job->depth; t++) {
                prefetch(b + t * step);
                prefetch(b + t * step + width - 1);
            }
            if (terms == TERMS && width == WIDTH) pack_lane(b, step, job->b_flip, to);
            else pack_edge(b, step, terms, width, job->b_flip, to);
        }
        for (int j = 0; j < width; j += PANEL_COLUMNS) {
            const int32_t *panel = panels + j * SLICE;
            const ptrdiff_t vectors = divide_up(width - j, VI);
            TILE_WIDTHS(tile, 1, vectors, 0, ones, 0, panel, lanes, sums[height] + j);
            for (int strip = 0, rows; strip < height; strip += rows) {
                const int32_t *a = job->packed + (item * job->rows + top + strip) * stride + first;
                rows = strip_height(height - strip);
                TILE_SIZES(tile, rows, vectors, a, stride, panel, lanes,
                           (int32_t *)sums + strip * WIDTH + j)
            }
        }
    }
    take_off_zeros(job, item, top, left, height, width, sums);
}

int integer_product(const refnx_call *call, const refnx_view *views, int threads) {
    enum { MIN_SHARED_ROWS = 1 << 16, MIN_SHARED_WORK = 1 << 18 };
    integer_job job = {
        .a = views,
        .a_zeros = views + 1,
        .b = views + 2,
        .b_zeros = views + 3,
        .a_flip = call->source == REFNX_INT8 ? 128 : 0,
        .b_flip = call->target == REFNX_INT8 ? 128 : 0,
        .items = views->shape[0],
        .rows = views->shape[1],
        .depth = views->shape[2],
        .columns = views[2].shape[2],
        .lanes = divide_up(views->shape[2], TERMS),
        .row_blocks = divide_up(views->shape[1], BLOCK_ROWS),
        .column_blocks = divide_up(views[2].shape[2], WIDTH),
        .row_tasks = view_size(views) < MIN_SHARED_ROWS ? 1 : threads,
        .out = (uint32_t *)views[4].data,
    };
    job.packed = allocate_lines(job.items * job.rows * (job.lanes + 1) * sizeof(int32_t));
    if (!job.packed) return -1;
    if (view_size(views + 4) < MIN_SHARED_WORK / (job.depth + 16)) threads = 1;
    parallel_for(threads, job.row_tasks, rows_task, &job);
    parallel_for(threads, job.items * job.row_blocks * job.column_blocks, block_task, &job);
    free_lines(job.packed);
    return 0;
}
