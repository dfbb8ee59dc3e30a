"""Choosing a device, distrusting it, and the cache, with a stand-in for ONNX Runtime."""

import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import refnx
from refnx.frontends.onnx_writer import FileWriter
from refnx.frontends.vit import graph
from refnx.storage.atomic import AtomicFolder
from refnx.vit import Backbone, backbone, cache
from tests.support.fake_ort import CUDA, DML, FakeOrt, gpu
from tests.vit.support import saved, tiny_weights

X = np.random.default_rng(0).standard_normal((1, 5, 160), np.float32)
CARDS = [gpu(0, "Integrated", 512), gpu(1, "Small", 2979), gpu(2, "Large", 8000)]


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(backbone, "_failures", [])
    monkeypatch.delenv("REFNX_VIT_DEVICE", raising=False)


@pytest.fixture
def ort(monkeypatch):
    return FakeOrt(CARDS, (DML, CUDA)).install(monkeypatch)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return saved(tiny_weights(), tmp_path_factory.mktemp("vit"))


def opened(checkpoint, **options):
    defaults = {"variant": "tokens", "heads": 2, "cache": checkpoint.parent / "cache"}
    return Backbone(checkpoint, **defaults | options)


def on_cpu(checkpoint):
    return opened(checkpoint, device="cpu").run(X)


def assert_same(a, b):
    assert (a.device, a.cache_key) == (b.device, b.cache_key)
    assert np.array_equal(a.outputs["features"], b.outputs["features"])


@pytest.mark.parametrize(
    ("cards", "providers", "expected"),
    [
        (CARDS, (DML, CUDA), "directml:2"),
        (CARDS[:2], (DML,), "directml:1"),
        (CARDS[:1], (DML, CUDA), "cuda"),
        (CARDS[:1], (DML,), "cpu"),
        ([], (), "cpu"),
    ],
)
def test_the_device_is_chosen(ort, checkpoint, caplog, cards, providers, expected):
    ort.devices, ort.providers = cards, providers
    assert opened(checkpoint).run(X).device == expected
    assert not caplog.messages


def test_it_needs_no_onnx_runtime(checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert opened(checkpoint).device == "cpu"


def test_only_the_documented_names_are_public(checkpoint):
    with opened(checkpoint, device="cpu") as running:
        names = [[n for n in dir(each) if n[0] != "_"] for each in (running, running.run(X))]
    assert names == [["cache_key", "close", "device", "run"], ["cache_key", "device", "outputs"]]


def test_a_device_can_be_forced(ort, checkpoint, monkeypatch):
    monkeypatch.setenv("REFNX_VIT_DEVICE", "directml:0")
    assert opened(checkpoint).device == "directml:0"
    assert ort.sessions[-1].settings["device_id"] == "0"
    assert opened(checkpoint, device="cpu").device == "cpu"
    with pytest.raises(refnx.RefnxError, match="choose from auto"):
        opened(checkpoint, device="gpu")


@pytest.mark.parametrize("arithmetic", ["exact", "stepwise", "a100"])
def test_an_honest_gpu_is_trusted(ort, checkpoint, arithmetic):
    ort.arithmetic = arithmetic
    result, plain = opened(checkpoint).run(X), on_cpu(checkpoint)
    assert (result.device, result.cache_key[:4], plain.cache_key[:4]) == (
        "directml:2",
        "gpu-",
        "cpu-",
    )
    assert 0 < np.abs(result.outputs["features"] - plain.outputs["features"]).max() < 0.05


def lost(x):
    raise RuntimeError("device removed")


def in_the_backbone(fault):
    return lambda results: [fault(x) if x.ndim == 3 else x for x in results]


FAULTS = [(lost, "device removed"), (lambda x: x * np.inf, "not finite")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"tamper": in_the_backbone(fault)}, message) for fault, message in FAULTS),
        ({"tamper": in_the_backbone(lambda x: x * 1.02)}, "relative error of 0.02"),
        ({"tamper": in_the_backbone(lambda x: x[:, 1:])}, "shape"),
        ({"broken": (DML,)}, "did not start"),
    ],
)
def test_a_gpu_that_fails_the_probe_is_not_used(ort, checkpoint, caplog, change, message):
    vars(ort).update(change)
    assert_same(opened(checkpoint).run(X), on_cpu(checkpoint))
    sessions = len(ort.sessions)
    assert opened(checkpoint, device="cuda").device == "cpu"
    assert len(ort.sessions) == sessions
    (notice,) = caplog.messages
    assert message in notice


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_failure_in_mid_job_finishes_on_the_cpu(ort, checkpoint, caplog, fault, message):
    first, second = opened(checkpoint), opened(checkpoint)
    assert first.run(X).cache_key == first.cache_key != on_cpu(checkpoint).cache_key
    ort.tamper = in_the_backbone(fault)
    assert_same(first.run(X), on_cpu(checkpoint))
    ort.tamper, runs = list, [session.runs for session in ort.sessions]
    for each in (first, second):
        assert_same(each.run(X), on_cpu(checkpoint))
        assert each.device == "cpu"
    assert runs == [session.runs for session in ort.sessions]
    (notice,) = caplog.messages
    assert message in notice


