/* What all kernels share: compiler glue, bit casts, threads and memory. */
#ifndef REFNX_RUNTIME_H
#define REFNX_RUNTIME_H

/* No a * b + c may be fused unless the source asks. With /fp:precise, MSVC before 2022 and clang-cl
 * both would. GCC has no such pragma, and gets a flag. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "refnx.h"

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "the kernels need IEEE 754 arithmetic: build without fast-math and without x87"
#endif

#ifdef _MSC_VER
#define INLINE static __forceinline
#define EXPORT __declspec(dllexport)
#define ALIGNED __declspec(align(64))
#define UNROLLED
#define BY_FOURS
#define prefetch(address) ((void)(address))
#else
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
/* With no constants folded, forced inlining makes a library of 13 MB, slowly. */
#define INLINE static inline
#endif
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define ALIGNED __attribute__((aligned(64)))
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#define BY_FOURS _Pragma("GCC unroll 4")
#define prefetch(address) __builtin_prefetch(address, 0, 2)
#endif

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { LINE_BYTES = 64, LINE_FLOATS = 16 };

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
INLINE ptrdiff_t divide_up(ptrdiff_t a, ptrdiff_t b) { return (a + b - 1) / b; }
INLINE ptrdiff_t round_up(ptrdiff_t a, ptrdiff_t b) { return divide_up(a, b) * b; }

INLINE uint32_t float_bits(float x) {
    uint32_t u;
    memcpy(&u, &x, sizeof u);
    return u;
}
INLINE float bits_float(uint32_t u) {
    float x;
    memcpy(&x, &u, sizeof x);
    return x;
}
INLINE uint64_t double_bits(double x) {
    uint64_t u;
    memcpy(&u, &x, sizeof u);
    return u;
}
INLINE double bits_double(uint64_t u) {
    double x;
    memcpy(&x, &u, sizeof x);
    return x;
}

/* `worker` is below the thread count, and no two tasks run on one worker at once. */
typedef void task_function(void *context, ptrdiff_t index, int worker);

/* Run tasks 0 to count - 1 in any order, each in the default floating-point environment. All
 * floating-point work belongs inside a task. */
void parallel_for(int threads, ptrdiff_t count, task_function *task, void *context);

/* Whether the CPU has AVX-512 VNNI, or Arm's dot products of bytes. */
bool has_byte_dots(void);

/* Memory aligned to a cache line, or NULL. */
void *allocate_lines(size_t bytes);
void free_lines(void *memory);

#endif
