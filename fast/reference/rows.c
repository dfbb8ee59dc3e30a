/* Sums, dot products and maxima of rows. */
#include "accumulator.h"
#include "reference.h"
#include "rounding.h"
#include "view.h"

/* The true sum is `sum` plus the rounding errors so far.
 * `errors` is their rounded sum, and `sizes` that of their magnitudes. */
typedef struct {
    vd sum, errors, sizes;
} compensated;

INLINE void add_term(compensated *total, vd term) {
    const vd sum = vd_add(total->sum, term), error = addition_error(total->sum, term, sum);
    total->sum = sum;
    total->errors = vd_add(total->errors, error);
    total->sizes = vd_add(total->sizes, vd_abs(error));
}

INLINE compensated add_row(const float *a, const float *b, ptrdiff_t length) {
    compensated total = {vd_splat(0), vd_splat(0), vd_splat(0)};
    ptrdiff_t i = 0;
    for (; i + VD <= length; i += VD) {
        add_term(&total, b ? vd_mul(vd_widen(a + i), vd_widen(b + i)) : vd_widen(a + i));
    }
    if (i < length) {
        const vd last = vd_widen_n(a + i, (int)(length - i));
        add_term(&total, b ? vd_mul(last, vd_widen_n(b + i, (int)(length - i))) : last);
    }
    return total;
}

/* Whether a plain sum in binary64 settles the rounding, as it nearly always does. */
INLINE bool quick_dot(const float *a, const float *b, ptrdiff_t length, float bias,
                      refnx_format format, float *out) {
    enum { CHAINS = 4 };
    vd sums[CHAINS], sizes[CHAINS];
    ptrdiff_t i = 0;
    UNROLLED for (int c = 0; c < CHAINS; c++) sums[c] = sizes[c] = vd_splat(0);
    for (; i + CHAINS * VD <= length; i += CHAINS * VD) {
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            const vd x = vd_widen(a + i + c * VD),
                     term = b ? vd_mul(x, vd_widen(b + i + c * VD)) : x;
            sums[c] = vd_add(sums[c], term);
            sizes[c] = vd_madd(vd_abs(term), vd_splat(1), sizes[c]);
        }
    }
    for (; i < length; i += VD) {
        const int n = (int)(length - i);
        const vd x = widen_up_to(a + i, n), term = b ? vd_mul(x, widen_up_to(b + i, n)) : x;
        sums[0] = vd_add(sums[0], term);
        sizes[0] = vd_add(sizes[0], vd_abs(term));
    }
    const double sum = vd_total(vd_add(vd_add(sums[0], sums[1]), vd_add(sums[2], sums[3]))) + bias;
    const double size = vd_total(vd_add(vd_add(sizes[0], sizes[1]), vd_add(sizes[2], sizes[3])));
    /* The additions of a chain, of the last terms, of the chains and lanes, and of the ends. */
    const double additions = (double)(length / (CHAINS * VD) + 2 * CHAINS + VD + 2);
    const vd margin = vd_splat(additions * 0x1.004p-53 * (size + fabsf(bias)));
    return isfinite(sum) && !store_if_alike(vd_splat(sum), margin, format, out, 1);
}

static float careful_dot(const float *a, const float *b, ptrdiff_t length, float bias,
                         refnx_format format) {
    const compensated lanes = b ? add_row(a, b, length) : add_row(a, NULL, length);
    compensated total = {vd_splat(bias), vd_splat(vd_total(lanes.errors)),
                         vd_splat(vd_total(lanes.sizes))};
    double sum[VD], errors[VD], sizes[VD];
    vd_store(sum, lanes.sum);
    for (int lane = 0; lane < VD; lane++) add_term(&total, vd_splat(sum[lane]));
    vd_store(sum, total.sum);
    vd_store(errors, total.errors);
    vd_store(sizes, total.sizes);
    /* Finite products cannot overflow binary64, so an infinity or NaN is the true result. */
    if (sizes[0] == 0 || !isfinite(sum[0])) return round_one(sum[0], format);
    /* Twice what the sum of the errors, the next addition and the two after it can lose. */
    const double best = sum[0] + errors[0];
    const double margin = ((double)(length + 2 * VD) * sizes[0] + 2 * fabs(best)) * 0x1p-52;
    const float low = round_one(best - margin, format);
    if (float_bits(low) == float_bits(round_one(best + margin, format))) return low;
    return round_one(accumulate_exactly(a, b, length, bias), format);
}

float exact_dot(const float *a, const float *b, ptrdiff_t length, float bias, refnx_format format) {
    float out[VD];
    const bool decided = b ? quick_dot(a, b, length, bias, format, out)
                           : quick_dot(a, NULL, length, bias, format, out);
    return decided ? out[0] : careful_dot(a, b, length, bias, format);
}

static float stepwise_dot(const float *a, const float *b, ptrdiff_t length) {
    float sum = 0;
    for (ptrdiff_t i = 0; i < length; i++) sum += b ? a[i] * b[i] : a[i];
    return canonical(sum);
}

/* Maps patterns to integers in the order of their values, with -0 below +0, and back again. */
INLINE uint32_t flip_negative(uint32_t bits) { return bits ^ (0u - (bits >> 31)) >> 1; }

