/* Direct convolution: a GEMM whose rows are read from the image in place. */
#include "strip.h"

/* A slice of a panel, and the same slice of a block's rows, stay in the L2 cache together. */
enum { MAX_SLICE = 1152, MAX_SEGMENTS = 32, MAX_BLOCK_ROWS = 384, BLOCK_BYTES = 640 << 10 };

typedef struct {
    const refnx_conv *conv;
    const refnx_image *x;
    /* Each filter's terms are `runs` contiguous runs of `run` floats. */
    ptrdiff_t runs, run, runs_per_row;
    ptrdiff_t rows, row_blocks, group_panels, panel_blocks;
} direct_job;

/* Some whole runs, or a part of one. */
typedef struct {
    ptrdiff_t first, segments, length, offsets[MAX_SEGMENTS];
} slice;

static void slice_from(const direct_job *job, ptrdiff_t first, slice *part) {
    const refnx_window *window = &job->conv->window;
    const ptrdiff_t run = first / job->run, within = first % job->run;
    const ptrdiff_t even = divide_up(job->run, divide_up(job->run, MAX_SLICE));
    part->first = first;
    part->length = smaller(even, job->run - within);
    part->segments =
        even < job->run ? 1 : smaller(smaller(MAX_SLICE / even, MAX_SEGMENTS), job->runs - run);
    for (ptrdiff_t i = 0; i < part->segments; i++) {
        const ptrdiff_t down = (run + i) / job->runs_per_row * window->dilations[0];
        const ptrdiff_t across = (run + i) % job->runs_per_row * window->dilations[1];
        part->offsets[i] = (down * job->x->width + across) * job->x->channels + within;
    }
}

static void find_windows(const direct_job *job, ptrdiff_t top, ptrdiff_t rows,
                         const float **starts) {
    const refnx_window *window = &job->conv->window;
    const refnx_image *x = job->x;
    ptrdiff_t across = top % window->outputs[1], line = top / window->outputs[1];
    for (ptrdiff_t row = 0; row < rows; across = 0, line++) {
        const ptrdiff_t sample = line / window->outputs[0], down = line % window->outputs[0];
        const float *first =
            x->data + (sample * x->height + down * window->strides[0]) * x->width * x->channels;
        for (; across < window->outputs[1] && row < rows; across++) {
            starts[row++] = first + across * window->strides[1] * x->channels;
        }
    }
}

static void direct_task(void *context, ptrdiff_t task, int worker) {
    const direct_job *job = context;
    const refnx_conv *conv = job->conv;
    const ptrdiff_t down = task / job->panel_blocks, across = task % job->panel_blocks;
    const ptrdiff_t top = share(job->rows, job->row_blocks, down);
    const ptrdiff_t rows = share(job->rows, job->row_blocks, down + 1) - top;
    const ptrdiff_t panels = conv->groups * job->group_panels, strips = divide_up(rows, STRIP_ROWS);
    const ptrdiff_t first_panel = share(panels, job->panel_blocks, across);
    const ptrdiff_t end_panel = share(panels, job->panel_blocks, across + 1);
    const ptrdiff_t depth = job->runs * job->run, group_filters = conv->filters / conv->groups;
    const float *starts[MAX_BLOCK_ROWS];
    slice part;
    strip work = {.offsets = part.offsets, .y_stride = conv->filters};
    (void)worker;
    find_windows(job, top, rows, starts);
    for (ptrdiff_t first = 0, end; first < depth; first = end) {
        slice_from(job, first, &part);
        const ptrdiff_t terms = part.segments * part.length;
        end = first + terms;
        work.segments = part.segments;
        work.length = part.length;
        work.resumes = first > 0;
        work.output = end == depth ? &conv->output : NULL;
        for (ptrdiff_t panel = first_panel; panel < end_panel; panel++) {
            const ptrdiff_t group = panel / job->group_panels,
                            left = panel % job->group_panels * PANEL;
            const ptrdiff_t shift = group * (job->x->channels / conv->groups);
            const ptrdiff_t next = panel + 1 < end_panel ? (panel + 1) * depth + first
                                                         : first_panel * depth + end % depth;
            work.b = conv->weights + (panel * depth + first) * PANEL;
            work.b_ahead = looking_at(conv->weights + next * PANEL, terms * PANEL * sizeof(float),
                                      strips * terms);
            work.columns = (int)smaller(group_filters - left, PANEL);
            work.channel = group * group_filters + left;
            for (ptrdiff_t row = 0, remaining = strips; remaining; remaining--, row += work.rows) {
                work.rows = (int)divide_up(rows - row, remaining);
                for (int r = 0; r < work.rows; r++) work.a[r] = starts[row + r] + shift;
                /* Where the rows are contiguous, this covers the next strip. */
                work.a_ahead.next = (const char *)starts[smaller(row + work.rows, rows - 1)];
                work.a_ahead.step = terms == job->x->channels ? STRIP_ROWS * sizeof(float) : 0;
                work.place = (top + row) * conv->filters + work.channel;
                work.y = conv->y + work.place;
                multiply_strip(&work);
            }
        }
    }
}

void direct_conv(const refnx_conv *conv, const refnx_image *x, int threads) {
    enum { WORTH_A_THREAD = 1 << 18 };
    const refnx_window *window = &conv->window;
    const bool adjoining = conv->groups == 1 && window->dilations[1] == 1;
    direct_job job = {
        .conv = conv,
        .x = x,
        .run = x->channels / conv->groups * (adjoining ? window->kernel[1] : 1),
        .runs_per_row = adjoining ? 1 : window->kernel[1],
        .rows = x->batch * window->outputs[0] * window->outputs[1],
        .group_panels = divide_up(conv->filters / conv->groups, PANEL),
        .panel_blocks = 1,
    };
    job.runs = window->kernel[0] * job.runs_per_row;
    const ptrdiff_t depth = job.runs * job.run, panels = conv->groups * job.group_panels;
    const ptrdiff_t row_bytes = smaller(depth, MAX_SLICE) * sizeof(float);
    if (job.rows * conv->filters < WORTH_A_THREAD / depth) threads = 1;
    /* Each block of rows reads all the weights, and each block of panels all its rows. */
    job.row_blocks =
        divide_up(job.rows, smaller(MAX_BLOCK_ROWS, larger(BLOCK_BYTES / row_bytes, 200)));
    if (job.row_blocks % threads && job.row_blocks < 8 * threads) {
        const bool even = round_up(panels, threads) - panels <= panels / 16;
        if (even && job.rows < 2 * conv->filters) job.panel_blocks = threads;
        else if (job.rows >= STRIP_ROWS * threads)
            job.row_blocks = round_up(job.row_blocks, threads);
        else job.panel_blocks = smaller(panels, threads);
    }
    parallel_for(threads, job.row_blocks * job.panel_blocks, direct_task, &job);
}
