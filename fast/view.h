/* Walking strided views in row-major order. */
#ifndef REFNX_VIEW_H
#define REFNX_VIEW_H

#include "runtime.h"

/* Axes first to last - 1 of a view, merged where that keeps the order. At least one remains. */
static inline refnx_view view_axes(const refnx_view *view, int first, int last) {
    refnx_view merged = {view->data, 0, {1}, {0}};
    for (int axis = first; axis < last; axis++) {
        const ptrdiff_t size = view->shape[axis], stride = view->strides[axis];
        if (size == 1) continue;
        if (merged.rank && merged.strides[merged.rank - 1] == size * stride) {
            merged.shape[merged.rank - 1] *= size;
        } else {
            merged.shape[merged.rank++] = size;
        }
        merged.strides[merged.rank - 1] = stride;
    }
    if (!merged.rank) merged.rank = 1;
    return merged;
}

static inline ptrdiff_t view_size(const refnx_view *view) {
    ptrdiff_t size = 1;
    for (int axis = 0; axis < view->rank; axis++) size *= view->shape[axis];
    return size;
}

INLINE ptrdiff_t last_stride(const refnx_view *view) { return view->strides[view->rank - 1]; }

/* The sum is one of integers, since a view of some rows starts where their predecessors would. */
INLINE const char *view_data(const refnx_view *view, ptrdiff_t offset) {
    return (const char *)((uintptr_t)view->data + (uintptr_t)offset);
}

/* A position in a view that is not empty. */
typedef struct {
    const refnx_view *view;
    ptrdiff_t offset; /* in bytes */
    ptrdiff_t index[REFNX_MAX_RANK];
} cursor;

INLINE void cursor_start(cursor *at, const refnx_view *view, ptrdiff_t position) {
    at->view = view;
    at->offset = 0;
    for (int axis = view->rank - 1; axis > 0; axis--) {
        at->index[axis] = position % view->shape[axis];
        at->offset += at->index[axis] * view->strides[axis];
        position /= view->shape[axis];
    }
    at->index[0] = position;
    at->offset += position * view->strides[0];
}

INLINE ptrdiff_t view_offset(const refnx_view *view, ptrdiff_t position) {
    cursor at;
    cursor_start(&at, view, position);
    return at.offset;
}

INLINE const char *cursor_data(const cursor *at) { return view_data(at->view, at->offset); }

/* How many elements are left along the last axis. */
INLINE ptrdiff_t cursor_run(const cursor *at) {
    return at->view->shape[at->view->rank - 1] - at->index[at->view->rank - 1];
}

/* Move on by at most cursor_run elements. */
INLINE void cursor_advance(cursor *at, ptrdiff_t count) {
    const refnx_view *view = at->view;
    for (int axis = view->rank - 1; axis >= 0; axis--, count = 1) {
        at->index[axis] += count;
        at->offset += count * view->strides[axis];
        if (at->index[axis] < view->shape[axis]) return;
        at->index[axis] = 0;
        at->offset -= view->shape[axis] * view->strides[axis];
    }
}

/* The offsets of the view's first `count` elements. */
static inline void list_offsets(const refnx_view *view, ptrdiff_t count, ptrdiff_t *offsets) {
    cursor at;
    if (count) cursor_start(&at, view, 0);
    for (ptrdiff_t i = 0; i < count; i++) {
        offsets[i] = at.offset;
        cursor_advance(&at, 1);
    }
}

/* Copy `count` elements of `size` bytes that lie `stride` bytes apart. */
INLINE void copy_run(char *restrict to, const char *restrict from, ptrdiff_t stride,
                     ptrdiff_t count, ptrdiff_t size) {
    if (stride == size) {
        memcpy(to, from, count * size);
    } else if (stride == 0) {
        for (ptrdiff_t i = 0; i < count; i++) memcpy(to + i * size, from, size);
    } else if (stride == 2 * size) {
        for (ptrdiff_t i = 0; i < count; i++) memcpy(to + i * size, from + 2 * i * size, size);
    } else {
        for (ptrdiff_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride, size);
    }
}

/* `count` elements from a position on: where they lie if that is contiguous, else in `buffer`. */
INLINE const void *view_fetch(const refnx_view *view, ptrdiff_t position, ptrdiff_t count,
                              ptrdiff_t size, void *buffer) {
    const char *data = view->data;
    const ptrdiff_t stride = view->strides[view->rank - 1];
    cursor at;
    cursor_start(&at, view, position);
    if (stride == size && cursor_run(&at) >= count) return data + at.offset;
    for (ptrdiff_t done = 0, run; done < count; done += run) {
        run = smaller(cursor_run(&at), count - done);
        copy_run((char *)buffer + done * size, data + at.offset, stride, run, size);
        cursor_advance(&at, run);
    }
    return buffer;
}

/* The same for floats along a single axis. */
INLINE const float *fetch_floats(const char *from, ptrdiff_t stride, ptrdiff_t count,
                                 float *buffer) {
    if (stride == sizeof(float)) return (const float *)from;
    copy_run((char *)buffer, from, stride, count, sizeof(float));
    return buffer;
}

#endif
