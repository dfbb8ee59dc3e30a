"""Models from the Hugging Face hub and its cache, and clones that lack their Git LFS files."""

import json
import sys
from types import SimpleNamespace

import onnx
import pytest
from onnx import helper

import refnx
from refnx import RefnxError
from tests.support.command import assert_refused, refnx_command
from tests.support.hub_cache import cached
from tests.support.models import f32, model_of

X = {"x": f32(1, 1)}
OLD, NEW = "1" * 40, "2" * 40
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 8\n"


def save(path, *weights):
    model = model_of([helper.make_node("Mul", "xw", "y")], X, weights={"w": f32(*weights)})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def result(model):
    return refnx.Interpreter(model).run(None, X)[0].tolist()


@pytest.mark.parametrize("shared", [(), ("m.onnx",), ("m.data",), ("m.onnx", "m.data")], ids=str)
def test_each_file_may_be_its_repository_s_blob_or_a_shared_one(tmp_path, shared):
    source = save(tmp_path / "m.onnx", 2, 3)
    for name in ("m.data", "m.onnx"):
        path = cached(tmp_path / "cache", source.with_name(name), OLD, shared=name in shared)
    assert result(path) == [2, 3]


@pytest.mark.parametrize("target", ["secret", "cache/token", "cache/models--a--b/blobs/other"])
def test_a_link_in_the_cache_leads_nowhere_else(tmp_path, target):
    path = cached(tmp_path / "cache", save(tmp_path / "m.onnx", 2, 3), OLD, shared=True)
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / target).write_bytes(bytes(8))
    path.with_name("m.data").symlink_to(tmp_path / target)
    with pytest.raises(RefnxError, match="outside the model's folder"):
        result(path)


@pytest.fixture
def branches(tmp_path, monkeypatch):
    """A hub with two commits. A download moves `main` to the later one."""
    refs = {"main": OLD, "v1": OLD, "refs/pr/7": NEW, "a/b": NEW, OLD: OLD, NEW: NEW}
    save(tmp_path / OLD / "onnx/m.onnx", 2, 3)
    save(tmp_path / NEW / "onnx/m.onnx", 4, 5)

    def download(repo, file, revision=None):
        assert repo == "owner/repo"
        commit, refs["main"] = refs[revision or "main"], NEW
        return cached(tmp_path / "cache", tmp_path / commit / file, commit, file, shared=True)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))


@pytest.mark.usefixtures("branches")
@pytest.mark.parametrize(
    ("revision", "weights"),
    [
        ("", [2, 3]),
        ("@v1", [2, 3]),
        (f"@{NEW}", [4, 5]),
        ("@refs/pr/7", [4, 5]),
        ("@a%2Fb", [4, 5]),
    ],
)
def test_the_graph_and_its_weights_come_from_one_revision(revision, weights):
    assert result(f"hf://owner/repo{revision}/onnx/m.onnx") == weights


@pytest.mark.usefixtures("branches")
def test_a_golden_records_the_commit_and_outlives_its_branch(tmp_path):
    golden = refnx.write_golden("hf://owner/repo/onnx/m.onnx", tmp_path / "g").folder
    location = json.loads((golden / "manifest.json").read_text())["model"]["location"]
    assert location == f"hf://owner/repo@{OLD}/onnx/m.onnx"
    assert refnx.verify(golden)
    refnx.export(golden, tmp_path / "exported", format="onnx-test")
    assert refnx.verify(golden, model=tmp_path / "exported" / "model.onnx")


@pytest.mark.parametrize("name", ["a/b", "a/b@/m.onnx", "a/b@v1", "a/b/../m.onnx", "a/b//m.onnx"])
def test_a_malformed_name(name):
    with pytest.raises(RefnxError, match="expected hf://owner/repo/path or"):
        result(f"hf://{name}")


@pytest.mark.parametrize("size", [2, 1000])
def test_a_pointer_is_never_read_as_weights(tmp_path, size):
    """The smaller weight would fit in the pointer's text."""
    path = save(tmp_path / "m.onnx", *range(size))
    path.with_name("m.data").write_text(POINTER)
    outcome = refnx_command("golden", "--model", path, "--out", tmp_path / "g")
    assert_refused(outcome, "'m.data'", "git lfs pull")


def test_a_pointer_in_place_of_a_golden_s_tensor(tmp_path):
    golden = refnx.write_golden(save(tmp_path / "m.onnx", 2, 3), tmp_path / "g").folder
    for path in golden.glob("*.npy"):
        path.write_text(POINTER)
    assert ["git lfs pull" in problem for problem in refnx.verify(golden).problems] == [True] * 2
    assert_refused(refnx_command("diff", golden, golden), "git lfs pull")
