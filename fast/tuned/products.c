/* Products of two tensors that are both known only at run time: MatMul and attention. */
#include "strip.h"
#include "view.h"

INLINE const char *item_start(const refnx_view *view, ptrdiff_t item) {
    const refnx_view batch = view_axes(view, 0, view->rank - 2);
    return (const char *)view->data + view_offset(&batch, item);
}

/* Columns `left` on of a matrix in a batch, as one panel. */
static void pack_columns(const refnx_view *view, ptrdiff_t item, ptrdiff_t left, float *panel) {
    const ptrdiff_t *shape = view->shape + view->rank - 2,
                    *strides = view->strides + view->rank - 2;
    pack_panel(item_start(view, item) + left * strides[1], shape[0], strides[0], shape[1] - left,
               strides[1], panel);
}

INLINE ptrdiff_t row_stride(const refnx_view *view) {
    return view->strides[view->rank - 2] / (ptrdiff_t)sizeof(float);
}

typedef struct {
    const refnx_view *a, *b;
    ptrdiff_t rows, depth, columns, panels;
    float *y, *memory;
} matmul_job;

static void matmul_task(void *context, ptrdiff_t task, int worker) {
    const matmul_job *job = context;
    const ptrdiff_t item = task / job->panels, left = task % job->panels * PANEL;
    float *panel = job->memory + worker * job->depth * PANEL;
    strip work = {.length = job->depth, .b = panel, .y_stride = job->columns};
    work.columns = (int)smaller(job->columns - left, PANEL);
    work.a_ahead.next = work.b_ahead.next = (const char *)panel;
    pack_columns(job->b, item, left, panel);
    multiply_rows(&work, (const float *)item_start(job->a, item), row_stride(job->a), job->rows,
                  job->y + item * job->rows * job->columns + left);
}

int tuned_matmul(const refnx_view *a, const refnx_view *b, float *y, int threads) {
    const int last = a->rank - 1;
    const ptrdiff_t rows = a->shape[last - 1], depth = a->shape[last], columns = b->shape[last];
    matmul_job job = {a, b, rows, depth, columns, divide_up(columns, PANEL), y, NULL};
    job.memory = allocate_lines(threads * depth * PANEL * sizeof(float));
    if (!job.memory) return -1;
    parallel_for(threads, view_size(a) / (rows * depth) * job.panels, matmul_task, &job);
    free_lines(job.memory);
    return 0;
}

/* Queries go through in blocks, so that their scores stay in the L1 cache. */
enum { QUERY_BLOCK = 4 * STRIP_ROWS };

typedef struct {
    const refnx_attention *given;
    ptrdiff_t heads, queries, keys, size, value_size, parts;
    ptrdiff_t keys_floats, values_floats, worker_floats;
    float *memory;
} attention_job;

/* From a row of products to its unnormalised weights. Returns what they must be multiplied by. */
static float weigh(const attention_job *job, ptrdiff_t item, ptrdiff_t query, float *scores) {
    const refnx_attention *given = job->given;
    const ptrdiff_t keys = job->keys;
    const float scale = given->scale;
    if (given->mask.data) {
        const float *mask =
            (const float *)item_start(&given->mask, item) + query * row_stride(&given->mask);
        for (ptrdiff_t j = 0; j < keys; j++) scores[j] = scores[j] * scale + mask[j];
    } else {
        for (ptrdiff_t j = 0; j < keys; j++) scores[j] *= scale;
    }
    const float sum = exponentiate_row(scores, keys, scores);
    return sum == 0 && given->zero_if_masked ? 0 : 1 / sum;
}

static void attend(const attention_job *job, ptrdiff_t item, ptrdiff_t top, ptrdiff_t rows,
                   float *memory) {
    const refnx_attention *given = job->given;
    const float *keys = memory, *values = keys + job->keys_floats;
    float *scores = memory + job->keys_floats + job->values_floats, factors[QUERY_BLOCK];
    const ptrdiff_t padded_keys = round_up(job->keys, VF), y_stride = job->heads * job->value_size;
    const float *q = (const float *)item_start(&given->q, item) + top * row_stride(&given->q);
    float *y = given->y + (item / job->heads * job->queries + top) * y_stride +
               item % job->heads * job->value_size;
    strip work = {.length = job->size, .y_stride = padded_keys};
    work.a_ahead.next = work.b_ahead.next = (const char *)memory;
    for (ptrdiff_t left = 0; left < padded_keys; left += PANEL) {
        work.b = keys + left * job->size;
        work.columns = (int)smaller(padded_keys - left, PANEL);
        multiply_rows(&work, q, row_stride(&given->q), rows, scores + left);
    }
    for (ptrdiff_t r = 0; r < rows; r++)
        factors[r] = weigh(job, item, top + r, scores + r * padded_keys);
    work.length = job->keys;
    work.y_stride = y_stride;
    for (ptrdiff_t left = 0; left < job->value_size; left += PANEL) {
        work.b = values + left * job->keys;
        work.columns = (int)smaller(job->value_size - left, PANEL);
        multiply_rows(&work, scores, padded_keys, rows, y + left);
    }
    for (ptrdiff_t r = 0; r < rows; r++, y += y_stride) {
        for (ptrdiff_t j = 0; j < job->value_size; j++) y[j] *= factors[r];
    }
}

static void attention_task(void *context, ptrdiff_t task, int worker) {
    const attention_job *job = context;
    const ptrdiff_t item = task / job->parts, part = task % job->parts;
    const ptrdiff_t end = share(job->queries, job->parts, part + 1);
    float *memory = job->memory + worker * job->worker_floats;
    for (ptrdiff_t left = 0; left < job->keys; left += PANEL) {
        pack_columns(&job->given->k, item, left, memory + left * job->size);
    }
    for (ptrdiff_t left = 0; left < job->value_size; left += PANEL) {
        pack_columns(&job->given->v, item, left, memory + job->keys_floats + left * job->keys);
    }
    for (ptrdiff_t top = share(job->queries, job->parts, part); top < end; top += QUERY_BLOCK) {
        attend(job, item, top, smaller(QUERY_BLOCK, end - top), memory);
    }
}

int tuned_attention(const refnx_attention *given, int threads) {
    attention_job job = {
        .given = given,
        .heads = given->q.shape[1],
        .queries = given->q.shape[2],
        .size = given->q.shape[3],
        .keys = given->v.shape[2],
        .value_size = given->v.shape[3],
    };
    const ptrdiff_t items = given->q.shape[0] * job.heads;
    job.parts = items % threads && items < 8 * threads
                    ? smaller(threads, divide_up(job.queries, QUERY_BLOCK))
                    : 1;
    job.keys_floats = round_up(job.keys, PANEL) * job.size;
    job.values_floats = round_up(job.value_size, PANEL) * job.keys;
    job.worker_floats = round_up(
        job.keys_floats + job.values_floats + QUERY_BLOCK * round_up(job.keys, VF), LINE_FLOATS);
    job.memory = allocate_lines(threads * job.worker_floats * sizeof(float));
    if (!job.memory) return -1;
    parallel_for(threads, items * job.parts, attention_task, &job);
    free_lines(job.memory);
    return 0;
}
