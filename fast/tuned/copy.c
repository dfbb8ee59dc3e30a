/* Copying a strided view into row-major order, which is how layouts change. */
#include "tuned.h"
#include "view.h"

/* A transposition goes in squares of this side, to use whole cache lines on both sides. */
enum { SQUARE = 64 };

typedef struct {
    refnx_view from;
    float *to;
    ptrdiff_t size, tasks;
    /* For a transposition: the axis that is contiguous in `from`, and all but it and the last. */
    ptrdiff_t rows, columns, row_stride, column_stride;
    refnx_view outer_from, outer_to;
} copy_job;

static void gather_task(void *context, ptrdiff_t task, int worker) {
    const copy_job *job = context;
    const ptrdiff_t first = share(job->size, job->tasks, task);
    const ptrdiff_t count = share(job->size, job->tasks, task + 1) - first;
    const void *found = view_fetch(&job->from, first, count, sizeof(float), job->to + first);
    (void)worker;
    if (found != job->to + first) memcpy(job->to + first, found, count * sizeof(float));
}

INLINE void transpose_block(const copy_job *job, const char *from, float *to, ptrdiff_t rows,
                            ptrdiff_t columns) {
    const ptrdiff_t from_stride = job->column_stride, to_stride = job->row_stride;
    vf block[VF];
    UNROLLED for (int j = 0; j < VF; j++) {
        block[j] = j < columns ? vf_load_up_to((const float *)(from + j * from_stride), rows)
                               : vf_splat(0);
    }
    vf_transpose(block);
    UNROLLED for (int i = 0; i < VF; i++) {
        if (i < rows) vf_store_up_to(to + i * to_stride, block[i], columns);
    }
}

static void transpose_square(const copy_job *job, ptrdiff_t square) {
    const ptrdiff_t across = divide_up(job->columns, SQUARE), down = divide_up(job->rows, SQUARE);
    const ptrdiff_t item = square / (across * down), within = square % (across * down);
    /* Along the short side first, where neighbouring squares share pages. */
    const ptrdiff_t top = SQUARE * (across < down ? within / across : within % down);
    const ptrdiff_t left = SQUARE * (across < down ? within % across : within / down);
    const char *from = (const char *)job->from.data + view_offset(&job->outer_from, item);
    float *to = job->to + view_offset(&job->outer_to, item);
    for (ptrdiff_t j = left; j < smaller(left + SQUARE, job->columns); j += VF) {
        for (ptrdiff_t i = top; i < smaller(top + SQUARE, job->rows); i += VF) {
            const char *source = from + i * sizeof(float) + j * job->column_stride;
            float *target = to + i * job->row_stride + j;
            if (i + VF <= job->rows && j + VF <= job->columns)
                transpose_block(job, source, target, VF, VF);
            else transpose_block(job, source, target, job->rows - i, job->columns - j);
        }
    }
}

static void transpose_task(void *context, ptrdiff_t task, int worker) {
    const copy_job *job = context;
    const ptrdiff_t end = share(job->size, job->tasks, task + 1);
    (void)worker;
    for (ptrdiff_t square = share(job->size, job->tasks, task); square < end; square++) {
        transpose_square(job, square);
    }
}

void tuned_copy(const refnx_view *from, float *to, int threads) {
    copy_job job = {.from = view_axes(from, 0, from->rank), .to = to, .size = view_size(from)};
    const int last = job.from.rank - 1;
    int axis = last;
    while (axis >= 0 && job.from.strides[axis] != sizeof(float)) axis--;
    job.tasks = task_count(job.size, 1, threads);
    if (axis < 0 || axis == last) {
        parallel_for(threads, job.tasks, gather_task, &job);
        return;
    }
    job.outer_from = job.outer_to = job.from;
    for (ptrdiff_t i = last, stride = 1; i >= 0; stride *= job.from.shape[i--])
        job.outer_to.strides[i] = stride;
    job.rows = job.from.shape[axis];
    job.columns = job.from.shape[last];
    job.row_stride = job.outer_to.strides[axis];
    job.column_stride = job.from.strides[last];
    job.outer_from.shape[axis] = job.outer_to.shape[axis] = 1;
    job.outer_from.rank = job.outer_to.rank = last;
    job.size =
        view_size(&job.outer_from) * divide_up(job.rows, SQUARE) * divide_up(job.columns, SQUARE);
    job.tasks = smaller(job.tasks, job.size);
    parallel_for(threads, job.tasks, transpose_task, &job);
}
