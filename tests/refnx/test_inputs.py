"""Inputs in the forms that users keep them."""

import base64
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import refnx
from refnx import RefnxError
from refnx.storage.golden_folders import open_samples, open_tensors
from refnx.storage.onnx_tensors import code_of_dtype
from tests.support.command import assert_refused, refnx_command
from tests.support.models import assert_identical, f32, model_of

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 7
K = np.array([1, 0])
POLYGRAPHY = Path(__file__).parents[3] / "shared" / "data" / "polygraphy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Gather", ["x", "k"], ["y"])]
    onnx.save(model_of(nodes, {"x": X, "k": K}), "m.onnx")


def golden(*inputs):
    return refnx_command("golden", "--model", "m.onnx", "--inputs", *inputs)


def identity(dtype, shape):
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": np.zeros((), dtype)})
    code = code_of_dtype(np.dtype(dtype))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", code, shape))
    return model


def stored(model, **options):
    return open_tensors(refnx.write_golden(model, "g", **options).folder)


def polygraphy_array(array):
    np.save(file := io.BytesIO(), array)
    return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}


def write_every_form():
    for name in ("arrays", "bytes", "named", "zoo/test_data_set_0"):
        os.makedirs(name)
    np.savez("in.npz", k=K, x=X)
    np.savez("unnamed.npz", X, K)
    np.savez("odd.npz", x=np.asfortranarray(X).astype(">f4"), k=K.astype(">i8"))
    safetensors.numpy.save_file({"x": X, "k": K}, "in.safetensors")
    Path("in.json").write_text(json.dumps([{"x": polygraphy_array(X), "k": polygraphy_array(K)}]))
    for position, (name, array) in enumerate({"x": X, "k": K}.items()):
        np.save(f"arrays/{name}.npy", array)
        array.tofile(f"bytes/{name}.bin")
        onnx.save_tensor(numpy_helper.from_array(array, name), f"named/input_{1 - position}.pb")
        onnx.save_tensor(numpy_helper.from_array(array), f"zoo/test_data_set_0/input_{position}.pb")
    onnx.save_tensor(numpy_helper.from_array(X), "zoo/test_data_set_0/output_0.pb")


@pytest.mark.parametrize(
    "inputs",
    [
        "in.npz", "unnamed.npz", "odd.npz", "in.safetensors", "in.json", "arrays", "bytes", "named",
        "zoo", "zoo/test_data_set_0", "named/input_0.pb x=bytes/x.bin", "k=in.npz x=arrays/x.npy",
    ],
)  # fmt: skip
def test_every_form_gives_the_same_golden(inputs):
    write_every_form()
    digest = refnx.write_golden("m.onnx", "g", inputs={"x": X, "k": K}).digest
    assert golden(*inputs.split()) == (0, f"wrote m.golden\ndigest {digest}\n", "")


@pytest.mark.parametrize("name", ["in.safetensors", "in.json", "named/input_1.pb", "bytes/x.bin"])
def test_a_file_cut_anywhere_is_refused_by_name(name):
    write_every_form()
    for length in reversed(range(0, os.path.getsize(name), 11)):
        os.truncate(name, length)
        assert_refused(golden(f"x={name}", "k=in.npz"), name)


def test_pickles_are_refused_in_any_wrapping():
    Path("a.pkl").write_bytes(pickle.dumps(X))
    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(X))
    Path("a.json").write_text(json.dumps([{"x": {"tensor": "gAI="}}]))
    Path("b.json").write_text(json.dumps([{"x": polygraphy_array(np.array([print]))}]))
    for name in ("a.pkl", "a.pt", "a.json", "b.json"):
        assert_refused(golden(name), name, "pickled")


def test_bfloat16_from_every_form_that_can_hold_it():
    x = X.astype(ml_dtypes.bfloat16)
    np.save("void.npy", x)
    np.save("bits.npy", x.view(np.uint16))
    x.tofile("x.raw")
    safetensors.numpy.save_file({"x": x}, "x.safetensors")
    for name in ("void.npy", "bits.npy", "x.raw", "x.safetensors"):
        assert_identical(stored(identity(x.dtype, x.shape), inputs=name)["y"], x)


def test_raw_bytes_settle_one_free_size():
    X.tofile("x.bin")
    assert stored(identity("f4", ["n", 2]), inputs="x.bin")["y"].shape == (3, 2)
    free = identity("f4", ["n", "h", "w"])
    assert stored(free, inputs="x.bin", dims={"h": 2})["y"].shape == (1, 2, 3)
    with pytest.raises(RefnxError, match="give sizes with --dim"):
        stored(free, inputs="x.bin")
    with pytest.raises(RefnxError, match=r"24 bytes, but float32 .* needs a multiple of 16"):
        stored(identity("f4", ["n", 4]), inputs="x.bin")


def test_a_conversion_gives_a_notice_and_the_same_golden():
    np.savez("wide.npz", x=np.arange(6).reshape(2, 3) / 7, k=K.astype(np.int32))
    outcome = golden("wide.npz")
    assert refnx.write_golden("m.onnx", "g", inputs={"x": X, "k": K}).digest in outcome.out
    assert outcome.err.splitlines() == [
        "refnx: input 'x' is converted from float64 to float32, which rounds 5 of 6 values",
        "refnx: input 'k' is converted from int32 to int64, with no change",
    ]


