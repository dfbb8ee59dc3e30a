"""PyTorch's CPU kernels are correct, so an audit may say of them only what it can confirm."""

import numpy as np
import pytest

import refnx
from tools.node_by_node import MODELS

pytestmark = pytest.mark.slow
each_model = pytest.mark.parametrize("name", [*MODELS, "single-nodes"])


def pytorch_run(name, type_name):
    # Collecting the tests must not import PyTorch.
    from tools import pytorch_kernels

    return pytorch_kernels.pytorch_run(name, type_name)


@each_model
def test_the_kernels_compute_what_the_nodes_define(name):
    model, feeds, tensors = pytorch_run(name, "f32")
    names = [port.name for port in model.graph.outputs]
    for output, expected in zip(names, refnx.Interpreter(model).run(names, feeds), strict=True):
        tolerance = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(tensors[output], expected, 0, tolerance, err_msg=output)


@each_model
@pytest.mark.parametrize("type_name", ["f16", "bf16", "f32"])
def test_no_false_alarm(name, type_name):
    model, feeds, tensors = pytorch_run(name, type_name)
    assert all(np.isfinite(y).all() for y in tensors.values())
    alarms = [
        f"{node.name} ({node.op}) is {node.verdict}, {node.cause}: {node.detail}"
        for node in refnx.run_audit(model, inputs=feeds, outputs=tensors).nodes
        if node.verdict == "fault"
        or (node.verdict == "precision" and node.figures["match"] not in ("bit-exact", "close"))
    ]
    assert not alarms, "\n".join(alarms)
