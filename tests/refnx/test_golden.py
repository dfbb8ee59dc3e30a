import hashlib
import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
from refnx import RefnxError
from refnx.engines.library import library
from refnx.engines.native import NativeEngine
from refnx.errors import InternalError
from refnx.storage.golden_folders import open_tensors
from refnx.storage.manifest import digest_of, read
from softfloat.reductions import ARITHMETICS
from tests.support.models import assert_identical, f16, f32, model_of

COMMITTED = sorted((Path(__file__).parents[2] / "goldens").iterdir())
SMALL = {"H": 3, "W": 3}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture
def golden(tmp_path):
    return refnx.write_golden("resblock", tmp_path / "g", dims=SMALL, keep="all").folder


@pytest.mark.parametrize("folder", COMMITTED, ids=lambda path: path.name)
def test_committed_goldens_verify_with_the_soft_engine(folder):
    assert refnx.verify(folder, engine="soft").problems == []


@pytest.mark.parametrize("folder", COMMITTED, ids=lambda path: path.name)
def test_committed_goldens_verify_on_each_isa(folder, monkeypatch):
    for isa in library().isas:
        monkeypatch.setenv("REFNX_ISA", isa)
        assert refnx.verify(folder, threads=3).problems == []


def test_three_models_are_committed_in_every_arithmetic():
    made = [(m["model"]["location"], m["arithmetic"]) for m in map(manifest_of, COMMITTED)]
    # For 16 bits, the newer GPUs are these under other names.
    distinct = ARITHMETICS.keys() - {"ada", "h200", "b200"}
    assert made == sorted(product(["iresnet-tiny", "resblock", "vit-micro"], distinct))


def test_the_manifest_is_as_documented(golden):
    manifest, lines = manifest_of(golden), []
    for name, entry in manifest["tensors"].items():
        assert hashlib.sha256((golden / entry["file"]).read_bytes()).hexdigest() == entry["sha256"]
        assert list(np.load(golden / entry["file"]).shape) == entry["shape"] == [1, 64, 3, 3]
        if entry["role"] != "intermediate":
            lines.append(f"{entry['role']} {name.encode().hex()} float32 {entry['sha256']}\n")
    assert len(lines) == 2
    assert hashlib.sha256("".join(sorted(lines)).encode()).hexdigest() == manifest["digest"]


def test_the_digest_follows_the_tensors_and_nothing_else(golden, tmp_path):
    def digest(**options):
        return refnx.write_golden("resblock", tmp_path / "other", dims=SMALL, **options).digest

    same = [digest(), digest(engine="soft"), digest(threads=1), digest(inputs=golden)]
    assert set(same) == {manifest_of(golden)["digest"]}
    assert len({same[0], digest(seed=1), digest(arithmetic="stepwise")}) == 3


def test_every_type_and_any_name_is_stored(tmp_path):
    kinds = [ml_dtypes.bfloat16, np.float16, np.float64, np.int8, np.bool_]
    names = ["../a", "A", "a", "输入/\x1b[2J", "manifest.json"]
    feeds = {name: np.arange(3).astype(kind) for name, kind in zip(names, kinds, strict=True)}
    nodes = [helper.make_node("Identity", [name], [f"{name}."]) for name in names]
    model = model_of(
        nodes, feeds, [f"{name}." for name in names] + ["w", "a"], weights={"w": f32(1)[0]}
    )
    folder = refnx.write_golden(model, tmp_path / "g", inputs=feeds).folder
    for name, array in feeds.items():
        assert_identical(open_tensors(folder)[f"{name}."], array)
    assert refnx.verify(folder, model=model)
    assert [path.name for path in tmp_path.iterdir()] == ["g"]


