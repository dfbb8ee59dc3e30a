"""MiniLM and ResNet-50 in each form that ONNX Runtime's quantiser writes, on real runtimes."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import refnx
from refnx.storage.golden_folders import open_samples
from tools.quantised import FORMS, images, quantised_path, sentences
from tools.sentences import UNSEEN

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("form", FORMS),
    pytest.mark.parametrize("name", ["minilm", "resnet50"]),
]
ROUNDING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")


def feeds_of(name):
    return sentences(UNSEEN)[0] if name == "minilm" else images(1, seed=1)[0]


@pytest.mark.parametrize("on", ["cpu", "openvino"])
def test_no_false_fault(name, form, on):
    # OpenVINO has no QGemm or QLinearGlobalAveragePool.
    lacking = (on, form, name) == ("openvino", "qoperator", "resnet50")
    model, feeds = quantised_path(name, form), feeds_of(name)
    report = refnx.run_audit(model, on=on, inputs=feeds, skip_failing=lacking)
    assert [(n.name, n.cause, n.detail) for n in report.nodes if n.verdict == "fault"] == []
    assert sum(node.verdict == "unjudged" for node in report.nodes) < 0.1 * len(report.nodes)


def with_faults(model, code, count):
    """In each of some nodes that round to a grid, one element moves two steps toward the middle."""
    computed = {port.name for port in model.graph.input}
    for node in model.graph.node:
        computed.update(node.output if computed.intersection(node.input) else ())
    rounding = [
        n for n in model.graph.node if n.op_type.startswith(ROUNDING) and n.output[0] in computed
    ]
    chosen = [rounding[i] for i in np.linspace(0, len(rounding) - 1, count).astype(int)]
    constants = {"place": [5], "middle": [64], "up": [2], "down": [-2], "flat": [-1]}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.int64(x), name) for name, x in constants.items()
    )
    for node in chosen:
        y = node.output[0]
        node.output[0] = f"{y}.right"
        steps = [
            ("Cast", "{0}.right", "wide", {"to": onnx.TensorProto.INT64}),
            ("Reshape", "{0}.wide flat", "row", {}),
            ("Gather", "{0}.row place", "one", {}),
            ("Less", "{0}.one middle", "low", {}),
            ("Where", "{0}.low up down", "step", {}),
            ("Add", "{0}.one {0}.step", "moved", {}),
            ("ScatterElements", "{0}.row place {0}.moved", "changed", {}),
            ("Shape", "{0}.wide", "shape", {}),
            ("Reshape", "{0}.changed {0}.shape", "wrong", {}),
        ]
        for op, inputs, output, attributes in steps:
            names = inputs.format(y).split()
            model.graph.node.append(helper.make_node(op, names, [f"{y}.{output}"], **attributes))
        model.graph.node.append(helper.make_node("Cast", [f"{y}.wrong"], [y], to=code))
    return [node.name for node in chosen]


def test_faults_of_two_steps_are_located(name, form, tmp_path):
    clean, feeds = quantised_path(name, form), feeds_of(name)
    code = onnx.TensorProto.UINT8 if form == "dynamic" else onnx.TensorProto.INT8
    planted = with_faults(faulty := onnx.load(clean), code, count=12)
    refnx.run(faulty, tmp_path / "dump", on="cpu", inputs=feeds, keep="all")
    (sample,) = open_samples(tmp_path / "dump")
    names = [y for node in onnx.load(clean).graph.node for y in node.output if y in sample]
    report = refnx.run_audit(clean, inputs=feeds, outputs={y: sample[y] for y in names})
    assert [node.name for node in report.nodes if node.verdict == "fault"] == planted
