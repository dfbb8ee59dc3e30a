/* The bit-identical kernels, as their sources see one another. refnx.h describes them. */
#ifndef REFNX_REFERENCE_H
#define REFNX_REFERENCE_H

#include "simd/simd.h"

#define reference_call PER_ISA(reference_call)
#define reference_run PER_ISA(reference_run)
#define map_range PER_ISA(map_range)
#define copy_range PER_ISA(copy_range)
#define reduce_range PER_ISA(reduce_range)
#define float_product PER_ISA(float_product)
#define integer_product PER_ISA(integer_product)
#define byte_dot_product PER_ISA(byte_dot_product)
#define elementary PER_ISA(elementary)
#define exact_dot PER_ISA(exact_dot)

ptrdiff_t reference_call(const refnx_call *call, const refnx_view *views, int threads);
ptrdiff_t reference_run(const refnx_program *program, ptrdiff_t first, ptrdiff_t end);

/* These compute results `first` to end - 1, of at least one, on the calling thread. The views of
 * the first two have their axes merged. A map returns how many results are undecided. */
ptrdiff_t map_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end,
                    const refnx_program *program, int worker);
void copy_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end);
void reduce_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end);

/* These return 0, or -1 if memory ran out. The last needs `has_byte_dots`. */
int float_product(const refnx_call *call, const refnx_view *views, int threads);
int integer_product(const refnx_call *call, const refnx_view *views, int threads);
int byte_dot_product(const refnx_call *call, const refnx_view *views, int threads);

INLINE int bytes_of(refnx_format format) {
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

enum { CHUNK = 1024 };

/* An elementary function on at most CHUNK contiguous values. Only pow reads `y`. Returns how many
 * results it left undecided. */
int elementary(refnx_map function, const float *x, const float *y, float *out, int count);

/* bias + the sum of a * b, or of a alone if b is NULL, rounded once to `format`. */
float exact_dot(const float *a, const float *b, ptrdiff_t length, float bias, refnx_format format);

#endif
