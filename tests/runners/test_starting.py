"""How ONNX Runtime is started and its errors are worded, on a stand-in."""

import os

import onnx
import pytest
from onnx import helper

import refnx
from refnx import RefnxError
from refnx.frontends.onnx_writer import to_message
from refnx.frontends.sources import load_model
from refnx.runners import onnx_runtime
from refnx.runners.runtime_messages import runtime_errors
from tests.support.fake_ort import CUDA, DML, FakeOrt, gpu
from tests.support.models import f32, model_of


@pytest.fixture
def ort(monkeypatch):
    return FakeOrt([gpu(0, "Card", 8000)], (DML, CUDA)).install(monkeypatch)


@pytest.fixture
def run(tmp_path):
    return lambda on: refnx.run("resblock", tmp_path, on=on, dims={"H": 2, "W": 2}).records[0]


def test_nodes_that_the_record_omits_are_not_on_the_device(ort, run):
    ort.forgetful, ort.unsupported = True, ("Swish",)
    record = run("directml")
    assert (record["on_cpu"], record["placement"][DML]) == (["silu1", "silu2"], 5)
    ort.unsupported += ("Conv", "Add", "GroupNormalization")
    with pytest.raises(RefnxError, match="takes none of its nodes"):
        run("directml")


def test_cuda_s_libraries_are_loaded_and_those_missing_are_named(ort, run, capsys):
    run("directml")
    assert "preload_dlls" not in ort.calls
    ort.broken = (CUDA,)
    with pytest.raises(RefnxError, match=r"did not start.*Failed to load libcudnn"):
        run("cuda")
    assert capsys.readouterr().out == ""


def test_telemetry_is_off_unless_asked_for(ort, run, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    run("cpu")
    assert ort.calls == []
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    run("cpu")
    assert (ort.calls, os.environ["ORT_DISABLE_TELEMETRY"]) == (["disable_telemetry_events"], "1")


def test_its_threads_keep_to_a_container_s_quota(ort, run, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "cpu_quota", lambda: 3)
    run("cpu")
    assert ort.sessions[0].options.intra_op_num_threads == 3


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        (
            "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while "
            "running Expand node. Name:'r' Status Message: /src/core/framework/bfc_arena.cc:358 "
            "void* onnxruntime::BFCArena::AllocateRawInternal(size_t, bool, onnxruntime::Stream*) "
            "Failed to allocate memory (8 TB)\n",
            "node 'r' (Expand): Failed to allocate memory (8 TB)",
        ),
        (
            "/src/a.h:7 onnxruntime::Status onnxruntime::Op<T>::Run(std::function<void(int)>) "
            "const [with T = float] Bad axis",
            "Bad axis",
        ),
        (r"D:\a\model.cc:181 onnxruntime::Model::Model Bad axis (3)", "Bad axis (3)"),
        (
            r"[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Exception during initialization: "
            r"D:\a\Helper.cpp(576)\state.pyd!00007FF9: (caller: 00007FF8) Exception(1) tid(12c) "
            "80004005 Unspecified error",
            "80004005 Unspecified error",
        ),
        (
            "Exception from src/core.cpp:84:\nCheck 'false' failed at src/report.cpp:150:\nNo rule",
            "No rule",
        ),
        (
            "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : Could not find an implementation for "
            "Relu(14) node with name 'r'",
            "it has no kernel for the types of node 'r' (Relu, version 14)",
        ),
    ],
)
def test_errors_lose_only_what_is_for_the_runtime_s_developers(raw, plain):
    with pytest.raises(RefnxError) as raised, runtime_errors():
        raise RuntimeError(raw)
    assert str(raised.value) == plain


@pytest.mark.parametrize(
    ("op", "opset", "written"), [("Relu", 17, 17), ("Relu", 27, 25), ("CumProd", 27, 26)]
)
def test_a_written_opset_is_lowered_only_as_far_as_its_operators_stay(op, opset, written):
    inputs = "x" if op == "Relu" else "xx"
    model = model_of([helper.make_node(op, inputs, "y")], {"x": f32(1)}, opset=opset)
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx does not know this opset")
    assert [entry.version for entry in to_message(load_model(model)).opset_import] == [written]
