"""Faults that are confined to one tile of two axes. `python -m tests.gates.tiles` counts them."""

from itertools import combinations, product

import numpy as np

from refnx.testing import gate
from refnx.testing.checks import Checker
from refnx.testing.examples import Call
from tests.support import plain_kernels as plain

TILE = 128
# The result's axes. Then the one that is summed over, the operand that has it, and its place there.
LAYOUTS = {
    "matmul": (["m", "n"], "k", 0, 1),
    "conv2d": (["batch", "out_channels", "height", "width"], "in_channels", 0, 1),
    "attention": (["batch", "heads", "queries", "head_size"], "keys", 2, 2),
}
TILES = list(product(range(3), repeat=2))


def pairs(op):
    return list(combinations([*LAYOUTS[op][0], LAYOUTS[op][1]], 2))


def correct(op):
    def kernel(*arguments):
        wide = (np.float32(x) if isinstance(x, np.ndarray) else x for x in arguments)
        with np.errstate(all="ignore"):
            return getattr(plain, op)(*wide).astype(arguments[0].dtype)

    return kernel


def faulty(op, pair, tile):
    """It leaves that tile of its result at zero, or leaves that tile's terms out of its sums."""
    axes, summed, operand, place = LAYOUTS[op]
    parts = {name: slice(TILE * i, TILE * (i + 1)) for name, i in zip(pair, tile, strict=True)}
    block = tuple(parts.get(name, slice(None)) for name in axes)

    def kernel(*arguments):
        y, arguments = correct(op)(*arguments), list(arguments)
        if summed in parts:
            arguments[operand] = arguments[operand].copy()
            arguments[operand].swapaxes(0, place)[parts[summed]] = 0
        y[block] = correct(op)(*arguments)[block] if summed in parts else 0
        return y

    return kernel


def large_calls(op, **options):
    """For each pair of axes, arguments that a gate gave a correct kernel, with both past two tiles.

    A gate's examples do not depend on the kernel until it fails, so a faulty one meets these too.
    """
    (axes, summed, operand, place), found = LAYOUTS[op], {}

    def recorded(*arguments):
        y = correct(op)(*arguments)
        sizes = dict(zip(axes, y.shape, strict=True)) | {summed: arguments[operand].shape[place]}
        for pair in pairs(op):
            if min(sizes[name] for name in pair) > 2 * TILE:
                found[pair] = Call(arguments)
        return y

    gate(op, recorded, deterministic=False, **options)
    return found


def missed(op, tiles, **options):
    calls, checker = large_calls(op, **options), Checker.taking_options(op, {})
    return [
        (pair, tile)
        for pair, tile in product(pairs(op), tiles)
        if pair not in calls
        or not checker.check(faulty(op, pair, tile)(*calls[pair].args), calls[pair]).failure
    ]


if __name__ == "__main__":
    for op in LAYOUTS:
        misses = [each for seed in range(10) for each in missed(op, TILES, seed=seed)]
        count = 10 * len(pairs(op)) * len(TILES)
        print(f"{op}: {count - len(misses)} of {count} faults on ten seeds, not {misses}")
