/* The second pass over a block of an `exact` product, and what it needs from the first. */
#ifndef REFNX_PRODUCT_SETTLE_H
#define REFNX_PRODUCT_SETTLE_H

#include "block.h"

enum { SUMS_STRIDE = BLOCK_ROW_BYTES / sizeof(double) };

typedef struct {
    /* Sums of squares until the last slice, and then their roots. */
    ALIGNED double column_norms[SUMS_STRIDE];
    double row_norms[MAX_BLOCK_ROWS];
    /* A sum errs by at most this times |a| |b| + |bias|. */
    double unit;
    /* A bit for each GROUP of columns in which the row has an undecided result. The sums of such a
     * row, without the bias, are at its place in the block's sums. */
    uint32_t undecided[MAX_BLOCK_ROWS];
} block_bounds;

#define settle_block PER_ISA(settle_block)

void settle_block(const block *part, block_bounds *bounds);

#endif
