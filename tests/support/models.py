"""Small ONNX models, and running them on both engines."""

import numpy as np
import pytest
from onnx import defs, helper

import refnx
from refnx.storage.onnx_tensors import code_of_dtype, to_tensor

# For a test whose oracle is onnx itself, which in older versions lacks types or has bugs.
needs_newest_onnx = pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="needs onnx 1.24")


def model_of(nodes, feeds, outputs=("y",), *, opset=24, weights=None):
    def port(name, array):
        return helper.make_tensor_value_info(name, code_of_dtype(array.dtype), array.shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, array) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [to_tensor(array, name) for name, array in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_on_both(model, feeds, **options):
    """The outputs, once the two engines are seen to agree on them."""
    native, soft = (
        refnx.Interpreter(model, engine=engine, **options).run(None, feeds)
        for engine in ("native", "soft")
    )
    for a, b in zip(native, soft, strict=True):
        assert_identical(a, b)
    return native


def run_node(op, *inputs, opset=24, arithmetic="exact", **attributes):
    """The first output of one node. An input of None is left out."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    model = model_of([helper.make_node(op, names, ["y"], **attributes)], feeds, opset=opset)
    return run_on_both(model, feeds, arithmetic=arithmetic)[0]


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes(), f"{actual!r} is not {expected!r}"


def f32(*values):
    return np.array(values, np.float32)


def f16(*values):
    return np.array(values, np.float16)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
