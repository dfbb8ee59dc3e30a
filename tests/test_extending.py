"""What the layout promises: an operator is one file, and its bugs are never the user's."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
import refnx.testing
from refnx.cli import main
from refnx.operators.registry import OPERATORS
from tests.support.models import model_of, normal

SOURCE = Path(refnx.__file__).parent

SQUARED_RELU = """
from softfloat.protocol import Tensor
from refnx.operators.registry import operator
from refnx.operators.traits import Trait

@operator("SquaredRelu", Trait.ELEMENTWISE)
def squared_relu(x: Tensor) -> Tensor:
    return x.apply("maximum", 0) * x
"""


@pytest.fixture
def add_operator(tmp_path, monkeypatch):
    """Puts a file where the package finds it, and gives a model of that operator with an input."""

    def add(source):
        (tmp_path / "squared_relu.py").write_text(source)
        monkeypatch.setattr(refnx.operators, "__path__", [str(tmp_path)])
        monkeypatch.setitem(OPERATORS, ("", "SquaredRelu"), [])
        exec((SOURCE / "operators" / "__init__.py").read_text(), vars(refnx.operators))
        feeds = {"x": normal(4, 50)}
        return model_of([helper.make_node("SquaredRelu", ["x"], ["y"])], feeds), feeds["x"]

    yield add
    del sys.modules["refnx.operators.squared_relu"]


def test_one_file_makes_an_operator_run_have_bounds_be_audited_and_be_forecast(add_operator):
    model, x = add_operator(SQUARED_RELU)
    y = np.maximum(x, 0) * x
    assert np.array_equal(refnx.Interpreter(model).run(None, {"x": x})[0], y)

    assert refnx.testing.gate(model, lambda x: np.maximum(x, 0) ** 2, examples=24).used
    with pytest.raises(AssertionError, match="beyond"):
        refnx.testing.assert_matches(y * np.float32(1 + 1e-6), model, x)

    for result, verdict in ((y, "ok"), (y * np.float32(1.001), "fault")):
        assert refnx.run_audit(model, inputs={"x": x}, outputs={"y": result}).verdict == verdict

    assert refnx.run_forecast(model, inputs={"x": x}).report.verdict == "ok"
    bad = refnx.run_forecast(model, inputs={"x": 300 * x}).report.first_bad
    assert (bad.op, bad.verdict, bad.cause) == ("SquaredRelu", "range", "overflow")


BUGGY = SQUARED_RELU.replace("* x", '* {}["slope"]')


@pytest.mark.parametrize("command", ["golden", "audit", "forecast"])
def test_an_operator_s_bug_is_an_internal_error(add_operator, command, tmp_path, capsys):
    model, x = add_operator(BUGGY)
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "dump.npz", x=x, y=x)
    own = {"golden": ["--out", tmp_path / "g"], "audit": ["--outputs", tmp_path / "dump.npz"]}
    assert main([*map(str, [command, "--model", tmp_path / "m.onnx", *own.get(command, [])])]) == 3
    said = capsys.readouterr().err
    for words in ("Traceback", "squared_relu.py", "KeyError", "(SquaredRelu)", "please report"):
        assert words in said
    assert not (tmp_path / "g").exists()


@pytest.mark.slow
def test_in_a_gate_it_is_no_verdict_on_the_kernel(add_operator, tmp_path):
    model, _ = add_operator(BUGGY)
    onnx.save(model, tmp_path / "m.onnx")
    test = "import squared_relu, refnx.testing\ndef test(): refnx.testing.gate('m.onnx', abs)"
    (tmp_path / "test_it.py").write_text(test)
    command = [sys.executable, "-B", "-m", "pytest", "-q"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 3
    assert "InternalError: node 'y' (SquaredRelu): KeyError" in run.stdout


def uses_of_names(source):
    """(whether it spells an operator's name, whether it tests a node's)."""
    names, tree = {name for _, name in OPERATORS}, ast.parse(source)
    calls = (n for n in ast.walk(tree) if isinstance(n, ast.Call))
    built = [call.args[0] for call in calls if ast.unparse(call.func) == "builder.node"]
    texts = (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in built)
    tests = (n for n in ast.walk(tree) if isinstance(n, ast.Compare | ast.Match | ast.Subscript))
    operands = (child for test in tests for child in ast.iter_child_nodes(test))
    return (
        any(isinstance(text, str) and set(text.split() or "-") <= names for text in texts),
        any(isinstance(n, ast.Attribute) and n.attr == "op" for n in operands),
    )


def test_only_pattern_matchers_name_operators():
    """Code that builds a graph, as front ends do, also spells the names of its nodes."""
    assert uses_of_names('SUMS = "Add Sum".split()') == (True, False)
    assert uses_of_names('"Norm" in node.op') == (False, True)
    offenders, builders = [], ("frontends/", "conformance/")
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        spells, tests = uses_of_names(path.read_text("utf-8"))
        if not name.startswith(("operators/", "fast/fusion/")):
            offenders += [name] * (tests or (spells and not name.startswith(builders)))
    assert offenders == []
