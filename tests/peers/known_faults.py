"""The nodes on which refnx and ONNX Runtime 1.32 are known to disagree, and the evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.peers.random_nodes import Draft

ROW = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 8)


class KnownFault(NamedTuple):
    """`right` is what ONNX defines for `example`, worked out without refnx."""

    evidence: str
    # From a node, and ONNX Runtime's first result.
    applies: Callable[[Draft, np.ndarray], bool]
    example: Draft
    right: list
    # What an audit of ONNX Runtime's result says.
    cause: str | None = None
    verdict: str = "fault"


def steps(node, name):
    return np.array(node.attributes.get(name, [1] * (node.inputs[0].ndim - 2)))


def spans(node):
    kernel = node.attributes.get("kernel_shape") or node.inputs[1].shape[2:]
    return (np.array(kernel) - 1) * steps(node, "dilations") + 1


def pads_same(node):
    return node.attributes.get("auto_pad", "").startswith("SAME")


def leaves_pixels_over(node, y):
    if not pads_same(node) or node.op == "ConvTranspose":
        return False
    sizes = np.array(node.inputs[0].shape[2:])
    return ((sizes - 1) % steps(node, "strides") + 1 - spans(node) >= 2).any()


def keeps_a_size_it_should_resample(node, y):
    if node.op not in ("Resize", "Upsample"):
        return False
    x, options = node.inputs[0], node.attributes
    kept = np.equal(x.shape, y.shape)[2:]
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return kept.any()
    scales = options.get("scales", node.inputs[-1])
    by_ratio = "keep_aspect_ratio_policy" in options
    resampled = by_ratio or (np.asarray(scales).dtype.kind == "f" and np.not_equal(scales[2:], 1))
    return (kept & resampled).any() and (kept.all() or "antialias" in options)


KNOWN_FAULTS = {
    "a scatter's mean": KnownFault(
        "ONNX defines `mean` from opset 29, which ONNX Runtime does not load. In an earlier opset "
        "it takes any reduction that it does not know for `none`. onnx.reference gives the mean.",
        lambda node, y: node.attributes.get("reduction") == "mean",
        Draft("ScatterND", [ROW[0, 0, :3], np.array([[0], [0]]), np.float32([10, 40])],
              {"reduction": "mean"}),
        [17, 2, 3],
        "reduction-ignored",
    ),
    "the mean of scattered elements": KnownFault(
        "The same, for the other scatter that has reductions.",
        lambda node, y: node.attributes.get("reduction") == "mean",
        Draft("ScatterElements", [ROW[0, 0, :3], np.array([0, 0]), np.float32([10, 40])],
              {"reduction": "mean"}),
        [17, 2, 3],
        "reduction-ignored",
    ),
    "padding below zero": KnownFault(
        "github.com/microsoft/onnxruntime/issues/10086. ONNX's shape inference and the Conv of "
        "onnx.reference stop the padding at zero, as TensorFlow does, whose rule SAME is.",
        leaves_pixels_over,
        Draft("AveragePool", [ROW],
              {"kernel_shape": [1], "strides": [4], "auto_pad": "SAME_UPPER"}),
        [1, 5],
        "negative-padding",
    ),
    "a dilated pool": KnownFault(
        "With SAME, ONNX's text, its shape inference and onnx.reference give ceil(size / stride) "
        "outputs. ONNX Runtime pads as if the kernel were not dilated.",
        lambda node, y: "Pool" in node.op and pads_same(node) and max(steps(node, "dilations")) > 1,
        Draft("MaxPool", [ROW], {"kernel_shape": [2], "dilations": [3], "auto_pad": "SAME_UPPER"}),
        [3, 4, 5, 6, 7, 8, 6, 7],
        "shape",
    ),
    "a short ConvTranspose": KnownFault(
        "With SAME, ONNX's text and onnx.reference give size * stride outputs. ONNX Runtime gives "
        "fewer where the stride exceeds the kernel. The text leaves open at which end an odd zero "
        "goes: refnx keeps ONNX Runtime's values in place, and onnx.reference shifts them.",
        lambda node, y: node.op == "ConvTranspose" and pads_same(node)
        and (steps(node, "strides") > spans(node)).any(),
        Draft("ConvTranspose", [ROW[..., :2], ROW[..., :1]],
              {"strides": [2], "auto_pad": "SAME_UPPER"}),
        [1, 0, 2, 0],
        "shape",
    ),
    "a Resize that is skipped": KnownFault(
        "ONNX's coordinates follow from the scale and the region, and so do onnx.reference's. "
        "ONNX Runtime copies a tensor, or in some modes an axis, whose size stays the same.",
        keeps_a_size_it_should_resample,
        Draft("Resize", [ROW[..., :3], None, np.float32([1, 1, 1.25])],
              {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}),
        [1, 1.8, 2.6],
    ),
    "a Resize of bytes": KnownFault(
        "onnx.reference rounds to the nearest integer. ONNX Runtime cuts toward zero, or works "
        "in fixed point.",
        lambda node, y: node.op in ("Resize", "Upsample") and y.itemsize == 1
        and node.attributes["mode"] != "nearest",
        Draft("Resize", [np.uint8([[[0, 9]]]), None, np.float32([1, 1, 2])], {"mode": "linear"}),
        [0, 2, 7, 9],
        "truncation",
        "precision",
    ),
    "Shrink in binary64": KnownFault(
        "Its results are rounded to f32.",
        lambda node, y: node.op == "Shrink" and y.dtype == np.float64,
        Draft("Shrink", [np.array([1e8 + 1])]),
        [1e8 + 1],
    ),
}  # fmt: skip


def known_fault(node, y):
    return any(fault.applies(node, y) for fault in KNOWN_FAULTS.values())


def beyond_refnx(node):
    """What refnx refuses, since ONNX does not say how to round it, or has no model of."""
    x = node.inputs[0]
    if x.dtype.kind == "i":
        blends = node.op in ("Resize", "Upsample") and node.attributes["mode"] != "nearest"
        return node.op.startswith("ReduceLog") or (blends and x.itemsize > 2)
    if node.op == "Unique":
        # ONNX Runtime may hold the input wider than the dump shows, and then finds more values.
        return x.dtype == np.float16
    # ONNX lets it take its statistics in f32, and the audit has no model of f32 within binary64.
    return node.op == "GroupNormalization" and x.dtype == np.float64
