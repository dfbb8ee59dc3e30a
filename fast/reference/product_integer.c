/* Products of 8-bit integers. Terms are multiplied two at a time, as pairs of int16. */
#include "block.h"

enum { PANEL_COLUMNS = TILE_VECTORS * VI, SLICE = 512, BLOCK_ROWS = 256 };

typedef struct {
    const int16_t *a, *zeros;
    const uint8_t *b;
    bool is_signed;
    ptrdiff_t rows, depth, columns, row_blocks, panels;
    int32_t *out;
} integer_job;

INLINE void tile(int rows, int vectors, int top, const int16_t *a, ptrdiff_t stride,
                 const int16_t *panel, int pairs, int32_t *sums) {
    vi total[TILE_ROWS][3];
    a += top * stride;
    sums += top * PANEL_COLUMNS;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            total[r][v] = vi_load(sums + r * PANEL_COLUMNS + v * VI);
        }
    }
    for (int k = 0; k < pairs; k++, panel += 2 * PANEL_COLUMNS) {
        vi b[3];
        UNROLLED for (int v = 0; v < vectors; v++) b[v] = vi_load(panel + 2 * v * VI);
        UNROLLED for (int r = 0; r < rows; r++) {
            int32_t pair;
            memcpy(&pair, a + r * stride + 2 * k, sizeof pair);
            UNROLLED for (int v = 0; v < vectors; v++) {
                total[r][v] = vi_madd_pairs(vi_splat(pair), b[v], total[r][v]);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vi_store(sums + r * PANEL_COLUMNS + v * VI, total[r][v]);
        }
    }
}

/* Two rows of b, less their zero points, with the two terms of each column side by side. */
INLINE void pack_pair(const uint8_t *first, const uint8_t *second, const int16_t *zeros, int flip,
                      int columns, int16_t *restrict row) {
    for (int j = 0; j < columns; j++) {
        row[2 * j] = (int16_t)((first[j] ^ flip) - flip - zeros[j]);
        row[2 * j + 1] = (int16_t)((second[j] ^ flip) - flip - zeros[j]);
    }
}

static void integer_task(void *context, ptrdiff_t task, int worker) {
    const integer_job *job = context;
    const ptrdiff_t top = task % job->row_blocks * BLOCK_ROWS, stride = round_up(job->depth, 2);
    const ptrdiff_t left = task / job->row_blocks % job->panels * PANEL_COLUMNS;
    const ptrdiff_t item = task / job->row_blocks / job->panels;
    const int height = (int)smaller(BLOCK_ROWS, job->rows - top), flip = job->is_signed ? 128 : 0;
    const int width = (int)smaller(PANEL_COLUMNS, job->columns - left);
    const int16_t *zeros = job->zeros + item * job->columns + left;
    ALIGNED int16_t panel[SLICE / 2][2 * PANEL_COLUMNS];
    ALIGNED int32_t sums[BLOCK_ROWS][PANEL_COLUMNS];
    (void)worker;
    memset(sums, 0, height * sizeof sums[0]);
    if (width < PANEL_COLUMNS) memset(panel, 0, sizeof panel);
    for (ptrdiff_t first = 0; first < job->depth; first += SLICE) {
        const int pairs = (int)smaller(SLICE, stride - first) / 2;
        for (int k = 0; k < pairs; k++) {
            const uint8_t *b = job->b + (item * job->depth + first + 2 * k) * job->columns + left;
            /* An odd last row is its own partner, which the padding of a then cancels. */
            const uint8_t *next = first + 2 * k + 1 < job->depth ? b + job->columns : b;
            /* The processor does not foresee a walk down the columns. */
            if (left + 2 * PANEL_COLUMNS <= job->columns) {
                prefetch(b + 2 * PANEL_COLUMNS - 1);
                prefetch(next + 2 * PANEL_COLUMNS - 1);
            }
            if (width == PANEL_COLUMNS) pack_pair(b, next, zeros, flip, PANEL_COLUMNS, panel[k]);
            else pack_pair(b, next, zeros, flip, width, panel[k]);
        }
        for (int strip = 0; strip < height; strip += TILE_ROWS) {
            const int16_t *a = job->a + (item * job->rows + top + strip) * stride + first;
            TILE_SIZES(tile, smaller(TILE_ROWS, height - strip), divide_up(width, VI), a, stride,
                       (const int16_t *)panel, pairs, (int32_t *)(sums + strip))
        }
    }
    for (int row = 0; row < height; row++) {
        int32_t *out = job->out + (item * job->rows + top + row) * job->columns + left;
        memcpy(out, sums[row], width * sizeof *out);
    }
}

void reference_integer_matmul(const int16_t *a, const uint8_t *b, refnx_format format,
                              const int16_t *zeros, ptrdiff_t items, ptrdiff_t rows,
                              ptrdiff_t depth, ptrdiff_t columns, int32_t *out, int threads) {
    const ptrdiff_t row_blocks = divide_up(rows, BLOCK_ROWS);
    const ptrdiff_t panels = divide_up(columns, PANEL_COLUMNS);
    integer_job job = {a,          zeros,  b,  format == REFNX_INT8, rows, depth, columns,
                       row_blocks, panels, out};
    parallel_for(threads, items * row_blocks * panels, integer_task, &job);
}
