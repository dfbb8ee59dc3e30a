/* The bit-identical kernels, as their sources see one another. refnx.h describes the first five.
 */
#ifndef REFNX_REFERENCE_H
#define REFNX_REFERENCE_H

#include "simd/simd.h"

#define reference_map PER_ISA(reference_map)
#define reference_reduce PER_ISA(reference_reduce)
#define reference_matmul PER_ISA(reference_matmul)
#define reference_block_matmul PER_ISA(reference_block_matmul)
#define reference_integer_matmul PER_ISA(reference_integer_matmul)
#define elementary PER_ISA(elementary)
#define exact_dot PER_ISA(exact_dot)

ptrdiff_t reference_map(refnx_map primitive, refnx_format source, const refnx_view *operands,
                        int count, refnx_format target, void *out, int threads);
void reference_reduce(refnx_reduction reduction, refnx_arithmetic arithmetic, const float *a,
                      const float *b, ptrdiff_t rows, ptrdiff_t length, float *out, int threads);
int reference_matmul(refnx_arithmetic arithmetic, const refnx_tensor_core *core,
                     refnx_format format, const refnx_view *a, const refnx_view *b,
                     const refnx_view *bias, int depth_axes, float *out, int threads);
int reference_block_matmul(refnx_arithmetic arithmetic, const refnx_tensor_core *core,
                           refnx_format format, const refnx_view *a,
                           const refnx_block_weights *weights, const refnx_view *bias, float *out,
                           int threads);
void reference_integer_matmul(const int16_t *a, const uint8_t *b, refnx_format format,
                              const int16_t *zeros, ptrdiff_t items, ptrdiff_t rows,
                              ptrdiff_t depth, ptrdiff_t columns, int32_t *out, int threads);

enum { CHUNK = 1024 };

/* An elementary function on at most CHUNK contiguous values. Only pow reads `y`. Returns how many
 * results it left undecided. */
int elementary(refnx_map function, const float *x, const float *y, float *out, int count);

/* bias + the sum of a * b, or of a alone if b is NULL, rounded once to `format`. */
float exact_dot(const float *a, const float *b, ptrdiff_t length, float bias, refnx_format format);

#endif
