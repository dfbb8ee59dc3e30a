/* Elementwise primitives. The hardware rounds the basic ones as IEEE 754 says; only NaNs need care.
 */
#include "reference.h"
#include "view.h"

enum { CHUNK = 1024, MAX_OPERANDS = 3, MAX_TASKS = 64, MIN_TASK = 8 * CHUNK };

typedef struct {
    refnx_map primitive;
    int count;
    refnx_view operands[MAX_OPERANDS];
    ptrdiff_t size, task_size;
    char *out;
    ptrdiff_t undecided[MAX_TASKS];
} map_job;

/* For equal operands, the bit operation puts -0 below +0. */
INLINE float minimum(float a, float b) {
    const float tied = bits_float(float_bits(a) | float_bits(b));
    return a < b ? a : b < a ? b : a == b ? tied : QUIET_NAN;
}

INLINE float maximum(float a, float b) {
    const float tied = bits_float(float_bits(a) & float_bits(b));
    return a > b ? a : b > a ? b : a == b ? tied : QUIET_NAN;
}

INLINE float prelu(float x, float slope) {
    const float scaled = canonical(x * slope);
    return x >= 0 ? x : scaled;
}

#define EACH(target, value)                                                                        \
    for (int i = 0; i < n; i++) target[i] = value;                                                 \
    return 0

static int map_chunk(refnx_map primitive, const void *const in[], void *restrict result, int n) {
    const float *a = in[0], *b = in[1], *c = in[2];
    const uint16_t *narrow_in = in[0];
    float *out = result;
    uint16_t *narrow_out = result;
    switch (primitive) {
    case REFNX_MAP_ADD: EACH(out, canonical(a[i] + b[i]));
    case REFNX_MAP_SUB: EACH(out, canonical(a[i] - b[i]));
    case REFNX_MAP_MUL: EACH(out, canonical(a[i] * b[i]));
    case REFNX_MAP_DIV: EACH(out, canonical(a[i] / b[i]));
    case REFNX_MAP_SQRT: EACH(out, canonical(sqrtf(a[i])));
    case REFNX_MAP_FMA: EACH(out, canonical(fmaf(a[i], b[i], c[i])));
    case REFNX_MAP_PRELU: EACH(out, prelu(a[i], b[i]));
    case REFNX_MAP_MINIMUM: EACH(out, minimum(a[i], b[i]));
    case REFNX_MAP_MAXIMUM: EACH(out, maximum(a[i], b[i]));
    case REFNX_MAP_FROM_FLOAT16: EACH(out, from_float16(narrow_in[i]));
    case REFNX_MAP_FROM_BFLOAT16: EACH(out, from_bfloat16(narrow_in[i]));
    case REFNX_MAP_TO_FLOAT16: EACH(narrow_out, to_float16(a[i]));
    case REFNX_MAP_TO_BFLOAT16: EACH(narrow_out, to_bfloat16(a[i]));
    default: return elementary(primitive, a, out, n);
    }
}

static void map_task(void *context, ptrdiff_t task, int worker) {
    map_job *job = context;
    const refnx_map primitive = job->primitive;
    const bool widens = primitive == REFNX_MAP_FROM_FLOAT16 || primitive == REFNX_MAP_FROM_BFLOAT16;
    const bool narrows = primitive == REFNX_MAP_TO_FLOAT16 || primitive == REFNX_MAP_TO_BFLOAT16;
    const ptrdiff_t first = task * job->task_size, end = smaller(first + job->task_size, job->size);
    ALIGNED float buffers[MAX_OPERANDS][CHUNK];
    const void *in[MAX_OPERANDS] = {NULL};
    ptrdiff_t undecided = 0;
    (void)worker;
    for (ptrdiff_t start = first; start < end; start += CHUNK) {
        const ptrdiff_t n = smaller(CHUNK, end - start);
        for (int i = 0; i < job->count; i++) {
            const refnx_view *view = &job->operands[i];
            if (start > first && view->rank == 1 && view->strides[0] == 0) continue;
            in[i] = widens ? view_fetch(view, start, n, 2, buffers[i])
                           : view_fetch(view, start, n, 4, buffers[i]);
        }
        undecided += map_chunk(primitive, in, job->out + start * (narrows ? 2 : 4), (int)n);
    }
    job->undecided[task] = undecided;
}

ptrdiff_t reference_map(refnx_map primitive, const refnx_view *operands, int count, void *out,
                        int threads) {
    map_job job = {.primitive = primitive, .count = count, .size = view_size(operands), .out = out};
    for (int i = 0; i < count; i++) job.operands[i] = view_axes(&operands[i], 0, operands[i].rank);
    const ptrdiff_t share = divide_up(job.size, smaller(threads, MAX_TASKS));
    job.task_size = larger(round_up(share, CHUNK), MIN_TASK);
    const ptrdiff_t tasks = divide_up(job.size, job.task_size);
    parallel_for(threads, tasks, map_task, &job);
    ptrdiff_t undecided = 0;
    for (ptrdiff_t task = 0; task < tasks; task++) undecided += job.undecided[task];
    return undecided;
}
