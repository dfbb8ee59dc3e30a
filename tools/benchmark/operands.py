"""`exact` products on operands that are full of ties, zeros or cancellation."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from refnx.engines.native import NativeEngine
from refnx.graph.values import to_value
from softfloat import products
from softfloat.protocol import Array
from softfloat.windows import Window

from .timing import Job, interleaved

# From normal f32 operands, each with the axis of its terms first.
KINDS: dict[str, Callable[[Array, Array], tuple[Array, Array]]] = {
    "normal f32": lambda a, b: (a, b),
    "f16": lambda a, b: (a.astype(np.float16), b.astype(np.float16)),
    "bf16": lambda a, b: (a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16)),
    "small integers": lambda a, b: (np.rint(2 * a), np.rint(2 * b)),
    "90% zeros": lambda a, b: (a * (abs(a) > 1.645), b * (abs(b) > 1.645)),
    "f16 held in f32": lambda a, b: (a.astype("f2").astype("f4"), b.astype("f2").astype("f4")),
    "all cancelling": lambda a, b: (np.vstack([a[::2], -a[::2]]), np.vstack([b[::2], b[::2]])),
}
# Rows, terms and columns.
SHAPES = [
    (1024, 1024, 1024),
    (197, 768, 3072),
    (1024, 128, 1024),
    (1024, 16, 1024),
    (1, 4096, 1024),
]
_SAME = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))


def jobs(threads: int) -> dict[str, dict[str, Job]]:
    engine, rng = NativeEngine(threads=threads), np.random.default_rng(0)

    def job(recipe: Callable[..., object], *arrays: Array) -> Job:
        return partial(recipe, *(to_value(engine, np.ascontiguousarray(x)) for x in arrays))

    table: dict[str, dict[str, Job]] = {}
    for rows, depth, columns in SHAPES:
        a, b = (rng.standard_normal((depth, n), np.float32) for n in (rows, columns))
        pairs = {kind: make(a, b) for kind, make in KINDS.items()}
        table[f"{rows}×{depth} by {depth}×{columns}"] = {
            kind: job(products.matmul, left.T, right) for kind, (left, right) in pairs.items()
        }
    a, b = (rng.standard_normal((128, n), np.float32) for n in (56 * 56, 128 * 9))
    convolve = partial(products.conv, bias=None, window=_SAME, groups=1)
    pairs = {kind: make(a, b) for kind, make in KINDS.items()}
    table["3×3 Conv, 128 channels, 56×56"] = {
        kind: job(convolve, x.reshape(1, 128, 56, 56), w.reshape(128, 128, 3, 3).swapaxes(0, 1))
        for kind, (x, w) in pairs.items()
    }
    return table


def hard_products(options: Namespace) -> None:
    print(f"| product | {' | '.join(KINDS)} |\n{'| --- ' * (len(KINDS) + 1)}|")
    for name, kinds in jobs(options.threads).items():
        normal, *others = interleaved(kinds, options.rounds).values()
        ratios = " | ".join(f"{seconds / normal:.1f}×" for seconds in others)
        print(f"| {name} | {1e3 * normal:.1f} ms | {ratios} |")
