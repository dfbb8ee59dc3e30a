"""Rounding each block of a row to int8, on a grid that ends at the block's largest magnitude."""

import numpy as np

from softfloat.protocol import Array


def steps_of(sizes: Array, block: int) -> Array:
    """The spacing of each element's grid."""
    depth = sizes.shape[-1]
    largest = np.maximum.reduceat(sizes, np.arange(0, depth, block), -1)
    return np.asarray(largest[..., np.arange(depth) // block] / 127)


def on_int8_grids(x: Array, block: int) -> Array:
    steps = steps_of(np.abs(x), block)
    return np.where(steps > 0, np.rint(x * (1 / steps)) * steps, x)
