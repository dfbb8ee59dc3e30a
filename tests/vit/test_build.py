"""`refnx vit`, the built-in models and the audit's lines."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refnx
from refnx.frontends.sources import load_model
from refnx.frontends.vit.output_metrics import POSE_METRICS
from refnx.frontends.vit.pickles import read_pickle
from refnx.reports.outputs import summarise
from tests.support.command import assert_refused, refnx_command
from tests.vit.support import assert_precision_rules, saved, tiny_weights

FC1 = "backbone.blocks.1.mlp.fc1.weight"


def vit(checkpoint, *options):
    out = checkpoint.parent / "m.onnx"
    defaults = ("--variant", "heatmaps", "--heads", 2, "--out", out)
    return refnx_command("vit", "--checkpoint", checkpoint, *defaults, *options)


def test_the_mixed_graph_follows_the_rules_and_is_the_built_in(tmp_path):
    assert vit(saved(tiny_weights(), tmp_path)).status == 0
    assert_precision_rules(tmp_path / "m.onnx")
    built, built_in = (
        refnx.write_golden(model, tmp_path / "golden")
        for model in (tmp_path / "m.onnx", "vit-tiny")
    )
    # Goldens of a built-in model must verify for ever.
    pinned = "a2756ff2bce2d637a1de194570429415a8f680dce63b712b18e042c73c3a506b"
    assert built.digest == built_in.digest == pinned


def test_weights_are_rounded_to_nearest(tmp_path):
    weights = tiny_weights()
    weights[FC1][3, :3] = 65519, 1 + 2**-11, 1 + 3 * 2**-11
    assert vit(saved(weights, tmp_path)).status == 0
    stored = load_model(tmp_path / "m.onnx").graph.weights[FC1]
    assert stored[:3, 3].tolist() == [65504, 1, 1 + 2**-9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({FC1: None}, f"{FC1!r} is missing"),
        ({FC1: None, f"module.{FC1}": np.ones(1)}, "but it has 'module.backbone"),
        ({"backbone.blocks.3.norm1.bias": np.ones(160)}, "'backbone.blocks.2.norm1.weight' is mis"),
        ({FC1: np.ones((160, 640))}, f"{FC1!r} has shape [160, 640], where [any, 160] is needed"),
        ({FC1: np.full((640, 160), -65520.0)}, f"{FC1!r}: it holds 65520, which is too large"),
        ({FC1: np.full((640, 160), np.nan)}, f"{FC1!r}: it holds an infinity or a NaN"),
        ({FC1: np.ones((640, 160), np.int8)}, f"{FC1!r}: its type is int8"),
        ({"backbone.blocks.0.gamma_1": np.ones(160)}, "no place for 'backbone.blocks.0.gamma_1'"),
        ({"keypoint_head.deconv_layers.0.bias": np.ones(32)}, "no place for"),
    ],
)
def test_a_bad_weight_is_named_and_nothing_is_written(tmp_path, change, message):
    weights = {name: x for name, x in (tiny_weights() | change).items() if x is not None}
    checkpoint = saved(weights, tmp_path)
    assert_refused(vit(checkpoint), message)
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_bad_requests(tmp_path, monkeypatch):
    checkpoint = saved(tiny_weights(), tmp_path)
    assert_refused(vit(checkpoint, "--heads", 3), "160 does not divide into 3 heads")
    assert_refused(vit(checkpoint, "--patch-padding", 8), "0 to 7")
    assert_refused(vit(checkpoint, "--out", checkpoint), "would replace the checkpoint")
    assert_refused(vit(checkpoint, "--out", tmp_path), "a folder is in the way")
    assert_refused(vit(checkpoint, "--out", tmp_path.anchor), "a folder is in the way")
    assert_refused(vit(checkpoint, "--variant", "hmr2"), "'smpl_head.transformer.")
    assert_refused(vit(tmp_path / "absent"), "no such file")
    with pytest.raises(refnx.RefnxError, match="no multiple of 64"):
        refnx.vit.build(checkpoint, tmp_path / "m.onnx", variant="tokens")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5 << 20))
    assert_refused(vit(checkpoint), "the disk has 5 MB free")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    assert_refused(vit(checkpoint), "truncated")
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_a_pickle_s_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    assert read_pickle(pickle.dumps({"trap": Trap(), "n": (1, "a")})) == {
        "trap": None,
        "n": (1, "a"),
    }
    assert not list(tmp_path.iterdir())


def test_nesting_costs_no_more_than_its_bytes():
    # A key of 2**100000 leaves, which hashing would never finish.
    assert read_pickle(b"}K\x01" + b"2\x86" * 100_000 + b"K\x02s.") == {}


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_pickle_raises_only_what_is_documented(data):
    content = {"a": [1, 2.0, {3}], "b": {"c": (np.ones(2), SimpleNamespace(d=b"e"))}}
    damaged = bytearray(pickle.dumps(content, data.draw(st.integers(0, 5))))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        result = read_pickle(bytes(damaged))
    except refnx.RefnxError:
        return
    assert not isinstance(result, dict) or all(isinstance(key, str) for key in result)


def test_the_summary_counts_moved_peaks():
    expected = np.zeros((1, 17, 64, 48), np.float32)
    expected[:, :, 10, 20] = 1
    actual = expected.copy()
    assert (
        summarise("heatmaps", expected, actual, POSE_METRICS).lines()[1]
        == "heatmaps: 0 of 17 peaks moved"
    )
    actual[0, 2, 13, 24] = actual[0, 5, 10, 21] = 2
    summary = summarise("heatmaps", expected, actual, POSE_METRICS)
    assert summary.lines()[1] == "heatmaps: 2 of 17 peaks moved, by up to 5 px"
    assert summary.data()["peaks_moved"] == 2


def test_the_summary_shows_the_worst_token():
    expected = np.ones((1, 100, 4), np.float32)
    actual = expected.copy()
    actual[0, 7, 1:] = 0
    figures = summarise("features", expected, actual, POSE_METRICS).data()
    assert figures["token_cosine"] == 0.5
    assert figures["cosine"] > 0.99
