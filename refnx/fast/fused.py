"""The kernels with input and output steps: convolutions, linear layers, and the steps alone."""

from __future__ import annotations

from collections.abc import MutableMapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Node
from ..operators.traits import Trait
from ..operators.windows import window_of
from .algorithms import winograd_tile
from .fusion.finder import Region
from .fusion.patterns import Norm, along
from .machine import Machine
from .memory import View, aligned_floats, channels_last
from .placement import Placement
from .program import Call, Frame, Operation
from .shape_inference import Shape

# Packed weights, which programs for other input shapes can share.
WeightCache = MutableMapping[tuple[tuple[Node, ...], int], Array]


def image_sizes(shape: Shape) -> dict[str, int]:
    """Of a tensor [N, C, *space]."""
    height, width = prod(shape[2:-1]), shape[-1] if len(shape) > 2 else 1
    return {"batch": shape[0], "height": height, "width": width, "channels": shape[1]}


def window_fields(node: Node, x: Shape, kernel: Shape, y: Shape) -> dict[str, list[int]]:
    """One spatial axis is taken as a single row."""
    window, lead = window_of(node.attributes, x[2:], kernel), 4 - len(x)
    fields = {
        "kernel": kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "outputs": y[2:],
    }
    lifted = {name: [1] * lead + [*sizes] for name, sizes in fields.items()}
    return lifted | {"before": [0] * lead + [*window.before]}


class _Steps:
    """A region's input and output steps, as the kernels' structures."""

    def __init__(
        self, place: Placement, region: Region, x: View, order: Shape, bias: Array | None
    ) -> None:
        self._machine, self._region = place.machine, region
        self.residual = place.dense(region.residual, order) if region.residual else None
        before, activation = region.before, region.activation
        self._statistics = _group_statistics(place, before, x) if isinstance(before, Norm) else None
        self._affine = np.array([before.scale, before.offset], np.float32) if before else None
        self._bias = None if bias is None else bias.astype(np.float32)
        self._slope = activation.slope.astype(np.float32) if activation else None
        self.reads = [self.residual, self._statistics]

    def input(self, frame: Frame) -> dict[str, Any]:
        pair = frame.array(self._statistics) if self._statistics else self._affine
        fields: dict[str, Any] = {"silu": self._region.silu_before}
        if pair is not None:
            fields |= {
                "scale": self._machine.pointer(pair[0]),
                "offset": self._machine.pointer(pair[1]),
            }
            fields["sample_stride"] = pair.shape[-1] if self._statistics else 0
        return fields

    def output(self, frame: Frame) -> dict[str, Any]:
        pointer, activation = self._machine.pointer, self._region.activation
        residual = frame.array(self.residual) if self.residual else None
        fields = {"bias": pointer(self._bias), "residual": pointer(residual)}
        if activation:
            code = getattr(self._machine.library.c, f"REFNX_ACTIVATION_{activation.name.upper()}")
            fields |= {
                "activation": code,
                "slope": pointer(self._slope),
                "low": activation.low,
                "high": activation.high,
            }
        return fields


def _group_statistics(place: Placement, norm: Norm, x: View) -> View:
    machine, result = place.machine, View.dense((2, *x.shape[:2]))
    gamma, beta = norm.scale.astype(np.float32), norm.offset.astype(np.float32)

    def bind(frame: Frame) -> Call:
        pointer, new = machine.pointer, machine.ffi.new
        image = new("refnx_image *", {"data": pointer(frame.array(x)), **image_sizes(x.shape)})
        terms = new("refnx_norm *", [pointer(gamma), pointer(beta), norm.eps])
        pair = map(pointer, frame.array(result))
        return partial(
            machine.tuned.group_statistics, image, terms, norm.groups, *pair, machine.threads
        )

    place.operations.append(Operation("group statistics", norm.nodes, bind, [x, result]))
    return result