static float row_maximum(const float *row, ptrdiff_t length) {
    int32_t top = (int32_t)flip_negative(float_bits(-INFINITY));
    for (ptrdiff_t i = 0; i < length; i++) {
        const int32_t key = (int32_t)flip_negative(float_bits(canonical(row[i])));
        top = key > top ? key : top;
    }
    return bits_float(flip_negative((uint32_t)top));
}

typedef struct {
    cursor at;
    refnx_view starts;
    /* The offsets are those of a short row's terms. */
    ptrdiff_t length, offsets[REFNX_SHORT_ROW];
} row_walk;

/* Of the row that lies `ahead` rows on in each walk's run. */
static float reduce_row(const refnx_call *call, const row_walk *walks, ptrdiff_t ahead) {
    const ptrdiff_t length = walks->length;
    float buffers[2][REFNX_SHORT_ROW];
    const float *x[2] = {NULL, NULL};
    for (int i = 0; i < call->operands; i++) {
        const char *start = cursor_data(&walks[i].at) + ahead * last_stride(&walks[i].starts);
        x[i] = length > REFNX_SHORT_ROW ? (const float *)start : buffers[i];
        for (ptrdiff_t k = 0; length <= REFNX_SHORT_ROW && k < length; k++)
            buffers[i][k] = *(const float *)(start + walks[i].offsets[k]);
    }
    if (call->variant == REFNX_REDUCE_MAX) return row_maximum(x[0], length);
    if (call->arithmetic == REFNX_STEPWISE) return stepwise_dot(x[0], x[1], length);
    return exact_dot(x[0], x[1], length, 0, REFNX_FLOAT32);
}

/* The sums of n short rows side by side, for an n of at most VF. Returns the lanes whose terms lie
 * over 2^24 apart. In the others, every partial sum fits binary64. */
INLINE unsigned sum_short_rows(const row_walk *walk, ptrdiff_t stride, int n, float *out) {
    _Static_assert(REFNX_SHORT_ROW <= 1 << (53 - 24 - 24), "the carries must fit too");
    enum { HALVES = VF / VD };
    const vf zero = vf_splat(0);
    vf most = zero, least = vf_splat(FLT_MAX);
    vd sums[HALVES];
    ALIGNED float buffer[VF] = {0};
    UNROLLED for (int h = 0; h < HALVES; h++) sums[h] = vd_splat(0);
    for (ptrdiff_t k = 0; k < walk->length; k++) {
        const char *start = cursor_data(&walk->at) + walk->offsets[k];
        const float *x = stride == sizeof(float) && n == VF ? (const float *)start : buffer;
        for (int j = 0; x == buffer && j < n; j++) buffer[j] = *(const float *)(start + j * stride);
        const vf size = vf_abs(vf_load(x));
        most = vf_at_least(most, size);
        least = vf_at_most(least, vf_if_less(zero, size, size, least));
        UNROLLED for (int h = 0; h < HALVES; h++) sums[h] = vd_add(sums[h], vd_widen(x + h * VD));
    }
    vf_store(buffer, vf_if_less(vf_mul(most, vf_splat(0x1p-24f)), least, zero, vf_splat(NAN)));
    unsigned doubtful = 0;
    UNROLLED for (int h = 0; h < HALVES; h++) {
        if (h * VD >= n) break;
        const vd margin = vd_widen(buffer + h * VD);
        doubtful |= store_if_alike(sums[h], margin, REFNX_FLOAT32, out + h * VD, n - h * VD)
                    << h * VD;
    }
    return doubtful;
}

void reduce_range(const refnx_call *call, const refnx_view *views, ptrdiff_t first, ptrdiff_t end) {
    float *out = (float *)view_data(views + call->operands, first * sizeof(float));
    row_walk walks[2];
    for (int i = 0; i < 2; i++) {
        const refnx_view *view = views + smaller(i, call->operands - 1);
        const refnx_view terms = view_axes(view, view->rank - call->depth_axes, view->rank);
        walks[i].starts = view_axes(view, 0, view->rank - call->depth_axes);
        walks[i].length = view_size(&terms);
        if (walks[i].length <= REFNX_SHORT_ROW)
            list_offsets(&terms, walks[i].length, walks[i].offsets);
        cursor_start(&walks[i].at, &walks[i].starts, first);
    }
    const ptrdiff_t stride = last_stride(&walks->starts);
    const bool side_by_side = call->variant == REFNX_REDUCE_SUM &&
                              call->arithmetic == REFNX_EXACT && walks->length <= REFNX_SHORT_ROW;
    for (ptrdiff_t rows; first < end; first += rows, out += rows) {
        rows = side_by_side ? smaller(smaller(cursor_run(&walks->at), end - first), VF) : 1;
        unsigned left = 1;
        if (side_by_side && rows < VF) left = sum_short_rows(walks, stride, (int)rows, out);
        else if (side_by_side && stride == sizeof(float))
            left = sum_short_rows(walks, sizeof(float), VF, out);
        else if (side_by_side && stride == 2 * sizeof(float))
            left = sum_short_rows(walks, 2 * sizeof(float), VF, out);
        else if (side_by_side) left = sum_short_rows(walks, stride, VF, out);
        for (int lane = 0; left; lane++, left >>= 1) {
            if (left & 1) out[lane] = reduce_row(call, walks, lane);
        }
        for (int i = 0; i < call->operands; i++) cursor_advance(&walks[i].at, rows);
    }
}
