"""Gating a PyTorch function."""

import pytest

from refnx.testing import gate

pytestmark = pytest.mark.slow


def conv2d(x, weight, bias, stride, padding, groups):
    import torch

    tensors = map(torch.from_numpy, (x, weight, bias))
    return torch.nn.functional.conv2d(*tensors, stride, padding, groups=groups)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_conv2d(dtype):
    gate("conv2d", conv2d, dtype=dtype, groups=True)
