"""Malformed files and arguments raise RefnxError. An exception of any other type fails a test."""

import base64
import copy
import inspect
import io
import json
import os
import zipfile
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import refnx
from refnx import RefnxError
from refnx.storage.golden_folders import open_samples
from refnx.storage.manifest import read
from tests.support.models import f32, model_of

X = f32(1, 2)
JSON_VALUES = [
    None,
    True,
    -1,
    1 << 70,
    1.5,
    "",
    "\0",
    "\ud800",
    "a" * 300,
    [],
    [[]],
    [0, 1 << 70],
    {},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With m.onnx, which has each kind of seeded input and a free dimension."""
    monkeypatch.chdir(tmp_path)
    nodes = [
        helper.make_node("Gather", ["x", "ids"], "h"),
        helper.make_node("Add", ["h", "mask"], "y"),
    ]
    model = model_of(nodes, {"x": X, "ids": np.zeros(2, np.int64), "mask": X})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, "m.onnx")


def altered(content):
    """Copies with one value, at any depth, replaced or removed."""
    yield from JSON_VALUES
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content)):
            changed = copy.copy(content)
            for value in altered(content[key]):
                changed[key] = value
                yield changed
            del changed[key]
            yield changed


def read_all(path):
    return [dict(sample) for sample in open_samples(Path(path))]


def survives(path, *actions):
    refused = 0
    for content in altered(json.loads(Path(path).read_text())):
        Path(path).write_text(json.dumps(content))
        for action in actions:
            try:
                action()
            except RefnxError:
                refused += 1
    return refused


@pytest.mark.parametrize("name", ["0/manifest.json", "samples.json"])
def test_every_field_of_a_golden(name):
    refnx.write_golden("m.onnx", "g", inputs=[{"x": X}, {"x": -X}], seed=1)
    assert survives(f"g/{name}", lambda: refnx.verify("g", engine="soft"), lambda: read_all("g"))


@pytest.mark.slow
def test_every_field_of_a_dump():
    refnx.run("m.onnx", "d", dims={"n": 2}, keep="all")
    assert survives("d/manifest.json", lambda: refnx.run_audit("m.onnx", outputs="d").json())


def test_every_field_of_a_raw_index():
    refnx.export(refnx.write_golden("m.onnx", "g").folder, "raw", format="raw")
    assert survives("raw/index.json", lambda: read_all("raw"))


def test_every_field_of_polygraphy_s_json():
    np.save(file := io.BytesIO(), X)
    outputs = {"y": {"values": {"array": base64.b64encode(file.getvalue()).decode()}}}
    Path("p.json").write_text(json.dumps({"lst": [["runner", [{"outputs": outputs}]]]}))
    assert list(read_all("p.json")[0]) == ["y"]
    assert survives("p.json", lambda: read_all("p.json"))


def zipped(compression):
    def save(name):
        with zipfile.ZipFile(name, "w", compression) as archive, archive.open("x.npy", "w") as file:
            np.save(file, X)

    return save


SAVERS = {
    "x.npy": lambda name: np.save(name, X),
    "stored.npz": zipped(zipfile.ZIP_STORED),
    "deflated.npz": zipped(zipfile.ZIP_DEFLATED),
    "lzma.npz": zipped(zipfile.ZIP_LZMA),
    "x.pb": lambda name: onnx.save_tensor(numpy_helper.from_array(X, "x"), name),
    "x.safetensors": lambda name: safetensors.numpy.save_file({"x": X}, name),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SAVERS)
def test_a_flipped_bit_in_a_file_of_tensors(name, step):
    SAVERS[name](name)
    original = Path(name).read_bytes()
    assert read_all(name)
    for bit in range(0, 8 * len(original), step):
        data = bytearray(original)
        data[bit // 8] ^= 1 << bit % 8
        Path(name).write_bytes(data)
        with suppress(RefnxError):
            refnx.diff(name, name)


CALLS = {
    refnx.write_golden: {"model": "m.onnx", "out": "new"},
    refnx.run: {"model": "m.onnx", "out": "new"},
    refnx.verify: {"golden": "g"},
    refnx.diff: {"a": "g", "b": "g"},
    refnx.export: {"golden": "g", "out": "new", "format": "onnx-test"},
    refnx.vit.build: {"checkpoint": "m.onnx", "out": "new", "variant": "tokens"},
    refnx.vit.Backbone: {
        "checkpoint": "m.onnx",
        "variant": "tokens",
        "device": "cpu",
        "cache": ".",
    },
}
WRONG = [1.5, object(), [[1]], b"x", "a\0", "a" * 300, {"x": [[1], []]}, {"n": "2"}, {1: 1}]


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
def test_a_wrong_argument_is_refused_and_writes_nothing(function):
    refnx.write_golden("m.onnx", "g")
    before = sorted(os.listdir())
    for name, value in product(inspect.signature(function).parameters, WRONG):
        with pytest.raises(RefnxError):
            function(**CALLS[function] | {name: value})
    assert sorted(os.listdir()) == before


def test_a_bare_array_is_not_a_list_of_inputs():
    with pytest.raises(RefnxError, match="map names to arrays, but got a ndarray"):
        refnx.write_golden("m.onnx", "g", inputs=X)


def test_a_numpy_integer_is_a_seed():
    for function in (refnx.write_golden, refnx.run):
        assert read(function("m.onnx", function.__name__, seed=np.int64(3)).folder).seed == 3
