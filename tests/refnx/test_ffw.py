import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refnx
import refnx.fast
from refnx import RefnxError
from refnx.frontends import ffw
from refnx.storage.golden_folders import open_tensors
from tests.support.command import assert_refused, refnx_command
from tests.support.models import f32

SAMPLE = Path(__file__).parents[3] / "shared" / "data" / "ffw"
ADD, FLATTEN, SAVE, START = b"\4", b"\6", b"\7", b"\10"


def conv(inputs, outputs, size, stride, pad, biased=True):
    weights = (np.arange(outputs * inputs * size**2) % 7 - 3).astype(np.int8).tobytes()
    scales = f32(*[0.1] * outputs).tobytes()
    return (
        struct.pack("<B6H", 1, inputs, outputs, size, size, stride, pad)
        + weights
        + scales * (1 + biased)
    )


def file_of(*operations, magic=b"FFW3"):
    return magic + struct.pack("<I", len(operations)) + b"".join(operations)


NORM = struct.pack("<BH", 2, 2) + f32(2, 3, 0.5, -1).tobytes()
PRELU = struct.pack("<BH", 3, 2) + f32(0.25, -1).tobytes()
GEMM = struct.pack("<B2I", 5, 2, 12) + bytes(range(24)) + f32(0.5, 0.25, 1, 2).tobytes()
BLOCK = [START, NORM, conv(2, 3, 3, 2, 1), SAVE, conv(2, 3, 1, 2, 0), ADD]
WHOLE = file_of(conv(3, 2, 1, 28, 0), PRELU, *BLOCK, FLATTEN, GEMM)


@pytest.mark.skipif(
    not SAMPLE.exists(), reason="FastFace's sample files are not beside the project"
)
@pytest.mark.parametrize("command", ["golden", "run"])
def test_fastface_s_own_embedding(command, tmp_path):
    inputs = ["--inputs", SAMPLE / "input_hwc.bin", "--out", tmp_path]
    assert refnx_command(command, "--model", SAMPLE / "small.ffw", *inputs).status == 0
    ours, theirs = (
        open_tensors(tmp_path)["embedding"][0],
        np.fromfile(SAMPLE / "embedding.bin", "<f4"),
    )
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


def test_a_conversion_has_the_same_golden(tmp_path):
    (source := tmp_path / "model_ffw2.bin").write_bytes(WHOLE)
    assert refnx_command("convert", source, "--out", tmp_path / "m.onnx").status == 0
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    shape = onnx.load(tmp_path / "m.onnx").graph.input[0].type.tensor_type.shape
    assert [dim.dim_value for dim in shape.dim] == [1, 3, 112, 112]
    first, second = (
        refnx.write_golden(path, tmp_path / f"{path.stem}.golden")
        for path in (source, tmp_path / "m.onnx")
    )
    assert first.digest == second.digest
    assert refnx.verify(first.folder)
    assert_refused(refnx_command("convert", source, "--out", source), "over itself")


def test_ffw2_has_no_bias_and_weights_are_rounded_products():
    model = ffw.parse(file_of(conv(3, 2, 1, 1, 0, biased=False), magic=b"FFW2"))
    (weight,) = model.graph.weights.values()
    assert np.array_equal(weight.ravel(), f32(-3, -2, -1, 0, 1, 2) * np.float32(0.1))


def test_a_file_cut_at_any_byte_is_refused():
    for length in range(3, len(WHOLE)):
        with pytest.raises(RefnxError, match="truncated"):
            refnx.Interpreter(WHOLE[:length])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (file_of(ADD), "operation 0 of 1: an Add with nothing saved"),
        (file_of(SAVE, START, conv(3, 2, 1, 1, 0), ADD), "an Add of shapes"),
        (file_of(conv(4, 2, 1, 1, 0)), "a Conv of 4 channels cannot take"),
        (file_of(conv(3, 2, 1, 0, 0)), "stride 0"),
        (file_of(conv(3, 2, 1, 1, 60000)), "padding 60000 is impossible"),
        (file_of(FLATTEN, struct.pack("<B2I", 5, 2**32 - 1, 37632)), "truncated"),
        (file_of(NORM), "it has 2 channels, but its input has 3"),
        (file_of(b"\11"), "unknown type 9"),
        (file_of(), "computes nothing"),
        (WHOLE + b"\0", "1 bytes follow"),
        (file_of(magic=b"FFW4"), "calibration file"),
        (file_of(magic=b"FFW1"), "unknown FFW version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_file(data, message, tmp_path):
    (tmp_path / "m.ffw").write_bytes(data)
    outcome = refnx_command("golden", "--model", tmp_path / "m.ffw", "--out", tmp_path / "g")
    assert_refused(outcome, "m.ffw", message)


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.integers(3, len(WHOLE) - 1), st.sampled_from([0, 1, 2, 4, 7, 255]), max_size=4
    )
)
def test_a_damaged_file_is_refused_or_runs(changes):
    data = bytes(changes.get(index, byte) for index, byte in enumerate(WHOLE))
    try:
        model = ffw.parse(data)
    except RefnxError:
        return
    (y,) = refnx.fast.Interpreter(model).run(None, {"input": np.ones((1, 3, 112, 112), np.float32)})
    assert y.shape == model.graph.outputs[0].shape


@pytest.mark.parametrize("out", ["new.onnx", "old.onnx.data", "old.onnx"])
def test_converting_never_overwrites_the_model_s_own_files(out, tmp_path):
    model = refnx.convert("iresnet-tiny", tmp_path / "old.onnx").rename(tmp_path / "new.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(RefnxError, match="over itself"):
        refnx.convert(model, tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_forecast_repairs_a_file(tmp_path):
    (tmp_path / "m.ffw").write_bytes(WHOLE)
    repair = refnx.run_forecast(tmp_path / "m.ffw", repair=tmp_path / "m.onnx").repair
    assert refnx.Interpreter(repair.path).output_names == ["embedding"]
