"""Scaled products in plain NumPy, with bugs to plant in them, and how many each method catches.

`python -m tools.scaled_kernels` prints the table of docs/reference/scaled.md.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import refnx.testing
from refnx.frontends.scaled_layers import quantize
from softfloat.protocol import Array

_BLOCKS = {"float8_e8m0fnu": 32, "float8_e4m3fn": 16}
_FP4 = {"format": "float4_e2m1fn", "packed": True}
# Each bug, with the settings under which a kernel can have it.
BUGS: dict[str, dict[str, Any]] = {
    "scale inverted": {},
    "one scale ignored": {},
    "first factor read as FNUZ": {},
    "second factor read as E4M3": {"format_b": "float8_e5m2"},
    "subnormal codes flushed": {},
    "largest binade read as NaN's": {},
    "last term dropped": {},
    "bias added before the scale": {"bias": True},
    "sums in bf16": {},
    "scales rounded to bf16": {"scaling": "row"},
    "first row's scale for all": {"scaling": "row"},
    "columns' scales reversed": {"scaling": "row"},
    "next block's scale": {"scaling": "block"},
    "first block's scale for all": {"scaling": "block"},
    "first column tile's scale for all": {"scaling": "block"},
    "ragged block unscaled": {"scaling": "block"},
    "scales applied once at the end": {"scaling": "block"},
    "scales transposed": {"scaling": "mx"},
    "exponent bias off by one": {"scaling": "mx"},
    "blocks of 64": {"scaling": "mx"},
    "nibbles swapped": {"scaling": "mx", **_FP4},
    "4-bit subnormal read as zero": {"scaling": "mx", **_FP4},
    "tensor scale ignored": {"scaling": "nvfp4"},
    "block scales cut to powers of two": {"scaling": "nvfp4"},
}


def _values(x: Array, axis: int, swapped: bool = False) -> Array:
    if x.dtype == np.uint8:
        halves = np.stack([x >> 4, x & 15] if swapped else [x & 15, x >> 4], axis + 1)
        x = halves.reshape((len(x), -1) if axis else (-1, x.shape[1])).view(ml_dtypes.float4_e2m1fn)
    return x.astype(np.float32)


def _misread(a: Array, b: Array, bug: str) -> tuple[Array, Array]:
    b = b.view(ml_dtypes.float8_e4m3fn) if bug == "second factor read as E4M3" else b
    x, y = _values(a, 1, bug == "nibbles swapped"), _values(b, 0)
    changes: dict[str, Callable[[], Any]] = {
        "first factor read as FNUZ": lambda: x / 2,
        "subnormal codes flushed": lambda: x * (np.abs(x) >= 2.0**-6),
        "largest binade read as NaN's": lambda: x.clip(-240, 240),
        "last term dropped": lambda: x * (np.arange(len(y)) < max(len(y) - 1, 1)),
        "4-bit subnormal read as zero": lambda: x * (np.abs(x) >= 1),
    }
    return changes[bug]() if bug in changes else x, y


def _misscaled(left: Array, right: Array, ragged: bool, bug: str) -> tuple[Array, Array]:
    changes: dict[str, Callable[[], Any]] = {
        "scale inverted": lambda: (1 / left, right),
        "one scale ignored": lambda: (left, right**0),
        "scales rounded to bf16": lambda: (left.astype(ml_dtypes.bfloat16).astype("f4"), right),
        "first row's scale for all": lambda: (left[:1], right),
        "columns' scales reversed": lambda: (left, right[:, ::-1]),
        "next block's scale": lambda: (np.roll(left, -1, 1), right),
        "first block's scale for all": lambda: (left, right[:1]),
        "first column tile's scale for all": lambda: (left, right[:, :1]),
        "ragged block unscaled": lambda: (np.c_[left[:, :-1], left[:, -1] ** (1 - ragged)], right),
        "scales applied once at the end": lambda: (left[:, -1:], right[-1:]),
        "scales transposed": lambda: (left.T.reshape(left.shape), right),
        "exponent bias off by one": lambda: (left * 2, right),
        "blocks of 64": lambda: (left[:, np.arange(left.shape[1]) & ~1], right),
        "block scales cut to powers of two": lambda: (2 ** np.floor(np.log2(left)), right),
    }
    left, right = changes[bug]() if bug in changes else (left, right)
    return left, right


def scaled_matmul(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    out_dtype: str,
    bias: Array | None = None,
    tensor_scale: Array | None = None,
    bug: str = "",
) -> Array:
    """As a GPU's kernel goes: the sum of each block in f32, times its scales."""
    (x, y), block = _misread(a, b, bug), _BLOCKS.get(scale_a.dtype.name, 128)
    left, right = (np.atleast_2d(scale.astype(np.float32)) for scale in (scale_a, scale_b))
    left, right = _misscaled(left, right, len(y) % block > 0, bug)
    if right.shape[1] not in (1, y.shape[1]):
        right = right.repeat(128, 1)[:, : y.shape[1]]
    total = np.zeros((len(x), y.shape[1]), np.float32)
    for index, first in enumerate(range(0, len(y), block)):
        scales = left[:, index % left.shape[1], None] * right[index % len(right)]
        total += x[:, first : first + block] @ y[first : first + block] * scales
        total = total.astype(ml_dtypes.bfloat16).astype("f4") if bug == "sums in bf16" else total
    if tensor_scale is not None and bug != "tensor scale ignored":
        total *= tensor_scale
    if bias is not None:
        total += bias.astype(np.float32) * (scales if bug == "bias added before the scale" else 1)
    return total.astype(out_dtype)


