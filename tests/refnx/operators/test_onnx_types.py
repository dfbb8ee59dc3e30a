"""No result depends on the installed onnx's table of types."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import refnx
from refnx.graph.values import DTYPES, PACKED_BITS
from refnx.storage.onnx_tensors import TensorReader, code_of_dtype, dtype_of_code, to_tensor
from tests.support.models import assert_identical, needs_newest_onnx

# With onnx 1.18's table: each of these types has the dtype of a wider one, and later ones none.
WITH_THE_OLD_TABLE = """
import numpy as np
from onnx import helper

wider = dict.fromkeys((16, 17, 18, 19, 20, 23), "float32") | {21: "uint8", 22: "int8"}
newer = helper.tensor_dtype_to_np_dtype
helper.tensor_dtype_to_np_dtype = lambda code: np.dtype(wider.get(code) or newer(code))
helper.get_all_tensor_dtypes = lambda: range(1, 24)

from refnx import backend

for code, x in ((16, 100.3), (17, 100.3), (22, 9), (24, 100.3), (26, 3)):
    (y,) = backend.run_node(helper.make_node("Cast", ["x"], ["y"], to=code), [np.array(x)])
    print(y.dtype, float(y))
"""


def test_casts_with_the_table_of_an_old_onnx():
    run = subprocess.run([sys.executable, "-c", WITH_THE_OLD_TABLE], capture_output=True, text=True)
    assert run.stdout.splitlines() == [
        "bfloat16 100.5",
        "float8_e4m3fn 104.0",
        "int4 -7.0",
        "float8_e8m0fnu 128.0",
        "int2 -1.0",
    ], run.stderr


def every_field(dtype, shape):
    width = 1 if dtype.kind == "b" else PACKED_BITS.get(dtype, 8 * dtype.itemsize)
    bits = np.random.default_rng(0).integers(1 << width, size=shape, dtype=f"u{dtype.itemsize}")
    return np.asarray(bits).view(dtype)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_a_tensor_reads_back_as_it_was_written(dtype):
    for shape in ((), (0, 2), (3, 7)):
        array = every_field(dtype, shape).T
        assert_identical(TensorReader(None)(to_tensor(array)), array)


@needs_newest_onnx
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_codes_and_packing_are_those_of_the_newest_onnx(dtype):
    code, array = code_of_dtype(dtype), every_field(dtype, (3, 7)).T
    assert helper.tensor_dtype_to_np_dtype(code) == dtype == dtype_of_code(code)
    assert to_tensor(array, "x") == numpy_helper.from_array(array, "x")


def test_a_type_that_refnx_lacks_is_refused():
    with pytest.raises(refnx.RefnxError, match="type complex64 are not supported"):
        to_tensor(np.zeros(1, np.complex64))
    with pytest.raises(refnx.RefnxError, match="type string are not supported"):
        dtype_of_code(TensorProto.STRING)
