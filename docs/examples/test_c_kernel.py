"""Gating a C kernel through cffi."""

import importlib.util

import numpy as np
import pytest
from cffi import FFI

from refnx.testing import gate

DECLARATION = "void matmul(const float *a, const float *b, float *c, int m, int k, int n)"
BODY = """{
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int p = 0; p < k; p++) sum += a[i * k + p] * b[p * n + j];
            c[i * n + j] = sum;
        }
}"""


@pytest.fixture(scope="module")
def matmul(tmp_path_factory):
    builder = FFI()
    builder.cdef(DECLARATION + ";")
    builder.set_source("kernel", DECLARATION + BODY, extra_compile_args=["-ffp-contract=off"])
    path = builder.compile(tmpdir=str(tmp_path_factory.mktemp("build")))
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("kernel", path))

    def kernel(a, b):
        c = np.empty((len(a), b.shape[1]), np.float32)
        pointers = [module.ffi.from_buffer("float[]", array) for array in (a, b, c)]
        module.lib.matmul(*pointers, *a.shape, b.shape[1])
        return c

    return kernel


def test_within_the_bounds(matmul):
    gate("matmul", matmul)


def test_bit_for_bit(matmul):
    gate("matmul", matmul, bit_exact="stepwise")
