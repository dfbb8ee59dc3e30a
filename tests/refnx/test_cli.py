import errno
import io
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from refnx.cli import display, main
from refnx.engines.native import NativeEngine
from tests.support.command import assert_refused, refnx_command
from tests.support.models import f32, model_of

X = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with m.onnx and its external data."""
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Mul", ["x", "w"], ["[red]y\x1b[2J"])]
    model = model_of(nodes, {"x": X}, nodes[0].output, weights={"w": f32(1, 2, 3)})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return tmp_path


def golden(*options):
    return refnx_command("golden", "--model", "m.onnx", *options)


def test_golden_verify_and_diff():
    written = golden()
    assert written.out.startswith("wrote m.golden\ndigest ")
    assert refnx_command("verify", "m.golden").out.split()[-1] == written.out.split()[-1]
    assert refnx_command("diff", "m.golden", "m.golden").status == 0
    golden("--seed", 1, "--out", "other")
    differing = refnx_command("diff", "m.golden", "other")
    assert differing.status == 1
    assert "max ULP" in differing.out
    assert "[red]y\\x1b[2J" in differing.out


def test_diff_lists_only_what_differs():
    np.savez("a", same=X, other=X)
    np.savez("b", same=X, other=-X)
    lines = refnx_command("diff", "a.npz", "b.npz").out.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [["other", "6/6"], ["1", "of"]]


def test_a_mismatch_is_status_1(folder):
    golden()
    (folder / "m.data").write_bytes(bytes(12))
    outcome = refnx_command("verify", "m.golden")
    assert outcome.status == 1
    assert "\x1b" not in outcome.out


def test_each_way_to_give_an_input():
    np.save("x.npy", X)
    np.savez_compressed("x.npz", x=X)
    outcomes = {golden("--inputs", source) for source in ("x.npy", "x.npz", "x=x.npy", "m.golden")}
    assert [outcome.status for outcome in outcomes] == [0]


def test_long_runs_show_progress(monkeypatch):
    assert golden().err == ""
    monkeypatch.setattr(display, "LINE_INTERVAL", 0)
    assert golden().err == "refnx: 1 of 1 nodes\n"


def test_a_truncated_model(folder):
    os.truncate("m.onnx", 40)
    assert_refused(golden(), "m.onnx", "truncated")


def test_missing_or_short_external_data():
    os.truncate("m.data", 5)
    assert_refused(golden(), "m.onnx", "'m.data'", "5 bytes")
    os.remove("m.data")
    assert_refused(golden(), "m.onnx", "'m.data'", "no such file")


@pytest.mark.parametrize(
    ("arrays", "fragment"),
    [
        ({"image": X}, "no input 'image'; it takes 'x'"),
        ({}, "no value was given for input 'x'"),
        ({"x": X[:1]}, "input 'x': expected shape [2, 3], got [1, 3]"),
        ({"x": X.astype(np.int8)}, "input 'x': expected float32, got int8"),
        ({"x": np.array([print], object)}, "pickled"),
    ],
)
def test_wrong_inputs(arrays, fragment):
    np.savez("in.npz", **arrays)
    assert_refused(golden("--inputs", "in.npz"), fragment)


@pytest.mark.parametrize("name", ["in.npy", "in.npz"])
def test_an_input_file_cut_at_any_byte(name):
    (np.save if name == "in.npy" else np.savez)(name, X)
    for length in reversed(range(0, os.path.getsize(name), 7)):
        os.truncate(name, length)
        assert_refused(golden("--inputs", name), name)


def test_unsupported_operators_are_listed_at_once():
    ops = [("Foo", "x", "a", ""), ("Foo", "a", "b", ""), ("Bar", "b", "y", "org.example")]
    nodes = [helper.make_node(op, [a], [b], domain=domain) for op, a, b, domain in ops]
    onnx.save(model_of(nodes, {"x": X}), "m.onnx")
    assert_refused(golden(), "m.onnx", "Foo at opset 24 (2 nodes)", "org.example.Bar (1 node)")


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        (["--model", "absent.onnx"], "absent.onnx: no such file"),
        (["--model", "."], "a folder, not a model's file. Its ONNX files: 'm.onnx'"),
        (["--model", "hf://nothing"], "expected hf://owner/repo/path"),
        (["--arithmetic", "fuzzy"], "arithmetic must be one of"),
        (["--threads", "0"], "threads must lie between"),
        (["--dim", "batch=2"], "no free dimension 'batch'"),
    ],
)
def test_wrong_options(options, fragment):
    assert_refused(golden(*options), fragment)


@pytest.mark.parametrize("files_that_fit", range(3))
def test_a_full_disk_keeps_the_old_golden(folder, monkeypatch, files_that_fit):
    golden()
    before, room = sorted(folder.rglob("*")), iter(range(files_that_fit))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    assert_refused(golden("--seed", 1), "m.golden: No space left on device")
    assert sorted(folder.rglob("*")) == before
    assert refnx_command("verify", "m.golden").status == 0


def test_a_write_that_the_system_cuts_short(folder):
    resource = pytest.importorskip("resource")
    result = subprocess.run(
        [sys.executable, "-B", "-m", "refnx", "golden", "--model", "resblock"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (
        2,
        "refnx: error: resblock.golden: File too large\n",
    )
    assert {path.name for path in folder.iterdir()} == {"m.onnx", "m.data"}


def test_help_imports_nothing_heavy():
    code = "import sys, refnx.cli; refnx.cli.parser(); print({'numpy', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_engines_that_disagree_are_status_3(folder, monkeypatch):
    right = NativeEngine.apply
    monkeypatch.setattr(NativeEngine, "apply", lambda *given: right(*given).move(lambda x: x ^ 1))
    outcome = golden()
    assert outcome.status == 3
    assert all(part in outcome.err for part in ("Traceback", "(Mul)", "soft engine", "report it"))
    assert {path.name for path in folder.iterdir()} == {"m.onnx", "m.data"}


def test_a_name_beyond_the_terminal_s_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["golden", "--model", "m.onnx", "--out", "\u732b"]) == 0
    assert terminal.buffer.getvalue().startswith(b"wrote \\u732b")
