/* Elementwise primitives on strided operands, a chunk at a time. */
#include "fused.h"
#include "reference.h"
#include "view.h"

enum { MAX_OPERANDS = 3, MAX_TASKS = 64, MIN_TASK = 8 * CHUNK };

typedef struct {
    refnx_map primitive;
    refnx_format source, target;
    int count;
    refnx_view operands[MAX_OPERANDS];
    ptrdiff_t size, task_size;
    char *out;
    ptrdiff_t undecided[MAX_TASKS];
} map_job;

#define EACH(type, value)                                                                          \
    for (int i = 0; i < n; i++) ((type *)out)[i] = value;                                          \
    return

/* A limit that REAL cannot hold rounds up to the first value that is out of range. */
#define SATURATED(type, low, high)                                                                 \
    (a[i] >= (REAL)(high) ? (type)(high)                                                           \
                          : (type)(a[i] > (REAL)(low) ? a[i]                                       \
                                   : a[i] == a[i]     ? (REAL)(low)                                \
                                                      : 0))

#define REAL float
#define OF(name) name##_float
#define MATH(name) name##f
#define BITS float_bits
#define UNBITS bits_float
#include "basic.h"

#define REAL double
#define OF(name) name##_double
#define MATH(name) name
#define BITS double_bits
#define UNBITS bits_double
#include "basic.h"

static void convert(refnx_format source, refnx_format target, const void *in, void *restrict out,
                    int n) {
    const uint16_t *narrow = in;
    const float *wide = in;
    if (source == REFNX_FLOAT16) {
        EACH(float, from_float16(narrow[i]));
    }
    if (source == REFNX_BFLOAT16) {
        EACH(float, from_bfloat16(narrow[i]));
    }
    if (target == REFNX_FLOAT16) {
        EACH(uint16_t, to_float16(wide[i]));
    }
    if (target == REFNX_BFLOAT16) {
        EACH(uint16_t, to_bfloat16(wide[i]));
    }
    if (source == REFNX_FLOAT32) convert_from_float(target, in, out, n);
    else if (source == REFNX_FLOAT64) convert_from_double(target, in, out, n);
    else if (target == REFNX_FLOAT32) convert_to_float(source, in, out, n);
    else convert_to_double(source, in, out, n);
}

static void multiply_add(const float *a, const float *b, const float *c, void *restrict out,
                         int n) {
    EACH(float, canonical(fused_multiply_add(a[i], b[i], c[i])));
}

static int map_chunk(const map_job *job, const void *const in[], void *out, int n) {
    if (job->primitive >= REFNX_MAP_POW) return elementary(job->primitive, in[0], in[1], out, n);
    if (job->primitive == REFNX_MAP_CONVERT) convert(job->source, job->target, in[0], out, n);
    else if (job->primitive == REFNX_MAP_FMA) multiply_add(in[0], in[1], in[2], out, n);
    else if (job->source == REFNX_FLOAT32) basic_float(job->primitive, in, out, n);
    else basic_double(job->primitive, in, out, n);
    return 0;
}

static int bytes_of(refnx_format format) {
    switch (format) {
    case REFNX_INT8:
    case REFNX_UINT8: return 1;
    case REFNX_FLOAT32:
    case REFNX_INT32: return 4;
    case REFNX_FLOAT64:
    case REFNX_INT64: return 8;
    default: return 2;
    }
}

/* Each size is a constant here, so that a strided copy is no call to memcpy. */
static const void *fetch(const refnx_view *view, ptrdiff_t start, ptrdiff_t n, int size,
                         void *buffer) {
    switch (size) {
    case 1: return view_fetch(view, start, n, 1, buffer);
    case 2: return view_fetch(view, start, n, 2, buffer);
    case 4: return view_fetch(view, start, n, 4, buffer);
    default: return view_fetch(view, start, n, 8, buffer);
    }
}

static void map_task(void *context, ptrdiff_t task, int worker) {
    map_job *job = context;
    const ptrdiff_t first = task * job->task_size, end = smaller(first + job->task_size, job->size);
    ALIGNED double buffers[MAX_OPERANDS][CHUNK];
    const void *in[MAX_OPERANDS] = {NULL};
    ptrdiff_t undecided = 0;
    (void)worker;
    for (ptrdiff_t start = first; start < end; start += CHUNK) {
        const ptrdiff_t n = smaller(CHUNK, end - start);
        for (int i = 0; i < job->count; i++) {
            const refnx_view *view = &job->operands[i];
            if (start > first && view->rank == 1 && view->strides[0] == 0) continue;
            in[i] = fetch(view, start, n, bytes_of(job->source), buffers[i]);
        }
        undecided += map_chunk(job, in, job->out + start * bytes_of(job->target), (int)n);
    }
    job->undecided[task] = undecided;
}

ptrdiff_t reference_map(refnx_map primitive, refnx_format source, const refnx_view *operands,
                        int count, refnx_format target, void *out, int threads) {
    map_job job = {.primitive = primitive,
                   .source = source,
                   .target = target,
                   .count = count,
                   .size = view_size(operands),
                   .out = out};
    for (int i = 0; i < count; i++) job.operands[i] = view_axes(&operands[i], 0, operands[i].rank);
    const ptrdiff_t share = divide_up(job.size, smaller(threads, MAX_TASKS));
    job.task_size = larger(round_up(share, CHUNK), MIN_TASK);
    const ptrdiff_t tasks = divide_up(job.size, job.task_size);
    parallel_for(threads, tasks, map_task, &job);
    ptrdiff_t undecided = 0;
    for (ptrdiff_t task = 0; task < tasks; task++) undecided += job.undecided[task];
    return undecided;
}