def test_a_golden_moves_with_its_model_and_notices_new_weights(tmp_path):
    model = model_of(
        [helper.make_node("Mul", ["x", "w"], ["y"])], {"x": f32(0)}, weights={"w": f32(2)}
    )
    (tmp_path / "a").mkdir()
    onnx.save(
        model, tmp_path / "a/m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    refnx.write_golden(tmp_path / "a/m.onnx", tmp_path / "a/deep/g")
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert refnx.verify(moved / "deep/g")
    (moved / "w").write_bytes(f32(3).tobytes())
    changed, differs = refnx.verify(moved / "deep/g").problems
    assert "hash differs" in changed
    assert "'y'" in differs


def test_verify_names_the_first_tensor_that_differs(golden):
    manifest = manifest_of(golden) | {"arithmetic": "stepwise"}
    (golden / "manifest.json").write_text(json.dumps(manifest))
    (problem,) = refnx.verify(golden).problems
    assert problem.startswith("the first tensor that differs is 'norm1'")


def test_verify_notices_a_damaged_or_missing_file(golden):
    tensors = manifest_of(golden)["tensors"]
    path = golden / tensors["conv1"]["file"]
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    (golden / tensors["y"]["file"]).unlink()
    damaged, missing = refnx.verify(golden).problems
    assert "'conv1'" in damaged
    assert "missing" in missing


def test_verify_checks_the_seed(golden):
    (golden / "manifest.json").write_text(json.dumps(manifest_of(golden) | {"seed": 1}))
    assert refnx.verify(golden).problems == ["input 'x' is not what seed 1 gives"]


@pytest.mark.parametrize("key", ["format", "numerics"])
def test_a_later_version_is_refused(golden, key):
    (golden / "manifest.json").write_text(json.dumps(manifest_of(golden) | {key: 99}))
    with pytest.raises(RefnxError, match=f"{key} 99 is unknown"):
        refnx.verify(golden)


def test_a_later_format_is_refused_as_such_whatever_it_holds(golden):
    (golden / "manifest.json").write_text('{"format": 2, "novel": []}')
    with pytest.raises(RefnxError, match="format 2 is unknown to this refnx; a later one may"):
        refnx.verify(golden)
    with pytest.raises(RefnxError, match="left alone"):
        refnx.write_golden("resblock", golden, dims=SMALL)


def test_verify_checks_the_roles_against_the_model(golden):
    content = read(golden)
    tensors = content.tensors | {"y": replace(content.tensors["y"], role="intermediate")}
    altered = replace(content, tensors=tensors, digest=digest_of(tensors))
    (golden / "manifest.json").write_text(altered.text())
    (problem,) = refnx.verify(golden).problems
    assert "'y' is listed as an intermediate" in problem


def test_replacing_removes_only_the_old_golden_s_files(golden):
    (golden / "notes.txt").write_text("mine")
    refnx.write_golden("resblock", golden, dims=SMALL, seed=1)
    files = {entry["file"] for entry in manifest_of(golden)["tensors"].values()}
    assert set(contents(golden)) == files | {"manifest.json", "notes.txt"}
    assert refnx.verify(golden)


@pytest.mark.parametrize("name", ["data.npy", "manifest.json"])
def test_another_folder_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(RefnxError, match="not a golden"):
            refnx.write_golden("resblock", out)
    assert contents(tmp_path) == {name: b"{}"}


def test_an_interrupted_run_leaves_what_was_there(golden):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    before = contents(golden)
    for out in (golden, golden.parent / "new" / "g"):
        with pytest.raises(KeyboardInterrupt):
            refnx.write_golden("resblock", out, dims=SMALL, seed=1, keep="all", progress=interrupt)
    assert contents(golden) == before
    assert list(golden.parent.iterdir()) == [golden]


@pytest.mark.parametrize(
    ("method", "node"), [("reduce", "norm1"), ("apply", "norm1"), ("matmul", "conv1")]
)
def test_a_wrong_native_result_is_a_hard_error(tmp_path, monkeypatch, method, node):
    honest = getattr(NativeEngine, method)
    monkeypatch.setattr(
        NativeEngine, method, lambda *given: honest(*given).move(lambda bits: bits ^ 1)
    )
    with pytest.raises(InternalError, match=f"node '{node}'"):
        refnx.write_golden("resblock", tmp_path / "g")
    assert not list(tmp_path.iterdir())


def test_seeded_indices_are_in_range_and_masks_are_ones(tmp_path):
    feeds = {"ids": np.zeros(500, np.int64), "attention_mask": np.zeros(4, np.int64)}
    model = model_of(
        [helper.make_node("Gather", ["table", "ids"], ["y"])],
        feeds,
        weights={"table": f32(*range(7))},
    )
    tensors = open_tensors(refnx.write_golden(model, tmp_path / "g").folder)
    assert set(tensors["ids"]) == set(range(7))
    assert set(tensors["attention_mask"]) == {1}


def test_random_operators_draw_from_the_seed_or_take_what_is_supplied(tmp_path):
    nodes = [helper.make_node("RandomNormalLike", "x", "r"), helper.make_node("Add", "xr", "y")]
    model = model_of(nodes, {"x": f32(0, 0)})

    def written(seed, **supplied):
        inputs = {"x": f32(0, 0), **supplied}
        refnx.write_golden(model, tmp_path, inputs=inputs, seed=seed, keep="all")
        assert refnx.verify(tmp_path, model=model)
        return manifest_of(tmp_path)["seed"], open_tensors(tmp_path)["y"].tolist()

    assert written(None) == written(0)
    assert written(7) == (
        7,
        refnx.Interpreter(model, seed=7).run(None, {"x": f32(0, 0)})[0].tolist(),
    )
    assert written(7)[1] != written(0)[1]
    assert written(7, r=f32(1, 2)) == (7, [1, 2])


def test_a_sequence_is_not_silently_left_out(tmp_path):
    model = model_of([helper.make_node("SequenceConstruct", "x", "y")], {"x": f32(0)})
    with pytest.raises(RefnxError, match="a golden holds only tensors, and 'y'"):
        refnx.write_golden(model, tmp_path)


def test_diff_counts_ulps_across_zero_and_between_types(tmp_path):
    np.savez(
        tmp_path / "a",
        same=f32(np.nan),
        zero=f32(1, -1e-45),
        lost=f32(3, 4),
        half=f32(1),
        shape=f32(1),
    )
    np.savez(
        tmp_path / "b",
        same=f32(np.nan),
        zero=f32(1, 3e-45),
        lost=f32(6, np.inf),
        half=f16(1.001),
        shape=f32(),
    )
    same, zero, lost, half, shape = refnx.diff(tmp_path / "a.npz", tmp_path / "b.npz")
    assert same.equal
    assert (zero.differing, zero.first_index, zero.max_ulps) == (1, (1,), 3)
    assert (lost.non_finite, lost.max_absolute, lost.relative_l2) == (1, 3, 1)
    assert (half.max_ulps, half.note) == (1, "types float32 and float16")
    assert not shape.equal
