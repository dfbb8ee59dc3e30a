/* The C library of refnx.
 *
 * Every kernel comes once per instruction set, in a table. Kernels trust their arguments: the
 * caller checks shapes, types and alignment. They are reentrant, ignore the caller's rounding and
 * flush modes, and leave those as they found them.
 *
 * cffi reads this file with its preprocessor lines dropped, so keep to plain declarations.
 */
#ifndef REFNX_H
#define REFNX_H

#include <stddef.h>
#include <stdint.h>

enum { REFNX_MAX_RANK = 16 };

/* A signalling NaN, which no kernel returns as a value. */
enum { REFNX_UNDECIDED = 0x7F800001 };

/* A strided array. Strides count bytes, and are multiples of the element size. */
typedef struct {
    const void *data;
    int rank;
    ptrdiff_t shape[REFNX_MAX_RANK];
    ptrdiff_t strides[REFNX_MAX_RANK];
} refnx_view;

typedef enum {
    REFNX_FLOAT32,
    REFNX_FLOAT16,
    REFNX_BFLOAT16,
    REFNX_FLOAT64,
    REFNX_INT8,
    REFNX_UINT8,
    REFNX_INT16,
    REFNX_UINT16,
    REFNX_INT32,
    REFNX_INT64
} refnx_format;

typedef enum { REFNX_EXACT, REFNX_STEPWISE, REFNX_TENSOR_CORE } refnx_arithmetic;

enum { REFNX_MAX_BLOCK_PRODUCTS = 64, REFNX_MAX_BLOCK_FRACTION_BITS = 25 };

/* A block's operands have a precision of at most 11 bits. */
typedef struct {
    int products, fraction_bits, result_bits, lowest_alignment;
    int lowest_a, lowest_b; /* the exponents of the operands' subnormals */
    refnx_format accumulator;
    int bias_first;
} refnx_tensor_core;

typedef enum {
    /* f32 or binary64 to one another or to and from integers, and f32 to and from f16 or bf16. */
    REFNX_MAP_CONVERT,
    /* On the bits of any format. The first operand of a selection is a uint8 condition. */
    REFNX_MAP_SELECT,
    REFNX_MAP_BITWISE_AND,
    REFNX_MAP_BITWISE_OR,
    REFNX_MAP_BITWISE_XOR,
    /* On f32 or binary64. A comparison gives uint8. */
    REFNX_MAP_ADD,
    REFNX_MAP_SUB,
    REFNX_MAP_MUL,
    REFNX_MAP_DIV,
    REFNX_MAP_SQRT,
    REFNX_MAP_FMOD,
    REFNX_MAP_FLOOR,
    REFNX_MAP_CEIL,
    REFNX_MAP_ROUND,
    REFNX_MAP_PRELU,
    REFNX_MAP_MINIMUM,
    REFNX_MAP_MAXIMUM,
    REFNX_MAP_EQUAL,
    REFNX_MAP_LESS,
    REFNX_MAP_LESS_EQUAL,
    /* From here on, f32 only. */
    REFNX_MAP_FMA,
    /* The elementary functions. */
    REFNX_MAP_POW,
    REFNX_MAP_EXP,
    REFNX_MAP_EXPM1,
    REFNX_MAP_LOG,
    REFNX_MAP_LOG1P,
    REFNX_MAP_SOFTPLUS,
    REFNX_MAP_SIN,
    REFNX_MAP_COS,
    REFNX_MAP_TAN,
    REFNX_MAP_ASIN,
    REFNX_MAP_ACOS,
    REFNX_MAP_ATAN,
    REFNX_MAP_SINH,
    REFNX_MAP_COSH,
    REFNX_MAP_TANH,
    REFNX_MAP_ASINH,
    REFNX_MAP_ACOSH,
    REFNX_MAP_ATANH,
    REFNX_MAP_ERF,
    REFNX_MAP_SIGMOID,
    REFNX_MAP_SILU,
    REFNX_MAP_GELU,
    REFNX_MAP_GELU_TANH
} refnx_map;

typedef enum { REFNX_REDUCE_SUM, REFNX_REDUCE_DOT, REFNX_REDUCE_MAX } refnx_reduction;

/* The kernels that give the same bits as the `softfloat` package. Each takes views of its operands
 * and then of its result, which is contiguous unless it is a copy's. */