@pytest.mark.parametrize("x", [X[0], X * np.nan, X.astype(float), X[:, :0]])
def test_bad_input_is_not_held_against_the_gpu(ort, checkpoint, x):
    running = opened(checkpoint)
    with pytest.raises(refnx.RefnxError):
        running.run(x)
    assert running.run(X).device == "directml:2"


def test_a_bad_thread_count_is_not_held_against_the_gpu(ort, checkpoint):
    with pytest.raises(refnx.RefnxError, match="threads"):
        opened(checkpoint, threads=0)
    assert opened(checkpoint).device == "directml:2"


@pytest.mark.parametrize(("value", "message"), [(1e5, "too large"), (6e4, "overflows f16")])
def test_a_model_beyond_f16_runs_on_the_cpu(ort, checkpoint, tmp_path, caplog, value, message):
    weights = tiny_weights()
    weights["backbone.blocks.0.mlp.fc1.weight"][0] = value
    assert np.isfinite(opened(saved(weights, tmp_path)).run(X).outputs["features"]).all()
    assert message in caplog.text
    assert opened(checkpoint).device == "directml:2"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_cache_is_keyed_by_content_options_and_version(checkpoint, tmp_path, monkeypatch):
    def key(path=checkpoint, **options):
        return opened(path, device="cpu", cache=tmp_path / "cache", **options).cache_key

    weights = tiny_weights()
    keys = [key(), key(heads=4), key(patch_padding=0), key(variant="heatmaps")]
    with monkeypatch.context() as patch:
        patch.setattr(cache, "build", None)
        assert key(saved(weights, tmp_path)) == keys[0]
    weights["backbone.last_norm.bias"][0] += 1
    keys.append(key(saved(weights, tmp_path)))
    monkeypatch.setattr(graph, "VERSION", 0)
    assert len({*keys, key()}) == len(names(tmp_path / "cache")) == 6


def test_a_cancelled_build_or_a_full_disk_leaves_nothing(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(FileWriter, "finish", lambda *_: signal.default_int_handler(2, None))
    with pytest.raises(KeyboardInterrupt):
        opened(checkpoint, device="cpu", cache=tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(refnx.RefnxError, match="0 MB free"):
        opened(checkpoint, device="cpu", cache=tmp_path)
    assert names(tmp_path) == []


def test_only_a_killed_build_s_files_are_removed(checkpoint, tmp_path):
    script = (
        "import os, pathlib, sys, refnx.vit;"
        "pathlib.Path.rename = lambda *_: os._exit(9);"
        "_, path, cache = sys.argv;"
        "refnx.vit.Backbone(path, variant='tokens', heads=2, device='cpu', cache=cache)"
    )
    assert subprocess.run([sys.executable, "-c", script, checkpoint, tmp_path]).returncode == 9
    assert names(tmp_path)
    (tmp_path / ".refnx-partial-notes").mkdir()
    (tmp_path / "other.onnx").touch()
    with AtomicFolder(tmp_path / "living") as living:
        assert opened(checkpoint, device="cpu", cache=tmp_path, heads=4).device == "cpu"
        living.publish()
    assert names(tmp_path)[:-1] == [".refnx-partial-notes", "living", "other.onnx"]


@pytest.mark.skipif(sys.platform != "linux", reason="the paths are Linux's")
def test_the_default_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "REFNX_VIT_CACHE"):
        monkeypatch.delenv(name, raising=False)
    assert cache.default_folder() == tmp_path / ".cache/refnx/vit"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.default_folder() == tmp_path / "refnx/vit"
    monkeypatch.setenv("REFNX_VIT_CACHE", str(tmp_path))
    assert cache.default_folder() == tmp_path


def test_a_build_that_loses_a_race_uses_the_winner_s(checkpoint, tmp_path, monkeypatch):
    def overtaken(*arguments, **options):
        monkeypatch.setattr(cache, "build", refnx.vit.build)
        cache.build(*arguments, **options)
        opened(checkpoint, device="cpu", cache=tmp_path)

    monkeypatch.setattr(cache, "build", overtaken)
    assert_same(opened(checkpoint, device="cpu", cache=tmp_path).run(X), on_cpu(checkpoint))
    assert len(names(tmp_path)) == 1


def test_a_truncated_entry_is_built_again(checkpoint, tmp_path):
    opened(checkpoint, device="cpu", cache=tmp_path)
    os.truncate(next(tmp_path.glob("*/*.data")), 5000)
    assert_same(opened(checkpoint, device="cpu", cache=tmp_path).run(X), on_cpu(checkpoint))
    assert len(names(tmp_path)) == 1


def test_a_changed_checkpoint_is_not_filed_under_the_old_hash(ort, tmp_path):
    running = opened(saved(tiny_weights(), tmp_path))
    saved(tiny_weights() | {"more": np.ones(1)}, tmp_path)
    ort.tamper = in_the_backbone(lost)
    with pytest.raises(refnx.RefnxError, match="has changed"):
        running.run(X)
    assert len(names(tmp_path / "cache")) == 1
