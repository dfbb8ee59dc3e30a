"""`refnx conformance` on devices whose faults are known."""

import json
import re

import pytest
from onnx import defs

import refnx
from refnx.conformance.catalogue import CASES
from refnx.operators.registry import OPERATORS
from refnx.runners.registry import RUNNERS
from tests.conformance.devices import Faulty, Stepwise
from tests.support.command import assert_refused, refnx_command
from tests.support.models import needs_newest_onnx


@pytest.fixture(autouse=True)
def _devices(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RUNNERS, "faulty", (Faulty, ()))
    monkeypatch.setitem(RUNNERS, "stepwise", (Stepwise, ()))


def test_each_failure_is_put_down_to_its_own_operator(tmp_path):
    operators = ("--operators", "Abs", "Relu", "Sin", "Sinh", "Tan", "Tanh")
    files = ("--json", "r.json", "--html", "r.html")
    outcome = refnx_command("conformance", "--on", "faulty", "--types", "f16", *operators, *files)
    rows = {row["operator"]: row for row in json.loads((tmp_path / "r.json").read_text())["rows"]}
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "Abs": "ok",
        "Relu": "fault",
        "Sin": "error",
        "Sinh": "error",
        "Tan": "unsupported",
        "Tanh": "ok",
    }
    assert outcome.status == 1
    assert "crashed (exit status 7)" in rows["Sin"]["detail"]
    assert "&lt;b&gt;failed" in (tmp_path / "r.html").read_text("utf-8")
    folders = sorted(path.name for path in (tmp_path / "faulty.failures").iterdir())
    assert folders == ["Relu-f16", "Sin-f16", "Sinh-f16"]

    case = tmp_path / rows["Relu"]["reproducer"]
    again = refnx.run_audit(case / "model.onnx", inputs=case / "test_data_set_0", on="faulty")
    assert again.verdict == "fault"


@pytest.mark.slow
def test_a_hang_is_an_error():
    report = refnx.run_conformance("faulty", operators=["Cos"], types=["f32"], timeout=15)
    assert report.verdict == "error"
    assert "no result within 15 s" in report.rows[0].detail


def test_a_narrow_accumulator_and_its_order_are_named():
    (row,) = refnx.run_conformance("stepwise", operators=["MatMul"], types=["f16"]).rows
    assert (row.verdict, row.cause) == ("precision", "fp16-accumulation")
    assert row.order.startswith("f16 accumulator; term by term")


def test_a_run_that_judges_nothing_does_not_pass():
    command = ("conformance", "--on", "faulty", "--types", "f32", "--operators")
    assert [refnx_command(*command, name).status for name in ("Tan", "Abs")] == [1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--operators", "Softmx"], "did you mean 'Softmax'"),
        (["--timeout", "0"], "timeout must be"),
        (["--operators", "Upsample", "--types", "bf16"], "there is no case"),
    ],
)
def test_bad_arguments(options, message):
    assert_refused(refnx_command("conformance", "--on", "faulty", *options), message)


@needs_newest_onnx
def test_every_operator_that_computes_with_floats_has_a_case():
    def takes_floats(name):
        return any("tensor(float)" in port.types for port in defs.get_schema(name).inputs)

    ours = {name for domain, name in OPERATORS if not domain and defs.has(name)}
    missing = set(filter(takes_floats, ours)) - {case.operator for case in CASES}
    # Random operators, control flow, containers, shapes, and those whose only floats are scales.
    others = "Bernoulli|Multinomial|Random|Loop|Scan|Optional|.*Sequence|Shape|Size|QLinear"
    assert [name for name in missing if not re.match(others, name)] == []


@pytest.mark.slow
def test_the_reference_itself_has_no_failure():
    class Exact(Faulty):
        def run(self, feeds, *, expose=False):
            results = refnx.Interpreter(self.model).run(None, feeds)
            return dict(zip(self.output_names, results, strict=True))

    RUNNERS["faulty"] = (Exact, ())
    report = refnx.run_conformance("faulty")
    assert report.failures == []
    assert sum(row.verdict == "ok" for row in report.rows) > 500