typedef enum {
    /* The refnx_map in `variant`, on up to three operands of the result's shape. An elementary
     * function writes REFNX_UNDECIDED where binary64 cannot settle the rounding. */
    REFNX_KERNEL_MAP,
    REFNX_KERNEL_COPY,
    /* The refnx_reduction in `variant`, over the last `depth_axes` axes of one f32 operand or two.
     * If those have over REFNX_SHORT_ROW elements, they are contiguous. */
    REFNX_KERNEL_REDUCE,
    /* a [*batch, M, K] times b [*batch, K, N] plus bias [*batch, M, N]. In b, K is spread over
     * `depth_axes` axes and N over the rest. Operands are values of `target` held in f32, and so
     * are the results, though one that overflows f16 may still be finite. Only REFNX_TENSOR_CORE
     * reads `core`, and it leaves its results in f32. */
    REFNX_KERNEL_MATMUL,
    /* The same of a [M, K], bias [M, N], codes uint8 [N, bytes], blocks int32 [K], and scales and
     * zeros f32 [N, blocks]. Codes and blocks are contiguous. A code has `variant` bits, the lowest
     * of a byte first. A weight is (code - zero) * scale in its term's block, rounded to `target`.
     */
    REFNX_KERNEL_BLOCK_MATMUL,
    /* (a - a_zeros) (b - b_zeros) modulo 2^32, of a [items, M, K] and a_zeros [items, M] in the
     * format `source`, and b [items, K, N] and b_zeros [items, N] in the format `target`. Each is
     * int8 or uint8, and the rows of a and b are contiguous. */
    REFNX_KERNEL_INTEGER_MATMUL
} refnx_kernel;

enum { REFNX_MAX_VIEWS = 7, REFNX_SHORT_ROW = 32, REFNX_HARD_CASES = 8 };

typedef struct {
    refnx_kernel kernel;
    int variant, operands, depth_axes;
    refnx_format source, target;
    refnx_arithmetic arithmetic;
    refnx_tensor_core core;
} refnx_call;

/* In a program, a view's `data` is an offset from one of the bases that a run is given. With
 * `row_bytes`, each thread has a copy that holds only the rows at hand. */
typedef struct {
    ptrdiff_t base, row_bytes;
} refnx_place;

/* Calls that run together. If it has `rows`, they are maps, copies and reductions whose results
 * split into that many equal parts, and each part reads only the same part of earlier results. */
typedef struct {
    ptrdiff_t first_call, calls, first_view, threads;
    ptrdiff_t rows, rows_at_once, thread_bytes;
} refnx_group;

/* The patterns of an elementary function's arguments and result. */
typedef struct {
    uint32_t function, x, y, result;
} refnx_hard_case;

/* Each call takes the next views and places. Those of maps and copies have their axes merged. */
typedef struct {
    const refnx_call *calls;
    const refnx_group *groups;
    const refnx_view *views;
    const refnx_place *places;
    const uintptr_t *bases;
    /* What binary64 cannot settle is looked up in `settled`. If it is not there, it is noted in
     * `unsettled`, which has REFNX_HARD_CASES zeroed places for each thread. */
    const refnx_hard_case *settled;
    ptrdiff_t settled_count;
    refnx_hard_case *unsettled;
} refnx_program;

/* Both return -1 if memory ran out. */
typedef struct {
    /* Returns how many results are undecided. */
    ptrdiff_t (*call)(const refnx_call *call, const refnx_view *views, int threads);
    /* Groups `first` to end - 1. Returns `end`, or the first group with an unsettled case. */
    ptrdiff_t (*run)(const refnx_program *program, ptrdiff_t first, ptrdiff_t end);
} refnx_reference_kernels;

/* A contiguous f32 array [batch, height, width, channels]. */
typedef struct {
    const float *data;
    ptrdiff_t batch, height, width, channels;
} refnx_image;

/* Each is [rows, columns]. `outputs` sets how much padding there is at the end. */
typedef struct {
    ptrdiff_t kernel[2], strides[2], dilations[2], before[2], outputs[2];
} refnx_window;

/* (x - centre) * scale + offset unless scale is NULL, then SiLU if asked for. Padding stays zero.
 * Folded into the offset, a centre far larger than the spread of x would cancel its digits. */
typedef struct {
    const float *centre, *scale, *offset; /* for each channel */
    ptrdiff_t sample_stride;              /* in floats, or 0 if all samples share them */
    int silu;
} refnx_input_step;

