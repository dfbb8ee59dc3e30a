"""Outputs alone: what is said of a bad region, and `--bisect`."""

import json

import numpy as np
import onnx
import pytest

import refnx
from refnx.runners.base import Runner
from refnx.runners.registry import RUNNERS, open_runner
from tests.audit.support import findings, node, normal
from tests.support.command import refnx_command
from tests.support.models import model_of

X, W = normal(4, 8), normal(8, 8) / 8
# Where a faulty kernel starts among 500 nodes, and how many it has.
KERNELS = [(306, 1), (0, 2), (185, 3), (496, 4)]


def residual(blocks):
    """Five nodes to a block, with a skip connection round four."""
    nodes, last = [], "x"
    for i in range(blocks):
        nodes += [
            node("MatMul", f"{last} w", f"product{i}"),
            node("Tanh", f"product{i}", f"tanh{i}"),
            node("Mul", f"tanh{i} tenth", f"scaled{i}"),
            node("Neg", f"scaled{i}", f"negated{i}"),
            node("Add", f"{last} negated{i}", last := f"sum{i}"),
        ]
    return model_of(nodes, {"x": X}, [last], weights={"w": W, "tenth": np.float32([0.1])})


class Faulty(Runner):
    """NumPy, with a fault in the tensor `wrong` unless one of `fused` is exposed."""

    wrong, fused, runs = "", (), None

    def run(self, feeds, *, expose=False):
        shown = set(expose or ())
        self.runs.append(shown)
        values = {**self.model.graph.weights, **feeds}
        functions = {"MatMul": np.matmul, "Tanh": np.tanh, "Mul": np.multiply, "Add": np.add}
        for each in self.model.graph.nodes:
            y = functions.get(each.op, np.negative)(*map(values.get, each.inputs))
            broken = each.name == self.wrong and shown.isdisjoint(self.fused)
            values[each.name] = y + np.float32(0.25) if broken else y
        return {name: values[name] for name in (*self.output_names, *shown)}

    def record(self):
        return {"versions": {}, "device": "NumPy", "placement": {}}


@pytest.fixture
def plant(monkeypatch):
    def plant(wrong, fused=()):
        fields = {"wrong": wrong, "fused": fused, "runs": []}
        monkeypatch.setitem(RUNNERS, "cpu", (type("Planted", (Faulty,), fields), ()))
        return fields["runs"]

    return plant


def bisected(model, inputs=None):
    report = refnx.run_audit(model, inputs=inputs or {"x": X}, on="cpu", bisect=True)
    return report, json.loads(report.json())["bisect"]


@pytest.mark.parametrize(
    ("blocks", "start", "length"),
    [
        (8, 21, 1),
        (8, 15, 3),
        *(pytest.param(100, *kernel, marks=pytest.mark.slow) for kernel in KERNELS),
    ],
)
def test_a_fault_is_located_within_12_runs(plant, blocks, start, length):
    """One of a kernel of several nodes vanishes when a tensor inside that is exposed."""
    model = residual(blocks)
    kernel = [each.name for each in model.graph.node[start : start + length]]
    runs = plant(kernel[-1], kernel[:-1])
    report, search = bisected(model)
    assert (findings(report), search["region"]) == ([(kernel[-1], "fault", None)], kernel)
    assert report.first_bad.figures["region"] == (kernel if length > 1 else None)
    assert (set(kernel[:-1]) >= set(search["hidden_by"]), bool(search["hidden_by"])) == (
        True,
        length > 1,
    )
    assert len(search["runs"]) == len(runs) <= 12
    assert (runs[0], max(map(len, runs)) <= 8) == (set(), True)


def test_the_command_says_what_the_search_found(plant, tmp_path):
    onnx.save(residual(3), tmp_path / "m.onnx")
    command = ("audit", "--model", tmp_path / "m.onnx", "--on", "cpu", "--bisect")
    runs = plant("nothing")
    outcome = refnx_command(*command)
    assert (outcome.status, len(runs), "no bad region" in outcome.out) == (0, 1, True)
    plant("tanh1", ["product1"])
    outcome = refnx_command(*command, "--html", tmp_path / "r.html", "--extract", tmp_path / "case")
    assert (outcome.status, "vanishes" in outcome.out, "halve" in outcome.out) == (1, True, False)
    extracted = onnx.load(tmp_path / "case/model.onnx").graph.node
    assert [each.name for each in extracted] == ["product1", "tanh1"]


def test_later_samples_show_the_tensors_that_the_search_ended_on(plant):
    runs = plant("tanh2")
    report, search = bisected(residual(4), [{"x": X}, {"x": -X}])
    assert findings(report) == [("tanh2", "fault", None)]
    assert len(runs) == len(search["runs"]) + 2


def test_dumping_the_tensors_that_are_named_leads_to_the_node(plant):
    model, shown, sizes = residual(8), set(), []
    plant("scaled5")
    runner = open_runner("cpu", model)
    while True:
        outputs = runner.run({"x": X}, expose=shown)
        bad = refnx.run_audit(model, inputs={"x": X}, outputs=outputs).first_bad
        if not bad.figures["region"]:
            break
        assert repr(bad.figures["dump_next"][0]) in bad.advice
        assert "kernel" not in bad.advice
        sizes.append(len(bad.figures["region"]))
        shown.update(bad.figures["dump_next"])
    assert (bad.name, sizes[:4]) == ("scaled5", [40, 20, 10, 5])
    assert len(shown) <= 6


def test_one_wrong_row_of_a_batch_points_to_its_inputs(plant):
    model, fed = residual(4), X.copy()
    plant("nothing")
    fed[3, 5:] = 0
    outputs = open_runner("cpu", model).run({"x": fed})
    bad = refnx.run_audit(model, inputs={"x": X}, outputs=outputs).first_bad
    assert ("row 3 alone" in bad.detail, "row 3 of 'x'" in bad.advice, bad.cause) == (
        True,
        True,
        None,
    )
    outputs = {name: 1.01 * y for name, y in outputs.items()}
    assert "row" not in refnx.run_audit(model, inputs={"x": X}, outputs=outputs).first_bad.advice
