"""The limit on a tensor's size holds for other runtimes too."""

import numpy as np
import pytest
from onnx.helper import make_node

import refnx
from refnx import RefnxError
from refnx.frontends.sources import load_model
from refnx.inputs.result_sizes import require_result_sizes
from tests.support.fake_ort import FakeOrt
from tests.support.models import model_of, normal

WIDE = normal(1, 200)
MODELS = {
    "a shape that is fed": ([make_node("ConstantOfShape", "s", "y")], {"s": np.array([200, 200])}),
    "a broadcast": ([make_node("Add", "ab", "y")], {"a": WIDE, "b": WIDE.T}),
    "a computed shape": (
        [
            make_node("Shape", "a", "s", start=1),
            make_node("Concat", "ss", "t", axis=0),
            make_node("Expand", "at", "y"),
        ],
        {"a": WIDE},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_node_is_named(name, monkeypatch):
    nodes, feeds = MODELS[name]
    model = load_model(model_of(nodes, feeds, opset=17))
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "40000")
    require_result_sizes(model, feeds)
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "39999")
    with pytest.raises(RefnxError, match=r"node 'y' .*: 40,000 elements in one tensor exceed"):
        require_result_sizes(model, feeds)


@pytest.mark.parametrize("on", ["cpu", "fast"])
def test_no_runner_is_handed_such_a_node(on, monkeypatch, tmp_path):
    ort = FakeOrt([], ()).install(monkeypatch)
    nodes, feeds = MODELS["a broadcast"]
    model = model_of(nodes, feeds, opset=17)
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "39999")
    with pytest.raises(RefnxError, match="set REFNX_MAX_ELEMENTS"):
        refnx.run(model, tmp_path, on=on)
    with pytest.raises(RefnxError, match="set REFNX_MAX_ELEMENTS"):
        refnx.run_audit(model, on=on)
    assert not ort.sessions


def test_a_large_input_and_an_unknown_operator_are_left_to_the_runtime(monkeypatch):
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "10")
    nodes = [make_node("Neg", "a", "b"), make_node("Own", "b", "y", domain="example")]
    require_result_sizes(load_model(model_of(nodes, {"a": WIDE}, opset=17)), {"a": WIDE})
