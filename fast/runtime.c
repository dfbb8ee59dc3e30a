#include "runtime.h"

#if defined(REFNX_DISPATCH)
#include <dispatch/dispatch.h>
#include <stdatomic.h>
#include <unistd.h>
#elif defined(_OPENMP)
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

#if defined(REFNX_DISPATCH) || defined(_OPENMP)
/* A pool's threads do not survive a fork, and a child that waited for them would hang. */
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
#if defined(REFNX_DISPATCH)
    const char *wanted = getenv("OMP_NUM_THREADS");
    return wanted && atoi(wanted) > 0 ? atoi(wanted) : (int)sysconf(_SC_NPROCESSORS_ONLN);
#elif defined(_OPENMP)
    return omp_get_max_threads();
#else
    return 0;
#endif
}

#ifdef REFNX_DISPATCH
typedef struct {
    task_function *task;
    void *context;
    ptrdiff_t count;
    atomic_ptrdiff_t next;
} task_queue;

static void work_through(void *shared, size_t worker) {
    task_queue *queue = shared;
    float_modes modes;
    set_default_modes(&modes);
    for (ptrdiff_t index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        queue->task(queue->context, index, (int)worker);
    }
    restore_modes(&modes);
}
#endif

void parallel_for(int threads, ptrdiff_t count, task_function *task, void *context) {
#if defined(REFNX_DISPATCH)
    if (threads > 1 && count > 1 && !forked) {
        task_queue queue = {task, context, count, 0};
        dispatch_apply_f((size_t)threads, DISPATCH_APPLY_AUTO, &queue, work_through);
        return;
    }
#elif defined(_OPENMP)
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
