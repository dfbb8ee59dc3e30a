/* A fixed-point integer long enough for any sum of products of finite f32 values. */
#ifndef REFNX_ACCUMULATOR_H
#define REFNX_ACCUMULATOR_H

#include "runtime.h"

/* The sum of a * b (of a alone if b is NULL) and bias, all finite. It is cut to 53 bits,
 * with the last one set if anything was lost, so rounding it again gives the right result. */
double accumulate_exactly(const float *a, const float *b, ptrdiff_t length, float bias);

#endif
