"""Goldens of real models, against ONNX Runtime and the soft engine."""

import shutil
import sys
from collections import defaultdict

import numpy as np
import onnx
import pytest

import refnx
from refnx.engines import make_engine
from refnx.execution.plan import Plan
from refnx.frontends.sources import load_model
from refnx.graph.values import to_array, to_value
from refnx.inputs.samples import single_sample
from refnx.storage.golden_folders import open_tensors
from tests.support.command import refnx_command
from tests.support.marks import thorough
from tools.benchmark.timing import run_alone
from tools.pretrained import EXPORTED, export, fixed_inputs, model_path
from tools.synthetic import layer_weight, save_perceptron

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def exported():
    export([*EXPORTED, "resnet50", "vit-b"])


def golden_of(path, folder, **options):
    return open_tensors(refnx.write_golden(path, folder, seed=0, **options).folder)


def distance(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def distance_from_onnx_runtime(path, tensors):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    (theirs,) = session.run(None, {port.name: tensors[port.name] for port in session.get_inputs()})
    return distance(tensors[session.get_outputs()[0].name], theirs)


@pytest.mark.parametrize(
    ("name", "arithmetic"),
    [(name, "exact") for name in ("minilm", "resnet50", "vit-b", "piper", *EXPORTED)]
    + [(name, "stepwise") for name in ("minilm", "resnet50", "vit-b")],
)
def test_agrees_with_onnx_runtime(name, arithmetic, tmp_path):
    path = model_path(name)
    tensors = golden_of(path, tmp_path, inputs=fixed_inputs(name), arithmetic=arithmetic)
    assert distance_from_onnx_runtime(path, tensors) < 1e-4


def node_distances(path, feeds):
    """For each operator, its largest distance from ONNX Runtime when both get the same inputs."""
    import onnxruntime

    proto, model = onnx.load(path), load_model(path)
    names = [name for node in model.graph.nodes for name in node.outputs if name]
    del proto.graph.output[:]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    theirs = model.graph.weights | feeds | dict(zip(names, session.run(None, feeds), strict=True))
    engine, worst = make_engine("native", "exact", None), defaultdict(float)
    for step in Plan(model.graph, model.opsets).steps:
        inputs = [to_value(engine, theirs[name]) if name else None for name in step.inputs]
        for name, value in step.run(engine, inputs).items():
            ours = to_array(value)
            if not np.array_equal(ours, theirs[name]):
                apart = distance(ours, theirs[name]) if ours.dtype.kind == "f" else np.inf
                worst[step.node.op] = np.maximum(worst[step.node.op], apart)
    return worst


def test_a_quantised_model_agrees_at_every_node(tmp_path):
    """A last bit of a float can flip a quantised step, so only single nodes can agree closely."""
    path = model_path("minilm-quantised")
    tensors = golden_of(path, tmp_path)
    feeds = {name: tensors[name] for name in tensors.with_role("input")}
    distances = node_distances(path, feeds)
    assert np.max(list(distances.values())) < 1e-5
    assert not {"DynamicQuantizeLinear", "MatMulInteger"} & set(distances)
    (unquantised,) = refnx.Interpreter(model_path("minilm")).run(None, feeds)
    cost_of_quantising = distance(tensors["last_hidden_state"], unquantised)
    assert distance_from_onnx_runtime(path, tensors) < cost_of_quantising / 2


def test_kokoro_agrees_at_every_node():
    """Its waveform is chaotic: ONNX Runtime's own moves by a quarter when it optimises."""
    path = model_path("kokoro")
    feeds = single_sample(load_model(path), None, 0, {"sequence_length": 8}).feeds
    assert np.max(list(node_distances(path, feeds).values())) < 1e-5


@pytest.mark.parametrize("name", ["piper", "kokoro"])
def test_a_voice_speaks_from_the_seed_alone(name, tmp_path):
    assert refnx_command("golden", "--model", model_path(name), "--out", tmp_path).status == 0
    tensors = open_tensors(tmp_path)
    audio = tensors[tensors.with_role("output")[0]]
    assert audio.size > 4000
    assert 1e-4 < audio.std() < np.inf


@pytest.mark.parametrize(
    ("name", "kind", "fused"),
    [
        ("minilm", "bert", {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}),
        ("unet", "unet", {"BiasSplitGelu", "GroupNorm", "NhwcConv"}),
    ],
)
def test_a_model_fused_for_gpus_computes_what_it_did(name, kind, fused, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    path = tmp_path / "fused.onnx"
    optimize_by_fusion(onnx.load(model_path(name)), kind).save_model_to_file(str(path))
    assert fused <= {node.op for node in load_model(path).graph.nodes if node.domain}
    before = golden_of(model_path(name), tmp_path / "before")
    after = golden_of(path, tmp_path / "after", inputs=tmp_path / "before")
    (output,) = before.with_role("output")
    assert distance(after[output], before[output]) < 1e-5


@pytest.mark.parametrize("name", ["minilm", *thorough("resnet50")])
def test_a_full_soft_run_gives_the_native_digest(name, tmp_path):
    native, soft = (
        refnx.write_golden(model_path(name), tmp_path / engine, engine=engine).digest
        for engine in ("native", "soft")
    )
    assert native == soft


def test_a_model_from_the_hub(tmp_path):
    refnx.write_golden("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", tmp_path / "g")
    assert refnx.verify(tmp_path / "g")
    refnx.export(tmp_path / "g", tmp_path / "t", format="onnx-test")
    assert (
        distance_from_onnx_runtime(tmp_path / "t/model.onnx", open_tensors(tmp_path / "t")) < 1e-4
    )


@pytest.mark.skipif(sys.platform == "win32", reason="peak memory is read through POSIX")
def test_over_2_gb_of_weights_need_little_more_memory(tmp_path, request):
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    layers, width = 34, 4096
    path, size = save_perceptron(layers, width, tmp_path)
    _, peak = run_alone(["-m", "refnx", "golden", "--model", path, "--out", tmp_path / "g"])
    assert size > 2**31
    assert peak * 1e6 <= 1.5 * size
    tensors = open_tensors(tmp_path / "g")
    expected = tensors["x"].astype(float)
    for index in range(layers):
        expected = np.tanh(expected @ layer_weight(index, width))
    assert distance(tensors["y"].astype(float), expected) < 1e-5
