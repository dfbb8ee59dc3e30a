/* Cuts a batch of matrix products into blocks that threads compute independently. */
#include "block.h"

/* Quantised weights are unpacked this many columns at a time, which the L2 cache can hold. */
enum { UNPACKED_COLUMNS = 96 };

typedef struct {
    product whole;
    const block_weights *weights; /* NULL if b holds floats */
    refnx_arithmetic arithmetic;
    refnx_view a_batch, b_batch, bias_batch;
    ptrdiff_t rows, row_blocks, column_blocks, element_bytes, lanes;
    ptrdiff_t unpacked_bytes, panels_bytes, sums_bytes, worker_bytes;
    char *memory;
    float *out;
} product_job;

/* Where part `index` starts, when `total` is split as evenly as multiples of `unit` allow. */
static ptrdiff_t split(ptrdiff_t total, ptrdiff_t unit, ptrdiff_t parts, ptrdiff_t index) {
    return smaller(divide_up(total, unit) * index / parts * unit, total);
}

static void find_runs(const product_job *job, block *part) {
    const ptrdiff_t width = TILE_VECTORS * job->lanes;
    cursor at;
    cursor_start(&at, &job->whole.b_columns, part->first_column);
    part->run_count = 0;
    for (ptrdiff_t column = 0, count; column < part->columns; column += count) {
        const ptrdiff_t room = smaller(part->columns - column, width - column % width);
        const ptrdiff_t panel = column / width * panel_bytes(&job->whole);
        count = smaller(smaller(cursor_run(&at), job->lanes), room);
        part->runs[part->run_count++] =
            (column_run){at.offset, panel + column % width * job->element_bytes, (int)count};
        cursor_advance(&at, count);
    }
    /* Lanes past the last column are computed too, and stale subnormals would slow that down. */
    if (part->columns % job->lanes) {
        const ptrdiff_t bytes = panel_bytes(&job->whole);
        memset(part->panels + part->columns / width * bytes, 0, bytes);
    }
}

static void product_task(void *context, ptrdiff_t task, int worker) {
    const product_job *job = context;
    const product *whole = &job->whole;
    const ptrdiff_t down = task % job->row_blocks;
    const ptrdiff_t across = task / job->row_blocks % job->column_blocks;
    const ptrdiff_t item = task / job->row_blocks / job->column_blocks;
    const ptrdiff_t top = split(job->rows, TILE_ROWS, job->row_blocks, down);
    const ptrdiff_t left = split(whole->out_columns, job->lanes, job->column_blocks, across);
    block part;
    part.whole = whole;
    part.rows = (int)(split(job->rows, TILE_ROWS, job->row_blocks, down + 1) - top);
    part.columns =
        (int)(split(whole->out_columns, job->lanes, job->column_blocks, across + 1) - left);
    part.first_column = left;
    part.a = (const char *)job->a_batch.data + view_offset(&job->a_batch, item);
    part.a += top * whole->a_row_stride;
    part.b = (const char *)job->b_batch.data + view_offset(&job->b_batch, item);
    part.bias = (const char *)job->bias_batch.data + view_offset(&job->bias_batch, item);
    part.bias += top * whole->bias_row_stride + left * whole->bias_column_stride;
    part.out = job->out + (item * job->rows + top) * whole->out_columns + left;
    char *memory = job->memory + worker * job->worker_bytes;
    if (job->weights) {
        unpack_columns(job->weights, left, part.columns, whole->depth, whole->format,
                       (float *)memory, UNPACKED_COLUMNS);
        part.b = memory;
        part.first_column = 0;
    }
    part.panels = memory + job->unpacked_bytes;
    part.sums = part.panels + job->panels_bytes;
    part.spare = (float *)(part.sums + job->sums_bytes);
    find_runs(job, &part);
    if (job->arithmetic == REFNX_EXACT) exact_block(&part);
    else if (job->arithmetic == REFNX_STEPWISE) stepwise_block(&part);
    else tensor_core_block(&part);
}

/* As few blocks as the caches allow, and then more until the threads get equal shares. Each block
 * packs its own rows and columns, so the longer side is the one to cut. */
static void choose_blocks(product_job *job, ptrdiff_t items, int threads) {
    const ptrdiff_t rows = job->rows, columns = job->whole.out_columns;
    job->row_blocks = divide_up(rows, MAX_BLOCK_ROWS / TILE_ROWS * TILE_ROWS);
    const ptrdiff_t widest = job->weights ? UNPACKED_COLUMNS : BLOCK_ROW_BYTES / job->element_bytes;
    job->column_blocks = divide_up(columns, widest);
    for (;;) {
        const ptrdiff_t tasks = items * job->row_blocks * job->column_blocks;
        const ptrdiff_t height = rows / job->row_blocks, width = columns / job->column_blocks;
        if (round_up(tasks, threads) - tasks <= tasks / 16) return;
        if (width > height && width >= 2 * job->lanes) job->column_blocks++;
        else if (height >= 2 * TILE_ROWS) job->row_blocks++;
        else return;
    }
}

