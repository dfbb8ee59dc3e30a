"""Goldens of several samples, and exports."""

import errno
import json
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import refnx
from refnx import RefnxError
from tests.refnx.test_ffw import WHOLE
from tests.support.command import assert_refused, refnx_command
from tests.support.models import assert_identical, f32, model_of, needs_newest_onnx

SAMPLES = [{"x": f32(n, 1), "../X": f32(3, 5)} for n in range(11)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """m.onnx, whose outputs are not in the order of its nodes, and its external data."""
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Add", ["x", "../X"], ["s"]), helper.make_node("Mul", "sw", ["y"])]
    model = model_of(nodes, SAMPLES[0], ["y", "s"], weights={"w": f32(2)})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)


def write(samples, out="g"):
    return refnx.write_golden("m.onnx", out, inputs=samples)


def tree(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_each_sample_is_the_golden_that_it_would_be_alone():
    whole = write(SAMPLES)
    assert refnx.verify("g").digest == whole.digest == write("g", "again").digest
    assert refnx.verify("g/10").digest == write(SAMPLES[10], "alone").digest != whole.digest


def test_files_for_one_input_are_samples_and_a_lone_one_serves_all():
    for name, array in [("a", f32(0, 1)), ("b", f32(1, 1)), ("c", np.array([3.0, 5.0]))]:
        np.save(name, array)
    command = ("golden", "--model", "m.onnx", "--inputs", "x=a.npy", "../X=c.npy", "x=b.npy")
    outcome = refnx_command(*command)
    assert write(SAMPLES[:2]).digest in outcome.out
    assert outcome.err.count("converted") == 1
    assert_refused(refnx_command(*command, "x=a.npy", "../X=c.npy"), "2 samples", "another has 3")
    assert_refused(refnx_command(*command, "g/0"), "given twice")


def test_a_folder_of_numbered_arrays_is_samples_in_numerical_order():
    os.mkdir("xs")
    for index, sample in enumerate(SAMPLES):
        np.save(f"xs/{index}", sample["x"])
    np.save("other", SAMPLES[0]["../X"])
    outcome = refnx_command("golden", "--model", "m.onnx", "--inputs", "x=xs", "../X=other.npy")
    assert outcome.out == f"wrote 11 samples to m.golden\ndigest {write(SAMPLES).digest}\n"
    assert_refused(refnx_command("golden", "--model", "m.onnx", "--inputs", "x="), "names no file")


def test_verify_notices_a_sample_that_is_missing_or_replaced():
    write(SAMPLES[:3])
    shutil.rmtree("g/2")
    write(SAMPLES[5], "g/0")
    assert refnx.verify("g").problems == [
        "sample 0 is not the one that samples.json lists",
        "sample 2 is missing",
    ]


def test_diff_goes_sample_by_sample():
    write(SAMPLES[:2])
    write([SAMPLES[0], SAMPLES[2]], "h")
    assert {row.sample for row in refnx.diff("g", "h") if not row.equal} == {1}
    assert "1: y" in refnx_command("diff", "g", "h").out
    assert_refused(refnx_command("diff", "g", "h/0"), "2 samples")


def test_any_number_of_samples_replaces_any_other():
    for count in (3, 2, 1, 2):
        write(SAMPLES[count : 2 * count])
        write(SAMPLES[count : 2 * count], "h")
        assert {p.relative_to("g"): data for p, data in tree("g").items()} == {
            p.relative_to("h"): data for p, data in tree("h").items()
        }
        shutil.rmtree("h")
    Path("g/1/notes.txt").write_text("mine")
    write(SAMPLES[0])
    assert Path("g/1/notes.txt").read_text() == "mine"


def test_a_bad_last_sample_writes_nothing():
    write(SAMPLES[:2])
    before = tree()
    for out in ("g", "new"):
        with pytest.raises(RefnxError, match="sample 2: input 'x': expected shape"):
            write([*SAMPLES[2:4], SAMPLES[0] | {"x": f32(1)}], out)
    assert tree() == before


@pytest.mark.parametrize("moves_that_work", [0, 5, 13, 15])
def test_a_failure_while_replacing_leaves_the_new_samples_whole(monkeypatch, moves_that_work):
    write(SAMPLES[:2])
    room, replace = iter(range(moves_that_work)), Path.replace

    def failing(source, target):
        if next(room, None) is None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(RefnxError, match="g: "):
        write(SAMPLES[4:7])
    verified = refnx.verify("g")
    assert (verified.problems, verified.digest) == ([], write(SAMPLES[4:7], "h").digest)
    assert all(row.equal for row in refnx.diff("g", "h"))


def test_a_file_with_a_sample_s_name_is_left_alone():
    write(SAMPLES[0])
    Path("g/1").write_text("mine")
    before = tree()
    with pytest.raises(RefnxError, match="1 is in the way"):
        write(SAMPLES[:2])
    assert tree() == before


def test_export_as_onnx_test_data():
    write(SAMPLES[:2])
    assert refnx_command("export", "g", "--format", "onnx-test", "--out", "t").status == 0
    assert onnx.load("t/model.onnx") == onnx.load("m.onnx")
    expected = {"input_0": f32(1, 1), "input_1": f32(3, 5), "output_0": f32(8, 12)}
    for file, array in expected.items():
        tensor = onnx.load_tensor(f"t/test_data_set_1/{file}.pb")
        assert_identical(numpy_helper.to_array(tensor), array)
    assert refnx_command("diff", "g", "t").status == 0


@needs_newest_onnx
def test_a_built_in_is_exported_as_a_valid_model():
    digest = refnx.write_golden("resblock", "g", dims={"H": 2, "W": 2}).digest
    refnx.export("g", "t", format="onnx-test")
    onnx.checker.check_model("t/model.onnx")
    assert refnx.write_golden("t/model.onnx", "again", inputs="t").digest == digest


def test_an_ffw_model_is_exported_as_onnx():
    Path("m.ffw").write_bytes(WHOLE)
    digest = refnx.write_golden("m.ffw", "g").digest
    refnx.export("g", "t", format="onnx-test")
    onnx.checker.check_model("t/model.onnx")
    assert refnx.write_golden("t/model.onnx", "again", inputs="t").digest == digest


def test_export_as_raw_files_which_a_port_overwrites():
    write(SAMPLES[:2])
    refnx.export("g", "r", format="raw")
    index = json.loads(Path("r/1/index.json").read_text())["tensors"]
    assert sorted(os.listdir("r/1")) == [
        "index.json", "input_0_x.bin", "input_1_X.bin", "output_0_s.bin", "output_1_y.bin",
    ]  # fmt: skip
    assert np.fromfile(f"r/1/{index['y']['file']}", "<f4").tolist() == [8, 12]
    f32(8, 13).tofile("r/1/output_1_y.bin")
    assert [(row.sample, row.name) for row in refnx.diff("g", "r") if not row.equal] == [(1, "y")]


def test_diff_gives_nameless_files_the_only_output_s_name_type_and_shape():
    model = model_of([helper.make_node("Neg", ["x"], ["y"])], {"x": f32(1, 2)})
    refnx.write_golden(model, "g", inputs={"x": f32(1, 2)})
    f32(-1, -3).tofile("y.bin")
    onnx.save_tensor(numpy_helper.from_array(f32(-1, -3)), "output_0.pb")
    for pair in [("g", "y.bin"), ("y.bin", "g"), ("g", "output_0.pb"), ("output_0.pb", "g")]:
        assert [(row.name, row.first_index) for row in refnx.diff(*pair)] == [("y", (1,))]


@pytest.mark.parametrize("format", ["raw", "onnx-test"])
@pytest.mark.parametrize("kind", ["bfloat16", "float8_e5m2", "int4"])
def test_types_that_numpy_lacks_survive_an_export(kind, format):
    feeds = {"x": np.array([1, -2, 3]).astype(getattr(ml_dtypes, kind))}
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], feeds)
    digest = refnx.write_golden(model, "g", inputs=feeds).digest
    refnx.export("g", "t", format=format, model=model)
    assert refnx.write_golden(model, "again", inputs="t").digest == digest
    assert [row.equal for row in refnx.diff("g", "t")] == [True, True]


@pytest.mark.parametrize("format", ["raw", "onnx-test"])
def test_a_refused_export_changes_nothing(format):
    write(SAMPLES[:2])
    next(Path("g/1").glob("*.npy")).write_bytes(b"")
    before = tree()
    assert_refused(refnx_command("export", "g", "--format", format, "--out", "t"), "its hash")
    assert_refused(refnx_command("export", "g/0", "--format", format, "--out", "g"), "not empty")
    assert tree() == before


def test_test_data_needs_the_golden_s_own_model():
    write(SAMPLES[0])
    Path("m.data").write_bytes(bytes(4))
    assert_refused(refnx_command("export", "g", "--format", "onnx-test", "--out", "t"), "hash")
