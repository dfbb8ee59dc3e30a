"""Goldens of real models, against ONNX Runtime and the soft engine."""

import numpy as np
import pytest

import refnx
from refnx.golden.store import open_tensors
from tools.pretrained import model_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("arithmetic", ["exact", "stepwise"])
@pytest.mark.parametrize("name", ["minilm", "resnet50", "vit-b"])
def test_agrees_with_onnx_runtime(name, arithmetic, tmp_path):
    import onnxruntime

    tensors = open_tensors(
        refnx.write_golden(model_path(name), tmp_path, arithmetic=arithmetic).folder
    )
    session = onnxruntime.InferenceSession(model_path(name))
    (theirs,) = session.run(None, {port.name: tensors[port.name] for port in session.get_inputs()})
    ours = tensors[session.get_outputs()[0].name]
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_a_full_soft_run_gives_the_native_digest(name, tmp_path):
    native, soft = (
        refnx.write_golden(model_path(name), tmp_path / engine, engine=engine).digest
        for engine in ("native", "soft")
    )
    assert native == soft


def test_a_model_from_the_hub(tmp_path):
    refnx.write_golden("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", tmp_path)
    assert refnx.verify(tmp_path)