def add_pointwise(place: Placement, region: Region) -> None:
    machine, shape = place.machine, place.survey.shape(region.x)
    order = channels_last(len(shape), region.axis)
    sizes = {
        "batch": 1,
        "height": 1,
        "width": prod(shape[a] for a in order[:-1]),
        "channels": prod(shape[a] for a in order[-1:]),
    }
    if isinstance(region.before, Norm):
        sizes = image_sizes(shape)
    elif not region.before and not (region.activation and region.activation.name == "prelu"):
        # Nothing depends on the channel, so any layout will do, cut into rows of any length.
        order = (
            place.order_of(region.x) or place.order_of(region.residual) or tuple(range(len(shape)))
        )
        row = max(n for n in range(1, 1025) if prod(shape) % n == 0)
        sizes |= {"width": prod(shape) // row, "channels": row}
    x, y = place.dense(region.x, order), View.dense(shape, order)
    steps = _Steps(place, region, x, order, None)

    def bind(frame: Frame) -> Call:
        pointer, new = machine.pointer, machine.ffi.new
        image = new("refnx_image *", {"data": pointer(frame.array(x)), **sizes})
        before = new("refnx_input_step *", steps.input(frame))
        after = new("refnx_output_step *", steps.output(frame))
        target = pointer(frame.array(y))
        return partial(machine.tuned.pointwise, image, before, after, target, machine.threads)

    place.add("pointwise", region.nodes, bind, [x, *steps.reads], y)


def add_product(place: Placement, region: Region, algorithm: str, cache: WeightCache) -> None:
    """A convolution, or a linear layer as one of 1x1 filters over a single row."""
    survey, machine, node = place.survey, place.machine, region.anchor
    assert node
    shape, result = survey.shape(region.x), survey.shape(region.output)
    order = channels_last(len(shape), region.axis)
    weight, scale, bias = _parameters(place, region, node)
    fields = _conv_fields(place, region, node, len(weight), algorithm)
    tile = fields["winograd"]

    packed = cache.get((region.nodes, tile))
    if packed is None:
        packed = _packed(machine, fields, weight, scale)
        parts = (part for part in region.nodes if Trait.VIEW not in survey.traits[part])
        read = (name for part in parts for name in part.inputs)
        if survey.shaped.isdisjoint(read):
            cache[region.nodes, tile] = packed

    x, y = place.dense(region.x, order), View.dense(result, order)
    steps = _Steps(place, region, x, order, bias)
    added = steps.residual
    if tile and added and added.buffer is not x.buffer and added.buffer.floats == y.buffer.floats:
        y.buffer.successor_of = added.buffer
    # Only whether there is an input step matters here.
    probe = machine.ffi.new(
        "refnx_conv *", fields | {"input": {"silu": bool(region.before or region.silu_before)}}
    )
    scratch = View.dense((machine.tuned.scratch_bytes(probe, machine.threads) // 4 + 1,))

    def bind(frame: Frame) -> Call:
        pointer = machine.pointer
        placed = {
            "x": fields["x"] | {"data": pointer(frame.array(x))},
            "input": steps.input(frame),
            "output": steps.output(frame),
            "weights": pointer(packed),
            "scratch": pointer(frame.array(scratch)),
            "y": pointer(frame.array(y)),
        }
        return partial(
            machine.tuned.conv, machine.ffi.new("refnx_conv *", fields | placed), machine.threads
        )

    work = _multiply_adds(fields, weight.size)
    place.add(_kernel_name(region, fields), region.nodes, bind, [x, scratch, *steps.reads], y, work)


def _conv_fields(
    place: Placement, region: Region, node: Node, filters: int, algorithm: str
) -> dict[str, Any]:
    """Those of a refnx_conv that do not point to memory."""
    shape, result = place.survey.shape(region.x), place.survey.shape(region.output)
    groups, tile = node.attributes.get("group", 1), 0
    if region.kind == "conv":
        sizes = image_sizes(shape)
        window = window_fields(node, shape, place.survey.shape(node.inputs[1])[2:], result)
        if window["kernel"] == [3, 3] and {*window["strides"], *window["dilations"], groups} == {1}:
            tile = winograd_tile(algorithm, shape[0], result[2:], shape[1], filters)
    else:
        sizes = image_sizes((1, shape[-1], prod(shape[:-1])))
        window = {name: [1, 1] for name in ("kernel", "strides", "dilations")}
        window["outputs"] = [1, sizes["width"]]
    return {"x": sizes, "window": window, "filters": filters, "groups": groups, "winograd": tile}


def _multiply_adds(fields: dict[str, Any], weights: int) -> int:
    batch, outputs, tile = fields["x"]["batch"], fields["window"]["outputs"], fields["winograd"]
    if not tile:
        return int(batch * prod(outputs) * weights)
    return int(batch * prod(-(-n // tile) for n in outputs) * (tile + 2) ** 2 * weights // 9)


def _parameters(place: Placement, region: Region, node: Node) -> tuple[Array, Array, Array | None]:
    """(weight [filters, channels, rows, columns], each filter's scale, bias)."""
    survey, get = place.survey, node.attributes.get
    weight, added = survey.constants[node.inputs[1]], "".join(node.inputs[2:])
    if region.kind == "conv":
        weight = weight if weight.ndim == 4 else weight[:, :, None]
        bias = survey.constants.get(added)
    else:
        weight = (weight if get("transB") else weight.T)[:, :, None, None]
        bias = along(survey, added, node.outputs[0], region.axis) if added else None
        bias = None if bias is None else bias * get("beta", 1.0)
    scale = np.full(len(weight), get("alpha", 1.0), np.float64)
    if region.scaling:
        scale = scale * region.scaling.scale
        bias = region.scaling.offset + (0 if bias is None else bias * region.scaling.scale)
    return weight, scale, bias


def _packed(machine: Machine, fields: dict[str, Any], weight: Array, scale: Array) -> Array:
    conv, weight = machine.ffi.new("refnx_conv *", fields), np.require(weight, requirements="A")
    expected = (conv.filters, conv.x.channels // conv.groups, *conv.window.kernel)
    if weight.shape != expected or scale.shape != expected[:1]:
        raise ValueError(f"the weight has shape {list(weight.shape)}, not {list(expected)}")
    packed = aligned_floats(machine.tuned.weight_bytes(conv) // 4)
    factors = machine.library.pointer("double", scale)
    machine.tuned.pack(
        conv, machine.library.views(4, weight), factors, machine.pointer(packed), machine.threads
    )
    return packed


def _kernel_name(region: Region, fields: dict[str, Any]) -> str:
    if region.kind == "linear":
        return "gemm"
    if fields["winograd"]:
        return f"conv winograd{fields['winograd']}"
    depthwise = 1 < fields["groups"] == fields["filters"] == fields["x"]["channels"]
    return "conv depthwise" if depthwise else "conv direct"
