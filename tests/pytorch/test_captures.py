"""Capturing a run on one machine, and judging it on another."""

import json
import shutil
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import refnx  # noqa: E402
from refnx.torch import capture, run_audit  # noqa: E402
from tools.pytorch_faults import WrongResults  # noqa: E402

from .small_models import Block, normal, seeded  # noqa: E402

pytestmark = pytest.mark.slow

X = normal(2, 9, 32).half()


def faulty():
    return WrongResults(lambda op, count: (op, count) == ("aten.addmm", 1), "gain", 16)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture") / "run"
    with faulty():
        capture(seeded(Block).half(), (X,), folder, backward=True)
    return folder


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def test_the_command_judges_it_without_pytorch_as_the_live_audit_does(stored, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from refnx.cli import main; sys.exit(main())"
    options = ["--outputs", stored, "--json", tmp_path / "report.json"]
    done = subprocess.run([sys.executable, "-c", code, "audit", *options], capture_output=True)
    assert (done.returncode, b"mlp.0 at small_models.py" in done.stdout) == (1, True)
    with faulty():
        live = run_audit(seeded(Block).half(), (X,), backward=True)
    assert json.loads((tmp_path / "report.json").read_text()) == json.loads(live.json())


def test_capturing_needs_no_c_library(tmp_path, monkeypatch):
    def missing(*_, **__):
        raise AssertionError("the C engine was asked for")

    model = seeded(Block).half()
    with monkeypatch.context() as patch:
        patch.setattr("refnx.engines.native.NativeEngine.__init__", missing)
        capture(model, (X,), tmp_path / "run", backward=True, spec=seeded(Block).half())
    assert refnx.run_audit(outputs=tmp_path / "run").verdict == "ok"


def test_a_weight_is_stored_once(tmp_path):
    layer = seeded(lambda: torch.nn.Linear(256, 256))
    model = torch.nn.Sequential(*[layer] * 6)
    capture(model, (normal(1, 256),), tmp_path / "run")
    size = sum(file.stat().st_size for file in (tmp_path / "run").iterdir())
    assert layer.weight.nbytes < size < 1.2 * layer.weight.nbytes


def test_a_run_that_raises_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        capture(lambda x: (x + 1, 1 / 0), (X,), tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_files_is_not_written_over(folder):
    with pytest.raises(refnx.RefnxError, match="run"):
        capture(torch.relu, (X,), folder)
    assert refnx.run_audit(outputs=folder).verdict == "fault"


def edit(change):
    def damage(folder):
        content = json.loads((folder / "capture.json").read_text())
        change(content)
        (folder / "capture.json").write_text(json.dumps(content))

    return damage


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:999])


def flip(folder):
    data = bytearray((folder / "tensors.bin").read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "tensors.bin").write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut("tensors.bin"), "may be truncated"),
        (cut("graph.onnx"), "graph.onnx"),
        (cut("capture.json"), "capture.json"),
        (lambda folder: (folder / "graph.onnx").unlink(), "graph.onnx"),
        (flip, "tensors.bin.*damaged"),
        (edit(lambda content: content.update(format=2)), "format 2 is unknown"),
        (edit(lambda content: content["calls"].pop()), "belongs to no call"),
        (edit(lambda content: content["calls"][0].update(op=1)), "malformed"),
        (edit(lambda content: content["tensors"].popitem()), "lacks the tensor"),
    ],
)
def test_a_damaged_capture_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(refnx.RefnxError, match=message):
        refnx.run_audit(outputs=folder)


def test_a_capture_cannot_put_code_into_a_script(folder, tmp_path):
    def inject(content):
        for call in content["calls"]:
            call["overload"] += "(); print(1); abs"

    edit(inject)(folder)
    with pytest.raises(refnx.RefnxError, match="is not a name"):
        refnx.run_audit(outputs=folder, extract=tmp_path / "case")
    assert not (tmp_path / "case").exists()


@pytest.mark.parametrize("options", [{"model": "resblock"}, {"on": "cpu"}, {"bisect": True}])
def test_the_options_of_onnx_models_are_refused(stored, options):
    with pytest.raises(refnx.RefnxError, match="capture"):
        refnx.run_audit(outputs=stored, **options)
