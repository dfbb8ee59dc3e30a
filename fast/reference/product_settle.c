/* The results of an `exact` product that its first bound leaves undecided.
 *
 * Mostly they are few, and each is one exact_dot. Short, sparse or cancelling operands leave many.
 * So a group of columns that is dense with them first gets two steps that work a vector at a
 * time: finding the sums that never rounded, and summing again with twice the precision.
 */
#include "product_settle.h"

/* The largest power of two that divides all of a row or column is its quantum. Its support has a
 * bit for each term that is not zero, in the fractions of values in [1, 2). */
typedef struct {
    const block *part;
    block_bounds *bounds;
    ptrdiff_t words;
    /* Of the dense groups. Supports are [row][word] and [group][word][GROUP]. */
    double row_quanta[MAX_BLOCK_ROWS], column_quanta[SUMS_STRIDE];
    double *row_supports, *column_supports;
    float *columns; /* of the current group, as [term][GROUP] */
} settling;

/* One vector of results, as the first pass left it. */
typedef struct {
    int row, left, count;
    vd products, bias, sum, norms, size;
    float *out;
} results;

INLINE results results_at(const settling *work, int row, int left, const float *bias) {
    const block *part = work->part;
    const block_bounds *bounds = work->bounds;
    results at = {.row = row, .left = left, .count = (int)smaller(part->columns - left, VD)};
    at.products = vd_load((const double *)part->sums + row * SUMS_STRIDE + left);
    at.bias = widen_up_to(bias, at.count);
    at.sum = vd_add(at.products, at.bias);
    at.norms = vd_mul(vd_splat(bounds->row_norms[row]), vd_load(bounds->column_norms + left));
    at.size = vd_add(at.norms, vd_abs(at.bias));
    at.out = part->out + row * part->whole->out_columns + left;
    return at;
}

INLINE vd quantum_of(const settling *work, const results *at) {
    return vd_mul(vd_splat(work->row_quanta[at->row]), vd_load(work->column_quanta + at->left));
}

static float settle_one(const block *part, int row, int column, float bias) {
    const product *whole = part->whole;
    const char *start = column_start(part, column);
    float *values = part->spare + whole->depth;
    for (ptrdiff_t k = 0; k < whole->depth; k++) {
        values[k] = *(const float *)(start + whole->depth_offsets[k]);
    }
    return exact_dot(whole_row(part, row), values, whole->depth, bias, whole->format);
}

/* The pattern of the lowest bit of a finite value, less 1, so that a zero wraps around to the top.
 */
INLINE uint32_t lowest_bit(float value) {
    const uint32_t size = float_bits(value) & 0x7FFFFFFF;
    const uint32_t rest = size & 0x7FFFFF ? size & (size - 1) : 0;
    return float_bits(bits_float(size) - bits_float(rest)) - 1;
}

/* Of `lanes` sequences, whose terms are interleaved. */
INLINE void profile(const float *values, ptrdiff_t depth, int lanes, double *quanta,
                    double *supports) {
    uint32_t least[GROUP];
    for (int j = 0; j < lanes; j++) least[j] = float_bits(0x1p127f) - 1;
    for (ptrdiff_t k = 0; k < depth; k++) {
        for (int j = 0; j < lanes; j++) {
            const uint32_t lowest = lowest_bit(values[k * lanes + j]);
            least[j] = lowest < least[j] ? lowest : least[j];
        }
    }
    for (int j = 0; j < lanes; j++) quanta[j] = bits_float(least[j] + 1);
    for (ptrdiff_t first = 0; first < depth; first += SUPPORT_BITS) {
        uint64_t bits[GROUP] = {0};
        for (ptrdiff_t k = 0; k < smaller(SUPPORT_BITS, depth - first); k++) {
            for (int j = 0; j < lanes; j++)
                bits[j] |= (uint64_t)(values[(first + k) * lanes + j] != 0) << k;
        }
        for (int j = 0; j < lanes; j++) *supports++ = bits_double(double_bits(1) | bits[j]);
    }
}

static void take_group(settling *work, int left) {
    const block *part = work->part;
    const product *whole = part->whole;
    const char *starts[GROUP];
    for (int j = 0; j < GROUP; j++)
        starts[j] = column_start(part, (int)smaller(left + j, part->columns - 1));
    for (ptrdiff_t k = 0; k < whole->depth; k++) {
        UNROLLED for (int j = 0; j < GROUP; j++) work->columns[k * GROUP + j] =
            *(const float *)(starts[j] + whole->depth_offsets[k]);
    }
}

