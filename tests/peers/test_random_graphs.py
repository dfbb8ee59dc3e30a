"""Whatever ONNX Runtime runs, refnx runs too, with the same shapes and no `fault`.

REFNX_GRAPH_SEEDS=1000-5000 tries other graphs than the usual ones.
"""

import json
import os

import numpy as np
import onnx
import pytest

import refnx
from tests.peers.known_faults import KNOWN_FAULTS
from tests.peers.random_nodes import Draft
from tests.support.models import normal

pytestmark = pytest.mark.slow
FIRST, LAST = map(int, os.environ.get("REFNX_GRAPH_SEEDS", "0-600").split("-"))


def audit(model, feeds, tensors):
    return refnx.run_audit(model, inputs=feeds, outputs=tensors, threads=1)


def faults(report):
    return {node.name: (node.op, node.detail) for node in report.nodes if node.verdict == "fault"}


def graph_of(draft):
    from tests.peers.random_graphs import RandomGraph

    x = draft.inputs[0]
    return RandomGraph(22, {"x": x}).with_node(draft, "x", x)


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_a_random_graph(seed, tmp_path):
    from tests.peers.random_graphs import LEVELS, every_tensor, random_graph, session

    graph = random_graph(seed)
    model, feeds = graph.model(), graph.feeds
    report = audit(model, feeds, graph.tensors)
    assert len(report.nodes) == len(graph.nodes) > 0
    assert not {name: x for name, x in faults(report).items() if name != graph.excused}
    if graph.excused:
        return
    # A tensor that was rearranged or skipped had another shape than the reference's.
    matching = json.loads(report.json())["matching"]
    assert not matching["matched"]
    assert not matching["skipped"]

    session(model, LEVELS.ORT_ENABLE_EXTENDED, save_as=tmp_path / "optimised.onnx")
    optimised = onnx.load(tmp_path / "optimised.onnx")
    if optimised.graph.node:
        assert not faults(audit(optimised, feeds, every_tensor(optimised, feeds)))


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_a_known_fault_is_still_there_and_is_found(name):
    fault = KNOWN_FAULTS[name]
    graph = graph_of(fault.example)
    (ours,) = refnx.Interpreter(graph.model()).run(None, graph.feeds)
    np.testing.assert_allclose(ours.ravel(), fault.right, rtol=0, atol=1e-6)
    assert fault.applies(fault.example, *graph.tensors.values())
    report = audit(graph.model(), graph.feeds, graph.tensors)
    assert (report.verdict, report.first_bad.cause) == (fault.verdict, fault.cause)


@pytest.mark.parametrize(("size", "length"), [(20, 24), (20, 48), (28, 32), (50, 60)])
def test_a_nearest_resize_that_misses_a_tie_is_named(size, length):
    inputs = [normal(1, 2, size, size), None, None, np.array([1, 2, length, length])]
    # As PyTorch exports its `nearest`.
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    graph = graph_of(Draft("Resize", inputs, options))
    report = audit(graph.model(), graph.feeds, graph.tensors)
    assert (report.verdict, report.first_bad.cause) == ("precision", "coordinate-tie")
