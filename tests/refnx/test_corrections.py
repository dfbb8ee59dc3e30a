"""Goldens that were written before an operator's recipe was corrected."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
from refnx.operators import corrections
from refnx.operators.corrections import Correction, numerics
from refnx.operators.registry import OPERATORS
from softfloat.protocol import Tensor
from tests.support.command import assert_refused, refnx_command
from tests.support.models import f32, model_of, normal

X = normal(64)
SUMMARY = "It multiplies by the reciprocal."


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], name=f"{output}_node", **attributes)


CHAIN = [node("Exp", "x", "a"), node("Softsign", "a", "b"), node("Tanh", "b", "y")]


def reciprocal_softsign(x: Tensor) -> Tensor:
    return x * (x.constant(1) / (abs(x) + 1))


def one_ulp_off(x: Tensor) -> Tensor:
    return x.apply("tanh").move(lambda bits: bits ^ 1)


@pytest.fixture(autouse=True)
def change(tmp_path, monkeypatch):
    """Changes a recipe. With a summary, that is a correction, and with none a bug."""
    monkeypatch.chdir(tmp_path)

    def change(op="Softsign", function=reciprocal_softsign, summary=SUMMARY):
        versions = [replace(version, function=function) for version in OPERATORS["", op]]
        monkeypatch.setitem(OPERATORS, ("", op), versions)
        if summary:
            table = [*corrections.CORRECTIONS, Correction(numerics() + 1, (op,), summary)]
            monkeypatch.setattr(corrections, "CORRECTIONS", table)

    return change


def write(nodes, outputs="y", *, x=X, out="g", functions=(), **options):
    model = model_of(nodes, {"x": x}, outputs, weights={"true": np.array(True)})
    model.functions.extend(functions)
    onnx.save(model, f"{out}.onnx")
    refnx.write_golden(f"{out}.onnx", out, inputs={"x": x}, **options)


def assert_names_the_correction(problem, tensor, node_name):
    for part in (f"tensor {tensor!r}", f"{node_name}' (Softsign)", f"correction {numerics()}"):
        assert part in problem
    assert problem.endswith(SUMMARY)


def test_the_table_is_numbered_in_order_and_names_real_operators():
    known = {f"{domain}.{op}" if domain else op for domain, op in OPERATORS}
    for number, correction in enumerate(corrections.CORRECTIONS, 2):
        assert correction.number == number
        assert set(correction.operators) <= known
    assert numerics() == len(corrections.CORRECTIONS) + 1


@pytest.mark.parametrize("keep", ["outputs", "all"])
def test_goldens_that_it_does_not_touch_still_verify(change, keep):
    write([node("Tanh", "x", "y")], out="without", keep=keep)
    write([node("Softsign", "x", "y")], x=f32(0, 1, -3), out="same_bits", keep=keep)
    change()
    assert refnx.verify("without")
    assert refnx.verify("same_bits")


@pytest.mark.parametrize(("keep", "tensor"), [("outputs", "y"), ("all", "b")])
def test_the_others_name_the_node_and_the_correction(change, keep, tensor):
    write(CHAIN, keep=keep)
    change()
    (problem,) = refnx.verify("g").problems
    assert_names_the_correction(problem, tensor, "b_node")
    assert refnx_command("verify", "g")[:2] == (1, f"g does not verify\n  {problem}\n")


def test_in_a_subgraph(change):
    port = helper.make_empty_tensor_value_info("s")
    branch = helper.make_graph([node("Softsign", "x", "s")], "branch", [], [port])
    write([node("If", ["true"], "y", then_branch=branch, else_branch=branch)])
    change()
    assert_names_the_correction(*refnx.verify("g").problems, "y", "s_node")


def test_in_a_function(change):
    body, opsets = [node("Softsign", "p", "q")], [helper.make_opsetid("", 24)]
    function = helper.make_function("own", "F", ["p"], ["q"], body, opsets)
    write([node("F", "x", "y", domain="own")], functions=[function])
    change()
    assert_names_the_correction(*refnx.verify("g").problems, "y", "")


def test_a_mismatch_after_the_corrected_node_is_still_found(change):
    write(CHAIN, keep="all")
    change()
    change("Tanh", one_ulp_off, summary=None)
    corrected, real = refnx.verify("g").problems
    assert_names_the_correction(corrected, "b", "b_node")
    assert real.startswith("the first tensor that differs, and that no correction explains, is 'y'")


@pytest.mark.parametrize("keep", ["outputs", "all"])
def test_a_mismatch_beside_the_corrected_node_is_not_put_down_to_it(change, keep):
    write([node("Tanh", "x", "y"), node("Softsign", "x", "z")], "yz", keep=keep)
    change()
    change("Tanh", one_ulp_off, summary=None)
    (problem,) = refnx.verify("g").problems
    assert problem.startswith("the first tensor that differs is 'y'")


def test_a_supplied_random_tensor_is_still_used(change):
    nodes = [node("RandomNormalLike", "x", "r"), node("Softsign", "r", "y")]
    model = model_of(nodes, {"x": f32(0, 0)})
    refnx.write_golden(model, "g", inputs={"x": f32(0, 0), "r": f32(1, -3)})
    change()
    assert refnx.verify("g", model=model)


def test_a_correction_explains_nothing_in_a_golden_written_after_it(change):
    change()
    write(CHAIN, keep="all")
    assert refnx.verify("g")
    change("Softsign", one_ulp_off, summary=None)
    (problem,) = refnx.verify("g").problems
    assert "correction" not in problem


def test_a_golden_from_a_later_refnx(change, monkeypatch, tmp_path):
    before = corrections.CORRECTIONS
    change()
    write(CHAIN)
    monkeypatch.setattr(corrections, "CORRECTIONS", before)
    assert json.loads((tmp_path / "g/manifest.json").read_text())["numerics"] == numerics() + 1
    assert_refused(refnx_command("verify", "g"), f"numerics {numerics() + 1} is unknown", "upgrade")
