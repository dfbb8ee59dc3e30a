"""Each `fault` of a real runtime, held against NumPy in binary64. docs/explanation/evidence.md."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refnx
from refnx.conformance.device import Device
from refnx.runners.registry import try_runner
from tests.directml.conformance import run_in_fresh_processes

pytestmark = pytest.mark.slow


def standardised(x, axes=-1, epsilon=1e-5, centred=True):
    x = x - x.mean(axes, keepdims=True) * centred
    return x / np.sqrt(np.mean(x * x, axes, keepdims=True) + epsilon)


def fourier(x):
    y = np.fft.fft(x @ [1, 1j], axis=1)
    return np.stack([y.real, y.imag], -1)


def reversed_sequences(x, lengths):
    y = x.copy()
    for item, length in enumerate(lengths.astype(int)):
        y[:length, item] = x[:length, item][::-1]
    return y


def group_norm(x, gamma, beta):
    y = standardised(x.reshape(len(x), -1, 32, 4), (1, 3)).reshape(x.shape) * gamma + beta
    return y / (1 + np.exp(-y))


def quantised_product(a, b, scale):
    step = (a.max() - a.min()) / 255
    zero = np.rint(-a.min() / step)
    return (np.clip(np.rint(a / step) + zero, 0, 255) - zero) * step @ b * scale


RIGHT = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Cast": lambda x: x,
    "CumSum": lambda x, axis: x.cumsum(int(axis)),
    "DFT": fourier,
    "LayerNormalization": lambda x, gamma, beta: standardised(x) * gamma + beta,
    "LpNormalization": lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
    "MeanVarianceNormalization": lambda x: standardised(x, (0, 2, 3), 0),
    "ReduceLogSumExp": lambda x, *_: np.logaddexp.reduce(x, -1, keepdims=True),
    "ReverseSequence": reversed_sequences,
    "SimplifiedLayerNormalization": lambda x, gamma: standardised(x, centred=False) * gamma,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "com.microsoft.DynamicQuantizeMatMul": quantised_product,
    "com.microsoft.GroupNorm": group_norm,
    "com.microsoft.SkipLayerNormalization": lambda x, y, g, b: standardised(x + y) * g + b,
    "com.microsoft.SkipSimplifiedLayerNormalization": lambda x, y, gamma: (
        standardised(x + y, centred=False) * gamma
    ),
}


def read(path):
    return numpy_helper.to_array(onnx.load_tensor(path)).astype(np.float64)


def largest_errors(row):
    """The reference's and the runtime's, as shares of each element plus the median magnitude."""
    case = Path(row.reproducer)
    graph, data = onnx.load(case / "model.onnx").graph, case / "test_data_set_0"
    tensors = {x.name: numpy_helper.to_array(x).astype(np.float64) for x in graph.initializer}
    tensors |= {port.name: read(data / f"input_{i}.pb") for i, port in enumerate(graph.input)}
    right = RIGHT[row.operator](*(tensors[name] for name in graph.node[0].input))
    scales = np.abs(right) + np.median(np.abs(right))
    results = read(data / "output_0.pb"), read(case / "actual_0.pb")
    return [np.nan_to_num(np.abs(y - right) / scales, nan=np.inf).max() for y in results]


@pytest.mark.parametrize("on", ["cpu", "openvino", "webgpu", "directml"])
def test_every_fault_is_the_runtime_s(on, request, tmp_path, monkeypatch):
    if on == "webgpu":
        request.getfixturevalue("webgpu")
    if on == "directml":
        if not try_runner(on).usable:
            pytest.skip("DirectML needs Windows, or .ci/directml")
        monkeypatch.setattr(Device, "run", run_in_fresh_processes)
    report = refnx.run_conformance(
        on,
        operators=None if on == "cpu" else RIGHT,
        types=["f32", "f16"] + ["bf16"] * (on in ("cpu", "openvino")),
        extract=tmp_path / "cases",
    )
    faults = [row for row in report.rows if row.verdict == "fault"]
    assert faults
    for row in faults:
        ours, theirs = largest_errors(row)
        unit = {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}[row.type]
        assert ours <= 4 * unit, row
        # A conversion has one right result. Any other kernel gets ten times the reference's error.
        assert theirs > (1.5 if row.operator == "Cast" else 10) * max(ours, unit / 2), row
