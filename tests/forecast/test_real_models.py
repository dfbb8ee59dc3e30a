"""Forecasts of pretrained models, and of real f16 shaders."""

import numpy as np
import onnx
import pytest

import refnx
from tests.forecast.support import assert_well_formed, data_of, error_of
from tools.benchmark.forecast import SMALL_MODELS, forecast_and_measured
from tools.pretrained import model_path
from tools.sentences import SEEN, UNSEEN, tokenised

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    path, out = model_path("flan-t5-encoder"), tmp_path_factory.mktemp("t5") / "out.onnx"
    return path, out, refnx.run_forecast(path, inputs=tokenised(SEEN), repair=out)


def test_the_problems_of_flan_t5_are_named(t5):
    data = data_of(t5[2])
    causes = {(cause["cause"], cause["op"]): cause for cause in data["causes"]}
    assert all("layer_norm/Pow" in name for name in causes["overflow", "Pow"]["nodes"])
    assert all("DenseReluDense/wo" in name for name in causes["overflow", "MatMul"]["nodes"])
    assert any("DenseReluDense/wo" in name for name in data["close"])
    flip = causes["integer-flip", "Cast"]
    assert f"{np.log(16):.7g}" in flip["detail"]
    assert 0.02 < flip["error"] < 0.05
    # Neither the masks nor the cubes under GELU's Tanh are blamed.
    blamed = [node["name"] for node in data["nodes"] if node["verdict"] == "range"]
    assert not [name for name in blamed if "SelfAttention/Add" in name or "/act/" in name]


def test_its_repair_holds_on_other_sentences(t5):
    import onnxruntime

    path, out, result = t5
    assert_well_formed(out, onnx.load(path))
    assert result.repair.narrow_work >= 0.85
    session = onnxruntime.InferenceSession(out)
    for feeds in tokenised(UNSEEN):
        assert error_of(out, path, feeds) < 1e-2
        assert np.isfinite(session.run(None, feeds)[0]).all()


def test_onnx_runtime_s_converter_takes_the_block_list(t5):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    path, _, result = t5
    converted = OnnxModel(
        convert_float_to_float16(
            onnx.load(path), keep_io_types=True, node_block_list=result.repair.kept
        )
    )
    # The converter leaves a Cast to f16 and back between two blocked nodes.
    converted.topological_sort()
    converted.remove_cascaded_cast_nodes()
    assert error_of(converted.model, path, tokenised(UNSEEN)[0]) < 1e-2


def test_vit_b_is_healthy(tmp_path):
    result = refnx.run_forecast(model_path("vit-b"), repair=tmp_path / "out.onnx")
    assert (result.report.verdict, result.repair.kept, result.repair.met) == ("ok", [], True)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_an_f16_accumulator_is_foretold_within_a_factor_of_2(webgpu, name, tmp_path):
    _, narrow, measured = forecast_and_measured(name, tmp_path)
    assert narrow / 2 < measured < narrow * 2
