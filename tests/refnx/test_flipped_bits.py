"""A flipped bit in any file of a golden fails `verify`, unless the golden means the same."""

import json
import random
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
from refnx import RefnxError
from tests.support.models import f32, model_of

NPY_HEADER = 128


@pytest.fixture
def model(tmp_path):
    """It has each kind of seeded input, a given one, a random node, and names one bit apart."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["h0"]),
        helper.make_node("RandomUniformLike", ["x"], ["h1"]),
        helper.make_node("Sum", ["h0", "h1", "x", "mask"], ["y"]),
        helper.make_node("Identity", ["g"], ["\ud7f0\U0001f600"]),
    ]
    feeds = {"x": f32(*range(8)), "mask": f32(*range(8)), "ids": np.zeros(8, np.int64)}
    feeds["g"] = np.zeros(1, ml_dtypes.bfloat16)
    proto = model_of(nodes, feeds, ["y", *nodes[-1].output], weights={"table": f32(*range(7))})
    onnx.save(proto, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def written(model, samples=1):
    inputs = [{"g": np.array([n], ml_dtypes.bfloat16)} for n in range(samples)]
    golden = refnx.write_golden(model, model.parent / "g", inputs=inputs, seed=12, keep="all")
    assert refnx.verify(golden.folder)
    return golden.folder


def unnoticed(folder, path, bits):
    """The contents of `path` that still verify. An exception of any other type fails the test."""
    original = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for bit in bits:
            file.seek(at := bit // 8)
            file.write(bytes([original[at] ^ 1 << bit % 8]))
            with suppress(RefnxError):
                if refnx.verify(folder, engine="soft"):
                    yield path.read_bytes()
            file.seek(at)
            file.write(original[at : at + 1])


def assert_only_the_spelling_may_change(folder, path, step=1):
    original, bits = json.loads(path.read_bytes()), 8 * path.stat().st_size
    for content in unnoticed(folder, path, range(0, bits, step)):
        changed = json.loads(content)
        if "numerics" in original and changed["numerics"] in range(1, original["numerics"]):
            # No operator of this model was corrected, so an earlier refnx wrote just this golden.
            changed["numerics"] = original["numerics"]
        assert json.dumps(changed) == json.dumps(original), content.decode()


@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.slow)])
def test_in_the_manifest(model, step):
    folder = written(model)
    assert_only_the_spelling_may_change(folder, folder / "manifest.json", step)


def test_in_the_list_of_samples(model):
    folder = written(model, samples=2)
    assert_only_the_spelling_may_change(folder, folder / "samples.json")


@pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.slow)])
def test_in_a_tensor(model, step):
    folder = written(model)
    paths = sorted(folder.glob("*.npy"))
    assert len(paths) == 7
    for path in paths:
        assert not list(unnoticed(folder, path, range(0, 8 * path.stat().st_size, step)))


def test_anywhere_in_a_large_tensor_of_a_later_sample(tmp_path):
    inputs = [{"x": np.full((1, 64, 16, 16), n, np.float32)} for n in range(2)]
    folder = refnx.write_golden("resblock", tmp_path / "g", inputs=inputs).folder
    for path in sorted(folder.glob("1/*.npy")):
        size = 8 * path.stat().st_size
        bits = [size - 1, *random.Random(0).sample(range(8 * NPY_HEADER, size), 10)]
        assert not list(unnoticed(folder, path, bits))
