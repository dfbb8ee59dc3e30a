"""Correct kernels pass. The slow tests repeat this on more seeds, with PyTorch and ONNX Runtime."""

import warnings
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from refnx.testing import GateWarning, gate
from refnx.testing.operations import PLAIN_OPERATIONS
from tests.gates import planted
from tests.support import plain_kernels as plain


def widened(kernel):
    def narrow(*arguments, **options):
        return kernel(*planted.widened(arguments), **options).astype(arguments[0].dtype)

    return narrow


def flushed(x):
    return np.where(np.abs(x) < 2.0**-126, 0, x)


OTHER_FORMS = {
    "sums in order": ("matmul", plain.in_order, {}),
    "bias first": ("conv2d", plain.conv2d_from_its_bias, {"in_channels": range(1, 40)}),
    "grouped": ("conv2d", plain.conv2d, {"groups": True, "dilation": True, "bias": [False, True]}),
    "folded norm": (
        "group_norm",
        partial(plain.group_norm, normalised=plain.normalised_in_order),
        {},
    ),
    "masked": ("attention", plain.attention, {"mask": True}),
    "either count": ("avg_pool2d", plain.avg_pool2d, {"count_include_pad": True}),
    "graph": (planted.batch_norm_then_conv(), planted.folded_batch_norm, {}),
    "tf32": ("matmul", planted.tf32_operands, {"operands": "tf32"}),
    "flushing": ("matmul", lambda a, b: flushed(flushed(a) @ flushed(b)), {"flush_to_zero": True}),
    "f16 sums": ("matmul", plain.in_order, {"dtype": "float16", "accumulator": "float16"}),
    "f16 steps": (
        "softmax",
        plain.softmax,
        {"dtype": np.float16, "accumulator": "float16"},
    ),
    "f16 steps, f32 sums": (
        "softmax",
        lambda x: (
            (p := np.exp(x - x.max(-1)[:, None])) / np.float16(np.float32(p).sum(-1)[:, None])
        ),
        {"dtype": "float16", "steps": "float16"},
    ),
    "f16 conv2d": ("conv2d", widened(plain.conv2d), {"dtype": "float16"}),
    "bf16 norm": ("layer_norm", widened(plain.layer_norm), {"dtype": ml_dtypes.bfloat16}),
    "bf16 attention": ("attention", widened(plain.attention), {"dtype": "bfloat16"}),
    "rounded scores": (
        "attention",
        plain.narrow_attention,
        {"dtype": "bfloat16", "scores": "bfloat16"},
    ),
    "flash": ("attention", plain.flash_attention, {"mask": True}),
    "f16 resblock": ("resblock", widened(plain.resblock), {"dtype": "float16"}),
    **{
        f"winograd{tile}": (
            "conv2d",
            partial(plain.winograd, tile),
            {"algorithm": f"winograd{tile}"},
        )
        for tile in (2, 4, 6)
    },
}
KERNELS = {name: (name, getattr(plain, name), {}) for name in PLAIN_OPERATIONS} | OTHER_FORMS


@pytest.mark.parametrize("name", KERNELS)
def test_numpy_passes(name, small_tiles):
    op, kernel, options = KERNELS[name]
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("error", GateWarning)
        # The plain formula divides 0 by 0 in a row with no keys.
        warnings.filterwarnings("ignore", "attention: with 'empty-rows' values")
        report = gate(op, kernel, examples=80, **options)
    assert report.vacuous < report.examples / 2