/* Zero where no addition rounded, and else the first pass's margin. Those of the products did not
 * if all are zero, or if every partial sum is a multiple of the quantum and below 2^53 of them. */
INLINE vd margin_unless_exact(const settling *work, const results *at) {
    const vd zero = vd_splat(0), one = vd_splat(1);
    const double *of_row = work->row_supports + at->row * work->words;
    const double *of_columns = work->column_supports + at->left / GROUP * GROUP * work->words;
    vd overlap = one;
    for (ptrdiff_t word = 0; word < work->words; word++) {
        const vd theirs = vd_load(of_columns + word * GROUP + at->left % GROUP);
        overlap = vd_at_least(overlap, vd_and(vd_splat(of_row[word]), theirs));
    }
    const vd limit = vd_mul(quantum_of(work, at), vd_splat(0x1p52));
    const vd rounded = vd_add(vd_if_less(at->norms, limit, zero, vd_sub(overlap, one)),
                              vd_abs(addition_error(at->products, at->bias, at->sum)));
    return vd_if_less(zero, rounded, vd_mul(at->size, vd_splat(work->bounds->unit)), zero);
}

static void decide_exact_sums(settling *work, int row, uint32_t dense) {
    const block *part = work->part;
    float buffer[SUMS_STRIDE];
    profile(whole_row(part, row), part->whole->depth, 1, &work->row_quanta[row],
            work->row_supports + row * work->words);
    const float *bias = bias_row(part, row, buffer);
    const uint32_t groups = work->bounds->undecided[row] & dense;
    uint32_t undecided = work->bounds->undecided[row] & ~dense;
    for (int left = 0; left < part->columns; left += VD) {
        if (!(groups >> left / GROUP & 1)) continue;
        const results at = results_at(work, row, left, bias + left);
        const vd margin = margin_unless_exact(work, &at);
        const unsigned lanes =
            store_if_alike(at.sum, margin, part->whole->format, at.out, at.count);
        undecided |= (uint32_t)(lanes != 0) << left / GROUP;
    }
    work->bounds->undecided[row] = undecided;
}

/* Adds a b, which is exact, in two parts. `high` stays in one binade, so it takes a multiple of its
 * last place without error, and `low` takes the rest. */
INLINE void add_split(vd a, vd b, vd *high, vd *low) {
    const vd next = vd_madd(a, b, *high);
    *low = vd_add(*low, vd_madd(a, b, vd_sub(*high, next)));
    *high = next;
}

/* The sums again, with a bound on their error. Every term is a multiple of `quantum`. */
static vd split_sums(const settling *work, const results *at, vd quantum, vd *margin) {
    enum { CHAINS = 4 };
    const ptrdiff_t depth = work->part->whole->depth;
    const float *a = whole_row(work->part, at->row), *b = work->columns + at->left % GROUP;
    const vd zero = vd_splat(0), binade = vd_binade(at->size), start = vd_mul(binade, vd_splat(12));
    vd high[CHAINS], low[CHAINS];
    UNROLLED for (int i = 0; i < CHAINS; i++) high[i] = start, low[i] = zero;
    add_split(at->bias, vd_splat(1), high, low);
    for (ptrdiff_t k = 0; k < depth; k += VD * CHAINS) {
        ALIGNED double wide[VD * CHAINS];
        if (k + VD * CHAINS > depth) {
            for (ptrdiff_t i = k; i < depth; i++)
                add_split(vd_splat(a[i]), vd_widen(b + i * GROUP), high, low);
            break;
        }
        UNROLLED for (int i = 0; i < VD * CHAINS; i += VD) vd_store(wide + i, vd_widen(a + k + i));
        for (int i = 0; i < VD * CHAINS; i += CHAINS) {
            UNROLLED for (int c = 0; c < CHAINS; c++) add_split(
                vd_splat(wide[i + c]), vd_widen(b + (k + i + c) * GROUP), high + c, low + c);
        }
    }
    vd highs = zero, lows = zero;
    UNROLLED for (int i = 0; i < CHAINS; i++) {
        highs = vd_add(highs, vd_sub(high[i], start));
        lows = vd_add(lows, low[i]);
    }
    /* Each rest is at most 2^-50 of the binade, and a multiple of the quantum. */
    const double terms = (double)(depth + 1 + CHAINS);
    const vd reach = vd_mul(binade, vd_splat(terms * 0x1p-50)), sum = vd_add(highs, lows);
    const vd lost = vd_if_less(reach, vd_mul(quantum, vd_splat(0x1p52)), zero,
                               vd_mul(reach, vd_splat(terms * 0x1p-52)));
    const vd error = vd_add(lost, vd_abs(addition_error(highs, lows, sum)));
    /* The last term covers the rounding of the interval's ends. */
    *margin = vd_if_less(zero, error, vd_madd(vd_abs(sum), vd_splat(0x1p-51), error), zero);
    return sum;
}

