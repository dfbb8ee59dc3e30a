/* The table of kernels for the instruction set that this file is compiled for. */
#include "reference/reference.h"
#include "tuned/tuned.h"

static int contracts(void) {
    /* The square needs 25 bits, so only a fused operation leaves a remainder. */
    volatile float x = 1 + 0x1p-12f, square = x * x;
    return x * x - square != 0;
}

const refnx_isa PER_ISA(isa) = {
    ISA_NAME,
    contracts,
    {reference_call, reference_run},
    {tuned_weight_bytes, tuned_pack, tuned_scratch_bytes, tuned_conv, tuned_matmul, tuned_attention,
     tuned_pointwise, tuned_group_statistics, tuned_layer_norm, tuned_softmax, tuned_pool,
     tuned_copy, tuned_multiply_adds},
};
