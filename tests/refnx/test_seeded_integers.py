"""Seeded shapes, axes, counts and indices suit the node that reads them, or are asked for."""

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node

import refnx
from refnx import RefnxError
from refnx.frontends.sources import load_model
from refnx.inputs.samples import single_sample
from refnx.storage import seeded
from tests.support.models import model_of, normal


def ints(*shape):
    return np.zeros(shape, np.int64)


def model_with(op, *inputs, outputs=1, **attributes):
    feeds = {f"x{index}": x for index, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)]
    return model_of([make_node(op, names, results, **attributes)], feeds, results)


X = normal(1, 3, 4)
# fmt: off
MODELS = [
    model_with("Reshape", X, ints(2)),
    model_with("Reshape", X, ints(3)),
    model_with("Expand", X, ints(3)),
    model_with("ConstantOfShape", ints(4)),
    model_with("Tile", X, ints(3)),
    model_with("Resize", X, None, None, ints(3)),
    model_with("Split", X, ints(3), outputs=3, axis=-1),
    model_with("Squeeze", normal(2, 1, 3, 1), ints(2)),
    model_with("Unsqueeze", X, ints(3)),
    model_with("ReduceMean", X, ints(3)),
    model_with("Slice", normal(2, 3, 4), ints(3), ints(3), ints(3), ints(3)),
    model_with("Pad", X, ints(6), None, ints(3)),
    model_with("Range", ints(), ints(), ints()),
    model_with("CumSum", normal(5), ints()),
    model_with("TopK", X, ints(1), outputs=2),
    model_with("GatherND", X, ints(9, 2)),
    model_with("ScatterND", X, ints(9, 1), normal(9, 3, 4)),
    model_with("RoiAlign", normal(1, 2, 4, 4), normal(9, 4), ints(9)),
    model_with("NegativeLogLikelihoodLoss", normal(9, 1), ints(9)),
]
# fmt: on


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.graph.node[0].op_type)
def test_every_seed_gives_a_result(model):
    interpreter, loaded = refnx.Interpreter(model), load_model(model)
    for seed in range(6):
        assert interpreter.run(None, single_sample(loaded, None, seed, {}).feeds)[0].size


def test_a_shape_is_that_of_the_declared_output_and_its_golden_verifies(tmp_path):
    model = model_with("Reshape", X, ints(2))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", 1, [6, 2]))
    golden = refnx.write_golden(model, tmp_path / "golden")
    assert single_sample(load_model(model), golden.folder, None, {}).feeds["x1"].tolist() == [6, 2]
    assert refnx.verify(golden.folder, model=model)


@pytest.mark.parametrize("values", [[1], [1, 2**70], [1, 2.5], [[1], [2]]])
def test_a_damaged_list_is_refused(values):
    with pytest.raises(RefnxError):
        seeded.draw({"kind": "list", "values": values}, 0, "x", (2,), np.int64)


def computed_shape():
    """No rule can see through the Add what would suit the Reshape."""
    nodes = [make_node("Add", ["n", "five"], ["s"]), make_node("Reshape", ["x", "s"], ["y"], "r")]
    return model_of(nodes, {"x": X, "n": ints(2)}, weights={"five": np.array([5, 5])})


@pytest.mark.parametrize(
    "job",
    [
        refnx.write_golden,
        refnx.run,
        lambda model, _: refnx.run_audit(model, on="fast"),
        lambda model, _: refnx.run_audit(model, outputs={"y": X.reshape(2, 6)}),
    ],
    ids=["golden", "run", "audit of a run", "audit of a dump"],
)
def test_an_input_that_does_not_suit_its_node_is_asked_for(job, tmp_path):
    with pytest.raises(RefnxError, match=r"'r' \(Reshape\).* on input 'n', whose .* --inputs"):
        job(computed_shape(), tmp_path / "out")


def test_an_input_that_was_given_is_not_blamed_on_the_seed(tmp_path):
    with pytest.raises(RefnxError, match="Reshape") as raised:
        refnx.write_golden(computed_shape(), tmp_path, inputs={"n": ints(2)}, seed=0)
    assert "seed" not in str(raised.value)
