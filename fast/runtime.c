#include "runtime.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>

typedef unsigned float_modes;

static void set_default_modes(float_modes *saved) {
    *saved = _mm_getcsr();
    _mm_setcsr(0x1F80); /* to nearest, subnormals kept, no traps */
}

static void restore_modes(const float_modes *saved) { _mm_setcsr(*saved); }
#else
#include <fenv.h>

typedef fenv_t float_modes;

static void set_default_modes(float_modes *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static void restore_modes(const float_modes *saved) { fesetenv(saved); }
#endif

#ifdef _OPENMP
/* OpenMP's threads do not survive a fork, and a child that waited for them would hang. */
static bool forked;

#ifndef _WIN32
#include <pthread.h>

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, note_fork);
}
#endif
#endif

EXPORT int refnx_default_threads(void) {
#ifdef _OPENMP
    return omp_get_max_threads();
#else
    return 0;
#endif
}

void parallel_for(int threads, ptrdiff_t count, task_function *task, void *context) {
#ifdef _OPENMP
    if (threads > 1 && count > 1 && !forked) {
#pragma omp parallel num_threads(threads)
        {
            const int worker = omp_get_thread_num();
            float_modes modes;
            ptrdiff_t index;
            set_default_modes(&modes);
#pragma omp for schedule(dynamic) nowait
            for (index = 0; index < count; index++) task(context, index, worker);
            restore_modes(&modes);
        }
        return;
    }
#endif
    (void)threads;
    float_modes modes;
    set_default_modes(&modes);
    for (ptrdiff_t index = 0; index < count; index++) task(context, index, 0);
    restore_modes(&modes);
}

/* MSVC has no aligned_alloc. The distance back to malloc's block sits just before the memory. */
void *allocate_lines(size_t bytes) {
    unsigned char *block = malloc(bytes + LINE_BYTES);
    if (!block) return NULL;
    unsigned char *memory = block + LINE_BYTES - (uintptr_t)block % LINE_BYTES;
    memory[-1] = (unsigned char)(memory - block);
    return memory;
}

void free_lines(void *memory) {
    unsigned char *bytes = memory;
    if (bytes) free(bytes - bytes[-1]);
}
