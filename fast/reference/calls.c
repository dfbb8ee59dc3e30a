/* Running the reference's kernels: one call, or a program in which calls share their passes. */
#include "reference.h"
#include "tuned/tuned.h"
#include "view.h"

enum { MAX_TASKS = 64, RANGE_VIEWS = 4 };

static ptrdiff_t run_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first,
                           ptrdiff_t end, const refnx_program *program, int worker) {
    if (call->kernel == REFNX_KERNEL_MAP)
        return map_range(call, views, first, end, program, worker);
    if (call->kernel == REFNX_KERNEL_COPY) copy_range(call, views, first, end);
    else reduce_range(call, views, first, end);
    return 0;
}

typedef struct {
    const refnx_call *call;
    refnx_view views[RANGE_VIEWS];
    ptrdiff_t size, tasks, undecided[MAX_TASKS];
} call_job;

static void call_task(void *context, ptrdiff_t task, int worker) {
    call_job *job = context;
    job->undecided[task] = run_range(job->call, job->views, share(job->size, job->tasks, task),
                                     share(job->size, job->tasks, task + 1), NULL, worker);
}

static int multiply(const refnx_call *call, const refnx_view *views, int threads) {
    if (call->kernel != REFNX_KERNEL_INTEGER_MATMUL) return float_product(call, views, threads);
#ifdef WITH_BYTE_DOTS
    if (has_byte_dots()) return byte_dot_product(call, views, threads);
#endif
    return integer_product(call, views, threads);
}

ptrdiff_t reference_call(const refnx_call *call, const refnx_view *views, int threads) {
    enum { ROW_COST = 16 };
    const bool reduces = call->kernel == REFNX_KERNEL_REDUCE;
    call_job job;
    job.call = call;
    job.size = view_size(views + call->operands);
    if (!job.size) return 0;
    if (call->kernel >= REFNX_KERNEL_MATMUL) return multiply(call, views, threads);
    for (int i = 0; i <= call->operands; i++)
        job.views[i] = reduces ? views[i] : view_axes(views + i, 0, views[i].rank);
    if (call->kernel == REFNX_KERNEL_COPY && bytes_of(call->target) == sizeof(float) &&
        job.views[1].rank == 1 && job.views[1].strides[0] == sizeof(float)) {
        tuned_copy(views, (float *)views[1].data, threads);
        return 0;
    }
    const ptrdiff_t cost = reduces ? view_size(views) / job.size + ROW_COST : 1;
    job.tasks = task_count(job.size, cost, (int)smaller(threads, MAX_TASKS));
    parallel_for(threads, job.tasks, call_task, &job);
    ptrdiff_t undecided = 0;
    for (ptrdiff_t task = 0; task < job.tasks; task++) undecided += job.undecided[task];
    return undecided;
}

/* A call's views, as a thread sees them while it works from `row` on. */
static void place_views(const refnx_program *program, const refnx_group *group, ptrdiff_t first,
                        int count, int worker, ptrdiff_t row, refnx_view *views) {
    for (int i = 0; i < count; i++) {
        const refnx_view *view = program->views + first + i;
        const refnx_place *place = program->places + first + i;
        const ptrdiff_t own = worker * group->thread_bytes - row * place->row_bytes;
        views[i].data = view_data(view, program->bases[place->base] + (place->row_bytes ? own : 0));
        views[i].rank = view->rank;
        for (int axis = 0; axis < view->rank; axis++) {
            views[i].shape[axis] = view->shape[axis];
            views[i].strides[axis] = view->strides[axis];
        }
    }
}

typedef struct {
    const refnx_program *program;
    const refnx_group *group;
} group_job;

static void group_task(void *context, ptrdiff_t task, int worker) {
    const refnx_program *program = ((group_job *)context)->program;
    const refnx_group *group = ((group_job *)context)->group;
    const ptrdiff_t end = share(group->rows, group->threads, task + 1);
    for (ptrdiff_t row = share(group->rows, group->threads, task), rows; row < end; row += rows) {
        const refnx_call *call = program->calls + group->first_call;
        rows = smaller(group->rows_at_once, end - row);
        for (ptrdiff_t i = 0, first = group->first_view; i < group->calls; i++, call++) {
            refnx_view views[RANGE_VIEWS];
            place_views(program, group, first, call->operands + 1, worker, row, views);
            const ptrdiff_t width = view_size(views + call->operands) / group->rows;
            run_range(call, views, row * width, (row + rows) * width, program, worker);
            first += call->operands + 1;
        }
    }
}

ptrdiff_t reference_run(const refnx_program *program, ptrdiff_t first, ptrdiff_t end) {
    for (; first < end; first++) {
        const refnx_group *group = program->groups + first;
        if (group->rows) {
            group_job job = {program, group};
            parallel_for((int)group->threads, group->threads, group_task, &job);
            for (ptrdiff_t worker = 0; worker < group->threads; worker++) {
                if (program->unsettled[worker * REFNX_HARD_CASES].function) return first;
            }
        } else {
            const refnx_call *call = program->calls + group->first_call;
            refnx_view views[REFNX_MAX_VIEWS];
            place_views(program, group, group->first_view, call->operands + 1, 0, 0, views);
            if (reference_call(call, views, (int)group->threads) < 0) return -1;
        }
    }
    return end;
}
