/* The table of kernels for the instruction set that this file is compiled for. */
#include "reference/reference.h"

const refnx_isa PER_ISA(isa) = {
    ISA_NAME,
    {reference_map, reference_reduce, reference_matmul, reference_integer_matmul},
};
