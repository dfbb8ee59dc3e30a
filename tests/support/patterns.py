"""Bit patterns that crowd around the places where floating-point code goes wrong."""

import numpy as np


def ragged_integers(rng, count, bits):
    """Values below 2**bits (at most 63) made of long runs of ones and zeros, or random."""

    def low_ones():
        return (np.uint64(1) << rng.integers(0, bits + 1, count).astype(np.uint64)) - np.uint64(1)

    runs = (low_ones() ^ low_ones() ^ low_ones()).astype(np.int64)
    noise = rng.integers(0, 1 << bits, count)
    return np.choose(rng.integers(0, 4, count), [runs, runs ^ 1, noise, noise & runs])


def boundary_heavy(rng, count, format, near=None):
    """Patterns with extreme exponents, or exponents close to those of `near`."""
    top = 2 * format.bias + 1
    edges = [0, 0, 1, 2, format.precision, format.bias // 2, format.bias, top - 2, top - 1, top]
    centre = format.bias if near is None else near >> format.fraction_bits & top
    reach = format.precision + 3
    choices = [
        rng.choice(edges, count),
        rng.integers(0, top + 1, count),
        centre + rng.integers(-1, 2, count),
        centre + rng.integers(-reach, reach + 1, count),
    ]
    exponent = np.clip(np.choose(rng.integers(0, 4, count), choices), 0, top)
    fraction = ragged_integers(rng, count, format.fraction_bits)
    return rng.integers(0, 2, count) * format.sign_bit | exponent << format.fraction_bits | fraction


def finite(bits, format):
    """`bits` with infinities and NaNs moved down one binade."""
    special = bits & format.magnitude_mask >= format.infinity
    return bits - special * (1 << format.fraction_bits)


def specials(format):
    """Zeros, the ends of the subnormals and normals, one, infinity and NaNs, in both signs."""
    unit = 1 << format.fraction_bits
    sizes = [0, 1, 2, 3, unit - 1, unit, unit + 1, format.bias * unit, format.infinity - 1]
    sizes += [format.infinity, format.infinity + 1, format.nan]
    return np.array(sizes + [size | format.sign_bit for size in sizes])


def assert_same_bits(actual, expected, *operands):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    wrong = np.flatnonzero(actual != expected)
    if wrong.size:
        shown = [f"{int(np.ravel(a)[wrong[0]]):#x}" for a in (actual, expected, *operands)]
        raise AssertionError(
            f"{wrong.size} of {actual.size} differ; at {wrong[0]} got {shown[0]}, "
            f"expected {shown[1]}, operands {shown[2:]}"
        )