/* Returns the lanes that are still undecided. */
static unsigned split_again(const settling *work, const results *at, const float *bias) {
    float lowest[VD] = {0};
    for (int j = 0; j < at->count; j++)
        lowest[j] = bias[j] ? bits_float(lowest_bit(bias[j]) + 1) : INFINITY;
    vd margin;
    const vd sum =
        split_sums(work, at, vd_at_most(quantum_of(work, at), vd_widen(lowest)), &margin);
    return store_if_alike(sum, margin, work->part->whole->format, at->out, at->count);
}

static void settle_vector(const settling *work, int row, int left, bool dense) {
    const block *part = work->part;
    const product *whole = part->whole;
    float buffer[VD];
    const char *start =
        part->bias + row * whole->bias_row_stride + left * whole->bias_column_stride;
    const float *bias =
        fetch_floats(start, whole->bias_column_stride, smaller(part->columns - left, VD), buffer);
    const results at = results_at(work, row, left, bias);
    const vd margin = vd_mul(at.size, vd_splat(work->bounds->unit));
    unsigned undecided = store_if_alike(at.sum, margin, whole->format, at.out, at.count);
    /* Finite products cannot overflow binary64, so an infinity or NaN is the true result. */
    const unsigned special = vh_unlike(vh_round(vd_sub(at.sum, at.sum)), vh_round(vd_splat(0)));
    if (dense && undecided & ~special) undecided = split_again(work, &at, bias);
    double sums[VD];
    vd_store(sums, at.sum);
    for (int j = 0; undecided | special && j < at.count; j++) {
        if (special >> j & 1) at.out[j] = canonical((float)sums[j]);
        else if (undecided >> j & 1) at.out[j] = settle_one(part, row, left + j, bias[j]);
    }
}

static int undecided_rows(const settling *work, int group) {
    int rows = 0;
    for (int row = 0; row < work->part->rows; row++)
        rows += work->bounds->undecided[row] >> group & 1;
    return rows;
}

void settle_block(const block *part, block_bounds *bounds) {
    const ptrdiff_t depth = part->whole->depth;
    const int groups = (int)divide_up(part->columns, GROUP), few = 2 + part->rows / 32;
    settling work;
    work.part = part;
    work.bounds = bounds;
    work.words = divide_up(depth, SUPPORT_BITS);
    work.columns = part->spare + 2 * depth;
    work.column_supports = (double *)(work.columns + GROUP * depth);
    work.row_supports = work.column_supports + groups * GROUP * work.words;

    uint32_t dense = 0;
    for (int group = 0; group < groups; group++) {
        if (undecided_rows(&work, group) <= few) continue;
        dense |= 1u << group;
        take_group(&work, group * GROUP);
        profile(work.columns, depth, GROUP, work.column_quanta + group * GROUP,
                work.column_supports + group * GROUP * work.words);
    }
    for (int row = 0; row < part->rows; row++) {
        if (bounds->undecided[row] & dense) decide_exact_sums(&work, row, dense);
    }
    for (int group = 0; group < groups; group++) {
        const int end = (int)smaller((group + 1) * GROUP, part->columns);
        int rows = undecided_rows(&work, group);
        const bool still_dense = rows > few;
        if (still_dense) take_group(&work, group * GROUP);
        for (int row = 0; rows; row++) {
            if (!(bounds->undecided[row] >> group & 1)) continue;
            for (int left = group * GROUP; left < end; left += VD)
                settle_vector(&work, row, left, still_dense);
            rows--;
        }
    }
}
