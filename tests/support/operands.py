"""Hypothesis strategies for operands that take each path of the native kernels."""

import numpy as np
from hypothesis import strategies as st

import softfloat
from tests.support.patterns import boundary_heavy, finite, specials

KINDS = ["normal", "integers", "sparse", "ties", "tiny", "wide", "special"]


def patterns_of_kind(kind, rng, shape, format):
    count = int(np.prod(shape))
    if kind == "wide":
        return finite(boundary_heavy(rng, count, format), format).reshape(shape)
    values = rng.standard_normal(count)
    if kind == "integers":
        values = np.round(values * 2)
    elif kind == "sparse":
        values *= rng.random(count) < 0.1
    elif kind == "ties":
        values = rng.choice([0, 0, 1, 2.0**-format.precision, 2.0**-70], count) * np.sign(values)
    elif kind == "tiny":
        values *= 2.0 ** (format.lowest_exponent // 2)
    bits = softfloat.convert(softfloat.to_bits(values.astype(np.float32)), to=format)
    if kind == "special" and count:
        bits[rng.integers(0, count, 3)] = rng.choice(specials(format), 3)
    return bits.reshape(shape)


@st.composite
def makers(draw, kinds=KINDS):
    """A function from (shape, format) to bit patterns, which may lie transposed in memory."""
    kind, rng = draw(st.sampled_from(kinds)), np.random.default_rng(draw(st.integers(0, 1 << 32)))

    def make(shape, format):
        bits = patterns_of_kind(kind, rng, shape, format).astype(format.storage)
        return np.asarray(bits, order=rng.choice(["C", "C", "F"]))

    return make