static int multiply(const refnx_call *call, const refnx_view *a, const refnx_view *b,
                    const block_weights *weights, const refnx_view *bias, int threads) {
    const refnx_arithmetic arithmetic = call->arithmetic;
    const refnx_format format = call->target;
    const int depth_axes = call->depth_axes;
    float *out = (float *)a[call->operands].data;
    enum { MIN_SHARED_WORK = 1 << 17 };
    const int batch = a->rank - 2;
    const ptrdiff_t depth = a->shape[batch + 1], outputs = view_size(bias);
    if (arithmetic == REFNX_EXACT && exact_winograd(format, a, b, bias, depth_axes, out, threads))
        return 0;
    product_job job = {
        .whole =
            {
                .format = format,
                .core = &call->core,
                .depth = depth,
                .slice = depth ? divide_up(depth, divide_up(depth, MAX_SLICE)) : 1,
                .out_columns = bias->shape[batch + 1],
                .a_row_stride = a->strides[batch],
                .a_depth_stride = a->strides[batch + 1],
                .bias_row_stride = bias->strides[batch],
                .bias_column_stride = bias->strides[batch + 1],
                .b_columns = view_axes(b, batch + depth_axes, b->rank),
            },
        .weights = weights,
        .arithmetic = arithmetic,
        .a_batch = view_axes(a, 0, batch),
        .b_batch = view_axes(b, 0, batch),
        .bias_batch = view_axes(bias, 0, batch),
        .rows = a->shape[batch],
        .element_bytes = arithmetic == REFNX_EXACT ? sizeof(double) : sizeof(float),
        .lanes = arithmetic == REFNX_EXACT ? VD : VF,
        .out = out,
    };
    const ptrdiff_t items = view_size(&job.a_batch);
    if (outputs < MIN_SHARED_WORK / (depth + 16)) threads = 1;
    choose_blocks(&job, items, threads);

    const ptrdiff_t panels =
        divide_up(BLOCK_ROW_BYTES / job.element_bytes, TILE_VECTORS * job.lanes);
    const ptrdiff_t block_rows = smaller(job.rows, MAX_BLOCK_ROWS);
    const ptrdiff_t block_columns = smaller(job.whole.out_columns, MAX_BLOCK_COLUMNS);
    job.panels_bytes = round_up(panels * panel_bytes(&job.whole), LINE_BYTES);
    job.sums_bytes = (block_rows + TILE_ROWS) * BLOCK_ROW_BYTES;
    job.unpacked_bytes = weights ? depth * UNPACKED_COLUMNS * sizeof(float) : 0;
    job.worker_bytes = job.unpacked_bytes + job.panels_bytes + job.sums_bytes +
                       round_up(spare_bytes(block_rows, depth, block_columns), LINE_BYTES);
    job.memory = allocate_lines(threads * job.worker_bytes + depth * sizeof(ptrdiff_t));
    if (!job.memory) return -1;
    ptrdiff_t *depth_offsets = (ptrdiff_t *)(job.memory + threads * job.worker_bytes);
    const refnx_view b_depth = view_axes(b, batch, batch + depth_axes);
    list_offsets(&b_depth, depth, depth_offsets);
    job.whole.depth_offsets = depth_offsets;
    job.whole.whole_rows =
        job.whole.b_columns.rank == 1 && last_stride(&job.whole.b_columns) == sizeof(float);
    job.whole.whole_columns = b_depth.rank == 1 && b_depth.strides[0] == sizeof(float);

    parallel_for(threads, items * job.row_blocks * job.column_blocks, product_task, &job);
    free_lines(job.memory);
    return 0;
}

int float_product(const refnx_call *call, const refnx_view *views, int threads) {
    if (call->kernel == REFNX_KERNEL_MATMUL)
        return multiply(call, views, views + 1, NULL, views + 2, threads);
    const block_weights weights = {views[2].data, views[2].shape[1], call->variant,
                                   views[3].data, views[4],          views[5]};
    const refnx_view b = {weights.codes,
                          2,
                          {views->shape[1], UNPACKED_COLUMNS},
                          {UNPACKED_COLUMNS * sizeof(float), sizeof(float)}};
    return multiply(call, views, &b, &weights, views + 1, threads);
}
