/* The table of kernels for the instruction set that this file is compiled for. */
#include "reference/reference.h"
#include "tuned/tuned.h"

const refnx_isa PER_ISA(isa) = {
    ISA_NAME,
    {reference_map, reference_reduce, reference_matmul, reference_integer_matmul},
    {tuned_weight_bytes, tuned_pack, tuned_scratch_bytes, tuned_conv, tuned_matmul, tuned_attention,
     tuned_pointwise, tuned_group_statistics, tuned_layer_norm, tuned_softmax, tuned_pool,
     tuned_copy, tuned_multiply_adds},
};
