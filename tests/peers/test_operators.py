"""Operators with random attributes, against ONNX Runtime and PyTorch."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper

from tests.support.models import f32, model_of, run_node, run_on_both

pytestmark = pytest.mark.slow


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def recurrent(rng):
    op, gates, count = pick(rng, ("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = pick(rng, "forward", "reverse", "bidirectional")
    ways, options = 1 + (direction == "bidirectional"), {"direction": direction, "hidden_size": 4}
    shapes = [(5, 3, 2), (ways, gates * 4, 2), (ways, gates * 4, 4), (ways, gates * 8)]
    inputs = [normal(rng, *shape) / 2 for shape in shapes]
    inputs += [pick(rng, None, np.int32([5, 2, 1]), np.int32([0, 4, 3])), normal(rng, ways, 3, 4)]
    options |= pick(rng, {}, {"clip": 0.7})
    if rng.integers(2):
        names = ["HardSigmoid", "LeakyRelu", "Softsign"][:count] * ways
        options |= {"activations": names, "activation_beta": [0.4, 0.6][:ways]}
        options["activation_alpha"] = [0.3, 0.1, 0.2, 0.5][: min(count, 2) * ways]
    if op == "GRU":
        options["linear_before_reset"] = pick(rng, 0, 1)
    if op == "LSTM":
        inputs += [normal(rng, ways, 3, 4), pick(rng, None, normal(rng, ways, 12))]
        options["input_forget"] = pick(rng, 0, 1)
    return op, inputs, 2 + (op == "LSTM"), options


def pool(rng):
    op, rank = pick(rng, "MaxPool", "AveragePool", "LpPool"), pick(rng, 1, 2, 3)
    options = {
        "kernel_shape": rng.integers(2, 5, rank).tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 2, 2 * rank).tolist(),
        "ceil_mode": pick(rng, 0, 1),
    }
    extra = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op]
    options[extra] = pick(rng, 1, 2, 3) if op == "LpPool" else pick(rng, 0, 1)
    return op, [normal(rng, 2, 2, *rng.integers(7, 11, rank))], 1 + (op == "MaxPool"), options


def resize(rng):
    options = {
        "mode": (mode := pick(rng, "linear", "cubic")),
        "coordinate_transformation_mode": pick(
            rng,
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "asymmetric",
            "align_corners",
        ),
        "exclude_outside": pick(rng, 0, 1) * (mode == "cubic"),
        "cubic_coeff_a": pick(rng, -0.5, -0.75),
        "antialias": pick(rng, 0, 1),
    }
    scales = f32(1, 1, *rng.choice([0.3, 0.5, 0.7, 1.3, 2, 2.5], 2))
    target = pick(rng, [scales], [None, [1, 2, *rng.integers(2, 20, 2)]])
    return "Resize", [normal(rng, 1, 2, 10, 7), None, *target], 1, options


def roi_align(rng):
    low = rng.uniform(-2, 8, (3, 2))
    boxes = np.float32(np.hstack([low, low + rng.uniform(0.3, 9, (3, 2))]))
    options = {
        "mode": pick(rng, "avg", "max"),
        "coordinate_transformation_mode": pick(rng, "half_pixel", "output_half_pixel"),
        "sampling_ratio": pick(rng, 0, 1, 2),
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.75,
    }
    return "RoiAlign", [normal(rng, 2, 3, 8, 9), boxes, [1, 0, 1]], 1, options


def suppression(rng):
    inputs = [rng.random((2, 30, 4), np.float32), normal(rng, 2, 3, 30), [9], f32(0.3), f32(-0.5)]
    return "NonMaxSuppression", inputs, 1, {"center_point_box": pick(rng, 0, 1)}


def scatter(rng):
    axis, reduction = pick(rng, 0, 1, -1), pick(rng, "add", "mul", "max", "min")
    inputs = [normal(rng, 3, 4, 3), rng.integers(-3, 3, (3, 2, 3)), normal(rng, 3, 2, 3)]
    return "ScatterElements", inputs, 1, {"axis": axis, "reduction": reduction}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("make", [recurrent, pool, resize, roi_align, suppression, scatter])
def test_against_onnx_runtime(make, seed):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.set_default_logger_severity(3)
    op, inputs, count, options = make(np.random.default_rng(seed))
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    outputs = [f"y{index}" for index in range(count)]
    model = model_of([helper.make_node(op, names, outputs, **options)], feeds, outputs, opset=21)
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for ours, other in zip(run_on_both(model, feeds), theirs, strict=True):
        assert_allclose(ours, other, rtol=1e-5, atol=1e-5, err_msg=f"{op} {options}", strict=True)


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    list(product(["nearest", "bilinear", "bicubic"], ["zeros", "border", "reflection"], [0, 1])),
)
def test_grid_sample_against_pytorch(mode, padding, corners):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    # Sixteenths put many points exactly on ties and borders.
    x, grid = normal(rng, 2, 3, 5, 4), np.round(normal(rng, 2, 20, 20, 2) * 24) / 16
    wide = (torch.tensor(array, dtype=torch.float64) for array in (x, grid))
    theirs = torch.nn.functional.grid_sample(*wide, mode, padding, bool(corners))
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    assert_allclose(run_node("GridSample", x, grid, opset=16, **options), theirs, atol=1e-6)