typedef enum {
    REFNX_ACTIVATION_NONE,
    REFNX_ACTIVATION_CLIP,
    REFNX_ACTIVATION_PRELU,
    REFNX_ACTIVATION_SILU,
    REFNX_ACTIVATION_GELU,
    REFNX_ACTIVATION_GELU_TANH
} refnx_activation;

/* activation(y + bias + residual). Either addend may be NULL. */
typedef struct {
    const float *bias, *residual; /* for each channel, and for each element */
    refnx_activation activation;
    const float *slope; /* of PReLU, for each channel */
    float low, high;    /* of a clip */
} refnx_output_step;

/* A matrix product is a 1x1 convolution over an image of one row. */
typedef struct {
    refnx_image x;
    refnx_window window;
    ptrdiff_t filters, groups;
    /* m of F(m, 3): 2, 4 or 6, for one group of 3x3 filters with stride 1. 0 is direct. */
    int winograd;
    refnx_input_step input;
    refnx_output_step output;
    const float *weights; /* from `pack` */
    void *scratch;        /* `scratch_bytes` of it, best aligned to 64 */
    float *y;
} refnx_conv;

typedef struct {
    const float *gamma, *beta;
    float eps;
} refnx_norm;

/* softmax(q k scale + mask) v. Each view has four axes: q is [batch, heads, queries, size], k
 * [batch, heads, size, keys], v [batch, heads, keys, value size], and the mask, unless its data is
 * NULL, [batch, heads, queries, keys]. The last axes of q and the mask are contiguous. */
typedef struct {
    refnx_view q, k, v, mask;
    float scale;
    int zero_if_masked; /* whether a row whose keys are all masked gives zeros, and not NaN */
    float *y;           /* [batch, queries, heads, value size] */
} refnx_attention;

/* The f32 kernels that trade the last bits for speed. Their results do not depend on the number of
 * threads. No size is zero, and no output overlaps an input, but that of a Winograd convolution may
 * be its residual. Those that return an int give 0, or -1 if memory ran out. */
typedef struct {
    size_t (*weight_bytes)(const refnx_conv *conv);
    /* From [filters, channels / groups, rows, columns], times each filter's scale unless NULL. */
    void (*pack)(const refnx_conv *conv, const refnx_view *weight, const double *scale, float *out,
                 int threads);
    size_t (*scratch_bytes)(const refnx_conv *conv, int threads);
    void (*conv)(const refnx_conv *conv, int threads);

    /* a [*batch, M, K], whose last axis is contiguous, times b [*batch, K, N]. */
    int (*matmul)(const refnx_view *a, const refnx_view *b, float *y, int threads);
    int (*attention)(const refnx_attention *attention, int threads);

    /* The input step, then the output step. */
    void (*pointwise)(const refnx_image *x, const refnx_input_step *input,
                      const refnx_output_step *output, float *y, int threads);
    /* GroupNorm as an input step: its centre, scale and offset, each [batch, channels]. */
    int (*group_statistics)(const refnx_image *x, const refnx_norm *norm, ptrdiff_t groups,
                            float *centre, float *scale, float *offset, int threads);
    void (*layer_norm)(const float *x, ptrdiff_t rows, ptrdiff_t length, const refnx_norm *norm,
                       float *y, int threads);
    void (*softmax)(const float *x, ptrdiff_t rows, ptrdiff_t length, float *y, int threads);
    /* The maximum, or with a divisor for each output position, the average. */
    void (*pool)(const refnx_image *x, const refnx_window *window, const float *divisors, float *y,
                 int threads);
    /* The view's elements in row-major order. */
    void (*copy)(const refnx_view *from, float *to, int threads);

    /* Does only multiply-adds, on each thread, and returns how many. This measures the peak rate.
     */
    double (*multiply_adds)(ptrdiff_t rounds, int threads);
} refnx_tuned_kernels;

typedef struct {
    const char *name;
    /* Whether the compiler fused a * b + c unasked, which would change the reference's bits. */
    int (*contracts)(void);
    refnx_reference_kernels reference;
    refnx_tuned_kernels tuned;
} refnx_isa;

/* The instruction sets that this machine runs, the fastest first, then NULL. */
const refnx_isa *refnx_isa_at(int index);

/* OMP_NUM_THREADS, else the number of cores. 0 in a build without threads. */
int refnx_default_threads(void);

#endif
