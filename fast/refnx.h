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

typedef enum { REFNX_FLOAT32, REFNX_FLOAT16, REFNX_BFLOAT16 } refnx_format;

typedef enum { REFNX_EXACT, REFNX_STEPWISE } refnx_arithmetic;

/* Elements are f32, except on the narrow side of a conversion. */
typedef enum {
    REFNX_MAP_ADD,
    REFNX_MAP_SUB,
    REFNX_MAP_MUL,
    REFNX_MAP_DIV,
    REFNX_MAP_SQRT,
    REFNX_MAP_FMA,
    REFNX_MAP_PRELU,
    REFNX_MAP_MINIMUM,
    REFNX_MAP_MAXIMUM,
    REFNX_MAP_FROM_FLOAT16,
    REFNX_MAP_FROM_BFLOAT16,
    REFNX_MAP_TO_FLOAT16,
    REFNX_MAP_TO_BFLOAT16,
    REFNX_MAP_EXP,
    REFNX_MAP_LOG,
    REFNX_MAP_TANH,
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
    ptrdiff_t (*map)(refnx_map primitive, const refnx_view *operands, int count, void *out,
                     int threads);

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