@pytest.mark.parametrize(
    ("dtype", "safe", "unsafe"),
    [
        ("f4", np.inf, 1e39), ("f2", np.float32(65519), np.float32(65520)), ("i4", -5, 2**31),
        ("u8", 5, -1), ("i8", 3.0, 0.5), ("i8", -(2.0**63), 2.0**63), ("i8", 0.0, np.nan),
        ("f4", 2**24, 2**24 + 1), ("f8", 2**53, 2**53 + 1), ("?", 1, 2),
    ],
)  # fmt: skip
def test_a_conversion_that_would_lose_a_value_is_refused(dtype, safe, unsafe):
    model = identity(dtype, [])
    assert_identical(stored(model, inputs={"x": safe})["y"], np.array(safe).astype(dtype))
    with pytest.raises(RefnxError, match=r"input 'x': .* cannot hold its value"):
        stored(model, inputs={"x": unsafe})


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((1, 4, 5, 3), "It looks transposed: try x.transpose(0, 3, 1, 2)"),
        ((4, 5, 3), "It looks transposed: try x[None].transpose(0, 3, 1, 2)"),
        ((3, 4, 5), "It lacks the batch axis: try x[None]"),
        ((1, 4, 4, 5), "got [1, 4, 4, 5]"),
    ],
)
def test_a_wrong_layout_is_explained(shape, advice):
    with pytest.raises(RefnxError) as caught:
        stored(identity("f4", ["n", 3, "h", "w"]), inputs={"x": np.zeros(shape, "f4")})
    assert str(caught.value).endswith(advice)


def test_seeded_inputs_suit_the_model():
    shapes = {
        "ids": (onnx.TensorProto.INT64, ["batch", "tokens"]),
        "ids_lengths": (onnx.TensorProto.INT64, ["batch"]),
        "speed": (onnx.TensorProto.FLOAT, [1]),
        "image": (onnx.TensorProto.FLOAT, ["batch", "channels", "s0", "2*s0"]),
        "cache": (onnx.TensorProto.FLOAT, ["batch", "past_sequence_length"]),
    }
    nodes = [
        helper.make_node("Constant", [], ["half"], value=numpy_helper.from_array(np.ones(5, "f2"))),
        helper.make_node("Cast", ["half"], ["table"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["ids"], ["moved"]),
        helper.make_node("Gather", ["table", "moved"], ["y"]),
        helper.make_node("Conv", ["image", "w"], ["z"]),
    ]
    model = model_of(nodes, {}, ["y", "z"], weights={"w": np.ones((1, 7, 1, 1), "f4")})
    model.graph.input.extend(helper.make_tensor_value_info(n, *kind) for n, kind in shapes.items())
    tensors = stored(model, dims={"tokens": 99})
    assert set(tensors["ids"][0]) == set(range(5))
    assert (tensors["ids_lengths"].tolist(), tensors["speed"].tolist()) == ([99], [1])
    assert (tensors["image"].shape, tensors["cache"].shape) == ((1, 7, 32, 64), (1, 0))
    assert refnx.verify("g", model=model)


def test_one_of_polygraphy_s_runs_is_chosen_by_name():
    runs = [
        [name, [{"outputs": {"y": {"values": polygraphy_array(f32(value))}}}]]
        for value, name in enumerate(["trt-runner-N0", "onnxrt-runner-N0"])
    ]
    Path("out.json").write_text(json.dumps({"lst": runs}))
    assert open_tensors(Path("out.json#onnxrt"))["y"] == 1
    with pytest.raises(RefnxError, match="'trt-runner-N0', 'onnxrt-runner-N0'; choose one"):
        open_tensors(Path("out.json"))


@pytest.mark.skipif(not POLYGRAPHY.is_dir(), reason="no Polygraphy samples in ../shared")
@pytest.mark.parametrize("layout", [".json", "_dir"])
def test_files_that_polygraphy_wrote(layout):
    inputs, outputs = POLYGRAPHY / f"inputs{layout}", POLYGRAPHY / f"outputs{layout}"
    refnx.write_golden(POLYGRAPHY / "tiny.onnx", "g", inputs=inputs, keep="all")
    rows = refnx.diff("g", outputs)
    assert [(row.sample, row.name) for row in rows] == [
        (sample, name) for sample in (0, 1) for name in ("mm", "half", "y")
    ]
    assert max(row.max_ulps for row in rows) <= 1
    first, second = open_samples(inputs)
    assert (first["x"] != second["x"]).any()


def test_a_seeded_input_is_held_to_the_limit_on_size(monkeypatch):
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "1000")
    with pytest.raises(RefnxError, match="input 'x': 6,400 elements in one tensor exceed"):
        refnx.write_golden("resblock", "golden", dims={"H": 10, "W": 10})


def test_a_missing_input_points_to_the_seed():
    model = model_of([helper.make_node("Gather", ["x", "k"], ["y"])], {"x": X, "k": K})
    with pytest.raises(RefnxError, match="input 'k'; --seed draws what is missing"):
        refnx.write_golden(model, "golden", inputs={"x": X})
