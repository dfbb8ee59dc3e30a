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

typedef enum { REFNX_EXACT, REFNX_STEPWISE } refnx_arithmetic;

typedef enum {
    /* f32 or binary64 to one another or to and from integers, and f32 to and from f16 or bf16. */
    REFNX_MAP_CONVERT,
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

/* The kernels that give the same bits as the `softfloat` package. Outputs are contiguous. */
typedef struct {
    /* An elementwise primitive on up to three views of one shape. An elementary function writes
     * REFNX_UNDECIDED where binary64 cannot settle the rounding, and returns how often it did. */
    ptrdiff_t (*map)(refnx_map primitive, refnx_format source, const refnx_view *operands,
                     int count, refnx_format target, void *out, int threads);

    /* One result for each contiguous row of `a`. Only a dot product reads `b`. */
    void (*reduce)(refnx_reduction reduction, refnx_arithmetic arithmetic, const float *a,
                   const float *b, ptrdiff_t rows, ptrdiff_t length, float *out, int threads);

    /* a [*batch, M, K] times b [*batch, K, N] plus bias [*batch, M, N]. In b, K is spread over
     * `depth_axes` axes and N over the rest. Operands are values of `format` held in f32, and so
     * are the results, though one that overflows f16 may still be finite. Returns 0, or -1 if
     * memory ran out. */
    int (*matmul)(refnx_arithmetic arithmetic, refnx_format format, const refnx_view *a,
                  const refnx_view *b, const refnx_view *bias, int depth_axes, float *out,
                  int threads);

    /* a [items, rows, depth] times b [items, depth, columns] less zeros [items, columns], modulo
     * 2^32. All are contiguous, with the rows of a padded by a zero if the depth is odd. Values of
     * a lie within 255 of zero. b has the format int8 or uint8, and `zeros` values of that format.
     */
    void (*integer_matmul)(const int16_t *a, const uint8_t *b, refnx_format format,
                           const int16_t *zeros, ptrdiff_t items, ptrdiff_t rows, ptrdiff_t depth,
                           ptrdiff_t columns, int32_t *out, int threads);
} refnx_reference_kernels;

typedef struct {
    const char *name;
    refnx_reference_kernels reference;
} refnx_isa;

/* The instruction sets that this machine runs, the fastest first, then NULL. */
const refnx_isa *refnx_isa_at(int index);

/* OpenMP's default number of threads, or 0 in a build without OpenMP. */
int refnx_default_threads(void);

#endif