def gate_catches(bug: str, dtype: str = "bfloat16") -> str:
    """The failure's text, or "" if the kernel passes."""
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        try:
            kernel = partial(scaled_matmul, bug=bug)
            refnx.testing.gate("scaled_matmul", kernel, dtype=dtype, failures=folder, **BUGS[bug])
        except AssertionError as error:
            return str(error)
    return ""


def _usual_test(bug: str, dtype: str) -> tuple[list[Array], Array]:
    """On normal values, as tests of fp8 kernels go: the result without the bug and with it, and the
    product of the values before they were quantised."""
    settings, rng = BUGS[bug], np.random.default_rng(0)
    x, w = (rng.standard_normal((256, 576), np.float32) for _ in range(2))
    w /= 24
    scaling, types = settings.get("scaling", "tensor"), []
    for name, values in (("format", x), ("format_b", w)):
        format = settings.get(
            name, settings.get("format", "e2m1fn" if scaling == "nvfp4" else "e4m3fn")
        )
        own = "tile" if (name, scaling) == ("format_b", "block") else scaling
        problem = quantize(values, format=format, scaling=own, packed="packed" in settings)
        types.append(refnx.Interpreter(problem.model).run(None, problem.feeds))
    (a, scale_a, *whole_a), (b, scale_b, *whole_b) = types
    bias = rng.standard_normal(256, np.float32) if "bias" in settings else None
    extras = bias, whole_a[0] * whole_b[0] if whole_a else None
    arguments = a, b.T, scale_a, scale_b.T, dtype, *extras
    results = [scaled_matmul(*arguments, bug=each).astype(np.float32) for each in ("", bug)]
    return results, x @ w.T + (0 if bias is None else bias)


def main() -> None:
    warnings.simplefilter("ignore")
    print(
        "| result | `gate` | `assert_close` to the unquantised product | to the dequantised one |"
    )
    for dtype in ("float32", "bfloat16"):
        caught = [sum(bool(gate_catches(bug, dtype)) for bug in BUGS), 0, 0]
        for bug in BUGS:
            (right, wrong), truth = _usual_test(bug, dtype)
            dequantised = _usual_test(bug, "float32")[0][0]
            # Hopper's sums cost a correct kernel about this much, with no promotion.
            for column, wanted, least in ((1, truth, 0.0), (2, dequantised, 1e-2)):
                errors = [(np.abs(y - wanted) / (1 + np.abs(wanted))).max() for y in (right, wrong)]
                caught[column] += not errors[1] <= max(1.25 * errors[0], least)
        print(f"| {dtype} | {' | '.join(map(str, caught))} |")


if __name__ == "__main__":
    main()
