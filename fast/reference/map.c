/* Elementwise primitives on strided operands, a chunk at a time. */
#include "fused.h"
#include "reference.h"
#include "view.h"

enum { MAX_OPERANDS = 3 };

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

#define SELECT(type)                                                                               \
    for (int i = 0; i < n; i++) {                                                                  \
        const type yes = ((const type *)in[1])[i], no = ((const type *)in[2])[i];                  \
        ((type *)out)[i] = a[i] ? yes : no;                                                        \
    }                                                                                              \
    return

static void on_bits(refnx_map primitive, int size, const void *const in[], void *restrict out,
                    int n) {
    const uint8_t *a = in[0], *b = in[1];
    switch (primitive == REFNX_MAP_SELECT ? size : 0) {
    case 1: SELECT(uint8_t);
    case 2: SELECT(uint16_t);
    case 4: SELECT(uint32_t);
    case 8: SELECT(uint64_t);
    }
    n *= size;
    switch (primitive) {
    case REFNX_MAP_BITWISE_AND: EACH(uint8_t, a[i] & b[i]);
    case REFNX_MAP_BITWISE_OR: EACH(uint8_t, a[i] | b[i]);
    default: EACH(uint8_t, a[i] ^ b[i]);
    }
}

static int map_chunk(const refnx_call *call, const void *const in[], void *out, int n) {
    const refnx_map primitive = call->variant;
    if (primitive >= REFNX_MAP_POW) return elementary(primitive, in[0], in[1], out, n);
    if (primitive == REFNX_MAP_CONVERT) convert(call->source, call->target, in[0], out, n);
    else if (primitive < REFNX_MAP_ADD) on_bits(primitive, bytes_of(call->target), in, out, n);
    else if (primitive == REFNX_MAP_FMA) multiply_add(in[0], in[1], in[2], out, n);
    else if (call->source == REFNX_FLOAT32) basic_float(primitive, in, out, n);
    else basic_double(primitive, in, out, n);
    return 0;
}

static bool same_case(const refnx_hard_case *a, const refnx_hard_case *b) {
    return a->function == b->function && a->x == b->x && a->y == b->y;
}

/* Fills in the undecided results that the program knows, and notes others while there is room. */
static void settle(const refnx_program *program, int worker, refnx_map function,
                   const void *const in[], float *out, int n) {
    const float *x = in[0], *y = in[1];
    refnx_hard_case *notes = program->unsettled + worker * REFNX_HARD_CASES;
    for (int i = 0; i < n; i++) {
        if (float_bits(out[i]) != REFNX_UNDECIDED) continue;
        const refnx_hard_case hard = {function, float_bits(x[i]), y ? float_bits(y[i]) : 0, 0};
        ptrdiff_t known = 0, room = 0;
        while (known < program->settled_count && !same_case(program->settled + known, &hard))
            known++;
        while (room < REFNX_HARD_CASES && notes[room].function && !same_case(notes + room, &hard))
            room++;
        if (known < program->settled_count) out[i] = bits_float(program->settled[known].result);
        else if (room < REFNX_HARD_CASES) notes[room] = hard;
    }
}

/* Each size is a constant here, so that a strided copy is no call to memcpy. */
static void copy_sized(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t stride,
                       ptrdiff_t n, int size) {
    switch (to_stride == size ? size : 0) {
    case 1: copy_run(to, from, stride, n, 1); break;
    case 2: copy_run(to, from, stride, n, 2); break;
    case 4: copy_run(to, from, stride, n, 4); break;
    case 8: copy_run(to, from, stride, n, 8); break;
    default:
        for (; n--; to += to_stride, from += stride) {
            if (size == 4) memcpy(to, from, 4);
            else memcpy(to, from, size);
        }
    }
}

void copy_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end) {
    cursor from, to;
    cursor_start(&from, views, first);
    cursor_start(&to, views + 1, first);
    for (ptrdiff_t n; first < end; first += n) {
        n = smaller(smaller(cursor_run(&from), cursor_run(&to)), end - first);
        copy_sized((char *)cursor_data(&to), last_stride(to.view), cursor_data(&from),
                   last_stride(from.view), n, bytes_of(call->target));
        cursor_advance(&from, n);
        cursor_advance(&to, n);
    }
}

typedef struct {
    ALIGNED double buffer[CHUNK];
    cursor at;
    int size;
    /* The element of which the buffer holds `copies`, if any. */
    const char *repeated;
    ptrdiff_t copies;
} operand;

/* The next n elements: where they lie if that is contiguous, and else in the buffer. */
static const void *fetch(operand *x, ptrdiff_t n) {
    const ptrdiff_t stride = last_stride(x->at.view);
    const char *start = cursor_data(&x->at);
    const bool whole = cursor_run(&x->at) >= n;
    if (whole && (stride == x->size || (start == x->repeated && n <= x->copies))) {
        cursor_advance(&x->at, n);
        return stride ? (const void *)start : x->buffer;
    }
    x->repeated = whole && !stride ? start : NULL;
    x->copies = n;
    for (ptrdiff_t done = 0, run; done < n; done += run) {
        run = smaller(cursor_run(&x->at), n - done);
        copy_sized((char *)x->buffer + done * x->size, x->size, cursor_data(&x->at), stride, run,
                   x->size);
        cursor_advance(&x->at, run);
    }
    return x->buffer;
}

ptrdiff_t map_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end,
                    const refnx_program *program, int worker) {
    /* A chunk stops at the end of a run this long, and so needs no copy of it. */
    enum { LONG_RUN = 192 };
    operand operands[MAX_OPERANDS];
    const void *in[MAX_OPERANDS] = {NULL};
    ptrdiff_t undecided = 0;
    for (int i = 0; i < call->operands; i++) {
        cursor_start(&operands[i].at, views + i, first);
        operands[i].size = call->variant == REFNX_MAP_SELECT && !i ? 1 : bytes_of(call->source);
        operands[i].repeated = NULL;
    }
    for (ptrdiff_t n; first < end; first += n) {
        n = smaller(CHUNK, end - first);
        for (int i = 0; i < call->operands; i++) {
            if (views[i].shape[views[i].rank - 1] >= LONG_RUN)
                n = smaller(n, cursor_run(&operands[i].at));
        }
        for (int i = 0; i < call->operands; i++) in[i] = fetch(operands + i, n);
        void *out = (void *)view_data(views + call->operands, first * bytes_of(call->target));
        const int left = map_chunk(call, in, out, (int)n);
        if (left && program) settle(program, worker, call->variant, in, out, (int)n);
        undecided += left;
    }
    return undecided;
}
