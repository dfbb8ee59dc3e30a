"""What the rest of refnx may ask about an operator. It never asks for one by name."""

from enum import Flag, auto


class Trait(Flag):
    """Some imply others, so test for one with `in`."""

    NONE = 0

    # Each element of the result depends only on the matching elements of the broadcast inputs.
    ELEMENTWISE = auto()
    # The result holds only values of the inputs, so nothing is rounded.
    MOVES_DATA = auto()
    # With constants as its other inputs, the result can be a strided view of the first.
    _VIEW = auto()
    VIEW = _VIEW | MOVES_DATA
    # It reads the shape of its input, and none of the values.
    READS_SHAPE = auto()
    # The attribute `value` is the result, or with FILL every element of it.
    CONSTANT = auto()
    FILL = auto()
    # It converts values to the type in the attribute `to`, or with BITCAST reinterprets their bits.
    CAST = auto()
    BITCAST = auto()
    # It converts its first input to the type of its second.
    CAST_LIKE = auto()
    # It maps each element between floats and a grid of integers or small floats.
    QUANTISATION = auto()
    # The result depends on the seed.
    RANDOM = auto()

    # It has a matrix product or a convolution inside.
    PRODUCT = auto()
    _CONVOLUTION = auto()
    CONVOLUTION = _CONVOLUTION | PRODUCT
    # It reads weights that are quantised by block, and a kernel may round the other factor too.
    BLOCK_WEIGHTS = auto()
    INT8_ACTIVATIONS = auto()
    # It multiplies floats of 8 bits or fewer, which have scales.
    SMALL_FLOATS = auto()
    # It reduces along an axis or adds several terms, other than in a product.
    REDUCTION = auto()
    RUNNING_SUM = auto()
    # It feeds its results back into itself, so errors compound within one node.
    RECURRENT = auto()
    # A Fourier transform or a window, whose kernels err in proportion to the whole result.
    SPECTRAL = auto()
    # It samples an image at coordinates that kernels compute in floating point.
    INTERPOLATES = auto()
    # It samples with cubic weights that it computes from its inputs.
    CUBIC_SAMPLING = auto()
    # It evaluates erf, as GELU does, or GELU's approximation by tanh.
    ERF = auto()
    TANH_GELU = auto()

    # It multiplies or divides, so a kernel may scale the terms of a sum in place of the total.
    SCALES = auto()
    _NORMALISATION = auto()
    NORMALISATION = _NORMALISATION | REDUCTION | SCALES
    ADDS = auto()
    CLAMPS = auto()
    # It has a pole where its second input is zero, or with POLE_AT_ZERO where its first is.
    DIVIDES = auto()
    POLE_AT_ZERO = auto()
    # The smallest change of a float can move the result by a whole step.
    DISCONTINUOUS = auto()
    # The result cannot be all finite when an input is not.
    PROPAGATES_NAN = auto()
    # It gives its input, which a kernel may round to a narrower type.
    MAY_ROUND = auto()
