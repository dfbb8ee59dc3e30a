"""Lengths that follow from float arithmetic are those of ONNX Runtime 1.32."""

import numpy as np
import pytest

from tests.support.models import f32, run_node


@pytest.mark.parametrize(
    ("size", "scale", "length"),
    [(90, 1.3, 116), (10, 1.3, 13), (10, 0.7, 7), (100, 0.29, 29), (3, 1 / 3, 1), (3, 0.3, 0)],
)
def test_resize_by_a_scale(size, scale, length):
    x, scales = np.zeros((1, size), np.float32), f32(1, scale)
    assert run_node("Resize", x, None, scales).shape == (1, length)
    assert run_node("Resize", x, scales, opset=10).shape == (1, length)
    assert run_node("Upsample", x, scales=scales.tolist(), opset=7).shape == (1, length)


def test_resize_takes_the_floor_of_the_f32_product():
    for scale in np.arange(1, 40, dtype=np.float32) / 10:
        for size in range(10, 200, 10):
            (length,) = run_node("Resize", np.zeros(size, np.int8), None, scale[None]).shape
            assert length == int(np.float32(size) * scale)


def test_the_region_of_a_crop_does_not_change_the_length():
    x, crop = np.arange(11, dtype=np.float32), "tf_crop_and_resize"
    y = run_node(
        "Resize", x, f32(0, 0.5), f32(1), mode="linear", coordinate_transformation_mode=crop
    )
    assert y.tolist() == (x / 2).tolist()


@pytest.mark.parametrize(
    ("bounds", "dtype", "length"),
    [
        ((0, 0.3, 0.1), "f4", 4),
        ((0.1, 1.1, 0.1), "f4", 11),
        ((-1e-9, 1, 0.25), "f4", 5),
        ((0.1, 0.4, 0.1), "f4", 3),
        ((0, 0.3, 0.1), "f8", 3),
        ((0.1, 0.4, 0.1), "f8", 4),
        ((0, 1, 0.1), "f2", 11),
    ],
)
def test_range(bounds, dtype, length):
    assert run_node("Range", *np.array(bounds, dtype)).shape == (length,)
