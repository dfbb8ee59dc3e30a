"""From each group of fused nodes to the arguments of its kernel, as refnx.h declares them."""

from collections.abc import MutableMapping
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Node
from ..operators.traits import Trait
from ..operators.windows import tap_counts, window_of
from .algorithms import winograd_tile
from .fusion.attention import Attention
from .fusion.groups import FusionGroup, Selection
from .fusion.patterns import Chain, Norm, channel_vector
from .kernels import Strided, Struct, TunedKernels
from .memory import View, aligned_floats, channels_last
from .program_builder import ProgramBuilder
from .shape_inference import Shape, TypedGraph

# Packed weights by group and Winograd tile, which programs for other input shapes can share.
WeightCache = MutableMapping[tuple[tuple[Node, ...], int], Array]
Fields = dict[str, Any]


def lower(builder: ProgramBuilder, group: Chain, algorithm: str, cache: WeightCache) -> None:
    node = group.nodes[0]
    match group:
        case Attention():
            _attention(builder, group)
        case FusionGroup(anchor=Node() as anchor):
            _convolution(builder, group, anchor, algorithm, cache)
        case FusionGroup(kernel="pointwise"):
            _pointwise(builder, group)
        case FusionGroup(kernel="matmul"):
            _matmul(builder, group)
        case FusionGroup(kernel="pool"):
            _pool(builder, group)
        case FusionGroup():
            _layer_norm_or_softmax(builder, group)
        case Selection(_, axis, index) if x := builder.views.get(node.inputs[0]):
            builder.add_views(node, {group.output: x.at(axis, index)})
        case _:
            builder.add_step(builder.graph.steps[node])


def _image(shape: Shape, **data: View) -> Fields:
    """The refnx_image of a tensor [N, C, *space]."""
    height, width = prod(shape[2:-1]), shape[-1] if len(shape) > 2 else 1
    return {**data, "batch": shape[0], "height": height, "width": width, "channels": shape[1]}


def _window(node: Node, x: Shape, kernel: Shape, y: Shape) -> dict[str, list[int]]:
    """A refnx_window. One spatial axis is taken as a single row."""
    window, lead = window_of(node.attributes, x[2:], kernel), 4 - len(x)
    steps = {"strides": window.strides, "dilations": window.dilations}
    fields = {"kernel": kernel, "outputs": y[2:], **steps}
    lifted = {name: [1] * lead + [*sizes] for name, sizes in fields.items()}
    return lifted | {"before": [0] * lead + [*window.before]}


def _norm(norm: Norm) -> Struct:
    gamma, beta = np.array([norm.scale, norm.offset], np.float32)
    return Struct("refnx_norm", {"gamma": gamma, "beta": beta, "eps": norm.eps})


def _input_step(builder: ProgramBuilder, group: FusionGroup, x: View) -> Fields:
    """For GroupNorm, this adds the call that computes each sample's step."""
    before, fields = group.before, {"silu": group.input_silu}
    if isinstance(before, Norm):
        steps, image = View.dense((3, *x.shape[:2])), Struct("refnx_image", _image(x.shape, data=x))
        vectors = {name: steps.at(0, i) for i, name in enumerate(("centre", "scale", "offset"))}
        arguments = (image, _norm(before), before.groups, *vectors.values())
        builder.add_kernel("group_statistics", before, *arguments)
        return {**fields, **vectors, "sample_stride": x.shape[1]}
    if before is None:
        return fields
    at_centre = before.centre * before.scale + before.offset
    centre, scale, offset = np.array([before.centre, before.scale, at_centre], np.float32)
    return {**fields, "centre": centre, "scale": scale, "offset": offset}


def _output_step(builder: ProgramBuilder, group: FusionGroup, order: Shape) -> Fields:
    fields: Fields = {"residual": builder.dense(group.residual, order) if group.residual else None}
    if activation := group.activation:
        code = getattr(builder.kernels.library.c, f"REFNX_ACTIVATION_{activation.name.upper()}")
        fields |= {"activation": code, "slope": activation.slope.astype(np.float32)}
        fields |= {"low": activation.low, "high": activation.high}
    return fields


def _pointwise(builder: ProgramBuilder, group: FusionGroup) -> None:
    shape = builder.graph.shape(group.x)
    order, row = channels_last(len(shape), group.axis), shape[group.axis] if shape else 1
    if not group.before and not (group.activation and group.activation.name == "prelu"):
        # Nothing depends on the channel, so any layout will do, cut into rows of any length.
        present = builder.order_of(group.x) or builder.order_of(group.residual)
        order = present or tuple(range(len(shape)))
        row = max(n for n in range(1, 1025) if prod(shape) % n == 0)
    x = builder.dense(group.x, order)
    after = Struct("refnx_output_step", _output_step(builder, group, order))
    before = Struct("refnx_input_step", _input_step(builder, group, x))
    sizes = shape if isinstance(group.before, Norm) else (1, row, prod(shape) // row)
    image, y = Struct("refnx_image", _image(sizes, data=x)), builder.result(group.output, order)
    builder.add_kernel("pointwise", group, image, before, after, y)


def _convolution(
    builder: ProgramBuilder, group: FusionGroup, node: Node, algorithm: str, cache: WeightCache
) -> None:
    """A linear layer is one of 1x1 filters over a single row."""
    graph, kernels = builder.graph, builder.kernels
    weight, scale, bias = _parameters(graph, group, node)
    label, conv = _geometry(graph, group, node, weight.shape, algorithm)
    tile = conv["winograd"]
    if (packed := cache.get((group.nodes, tile))) is None:
        packed = _packed(kernels, conv, weight, scale)
        computing = (part for part in group.nodes if Trait.VIEW not in graph.steps[part].traits)
        if graph.shape_dependent.isdisjoint(name for part in computing for name in part.inputs):
            cache[group.nodes, tile] = packed

    order = channels_last(len(graph.shape(group.x)), group.axis)
    x = builder.dense(group.x, order)
    after, before = _output_step(builder, group, order), _input_step(builder, group, x)
    y, added = builder.result(group.output, order), after["residual"]
    if tile and added and added.buffer is not x.buffer and added.buffer.size == y.buffer.size:
        y.buffer.overwrites = added.buffer
    # The scratch's size depends only on whether there is an input step.
    probe = conv | {"input": {"silu": bool(group.before or group.input_silu)}}
    size = kernels.c.scratch_bytes(kernels.ffi.new("refnx_conv *", probe), kernels.threads)
    conv["x"]["data"], after["bias"] = x, None if bias is None else bias.astype(np.float32)
    conv |= {"input": before, "output": after, "weights": packed}
    conv |= {"scratch": View.dense((size // 4 + 1,)), "y": y}
    tiles = conv["x"]["batch"] * prod(-(-n // (tile or 1)) for n in conv["window"]["outputs"])
    work = tiles * (weight.size // 9 * (tile + 2) ** 2 if tile else weight.size)
    builder.add_kernel("conv", group, Struct("refnx_conv", conv), label=label, work=work)


def _geometry(
    graph: TypedGraph, group: FusionGroup, node: Node, weight: Shape, algorithm: str
) -> tuple[str, Fields]:
    """The kernel's label in a plan, and the fields of a refnx_conv that are not pointers."""
    x, y, filters = graph.shape(group.x), graph.shape(group.output), weight[0]
    label, groups, tile = "gemm", node.attributes.get("group", 1), 0
    if group.kernel == "conv":
        label = "conv depthwise" if 1 < groups == filters == x[1] else "conv direct"
        window = _window(node, x, graph.shape(node.inputs[1])[2:], y)
        if window["kernel"] == [3, 3] and {*window["strides"], *window["dilations"], groups} == {1}:
            tile = winograd_tile(algorithm, x[0], y[2:], x[1], filters)
    else:
        x = (1, x[-1], prod(x[:-1]))
        window = {"kernel": [1, 1], "strides": [1, 1], "dilations": [1, 1], "outputs": [1, x[2]]}
    assert weight == (filters, x[1] // groups, *window["kernel"])
    conv = {"x": _image(x), "window": window, "filters": filters, "groups": groups}
    return f"conv winograd{tile}" if tile else label, conv | {"winograd": tile}


def _parameters(graph: TypedGraph, group: FusionGroup, node: Node) -> tuple[Array, Array, Any]:
    """(weight [filters, channels, rows, columns], each filter's scale, the bias or None)."""
    weight, added = graph.constants[node.inputs[1]], "".join(node.inputs[2:])
    get = node.attributes.get
    if group.kernel == "conv":
        weight = weight if weight.ndim == 4 else weight[:, :, None]
        bias = graph.constants.get(added)
    else:
        weight = (weight if get("transB") else weight.T)[:, :, None, None]
        bias = channel_vector(graph, added, node.outputs[0], group.axis)
        bias = None if bias is None else bias * get("beta", 1.0)
    scale = np.full(len(weight), get("alpha", 1.0), np.float64)
    if group.scaling:
        scale = scale * group.scaling.scale
        bias = group.scaling.offset + (0 if bias is None else bias * group.scaling.scale)
    return weight, scale, bias


def _packed(kernels: TunedKernels, fields: Fields, weight: Array, scale: Array) -> Array:
    conv, weight = kernels.ffi.new("refnx_conv *", fields), np.require(weight, requirements="A")
    packed, library = aligned_floats(kernels.c.weight_bytes(conv) // 4), kernels.library
    source, factors = library.views(4, weight), library.pointer("double", scale)
    kernels.c.pack(conv, source, factors, library.floats(packed), kernels.threads)
    return packed


def _matmul(builder: ProgramBuilder, group: FusionGroup) -> None:
    left, right = group.nodes[0].inputs
    a, b = builder.strided(left, contiguous_rows=True), builder.strided(right)
    y = builder.result(group.output)

    def batched(x: Array) -> Array:
        return np.broadcast_to(x, (*y.shape[:-2], *x.shape[-2:]))

    work = prod(y.shape) * a.shape[-1]
    builder.add_kernel("matmul", group, Strided(a, batched), Strided(b, batched), y, work=work)


def _attention(builder: ProgramBuilder, group: Attention) -> None:
    q = builder.strided(group.q, contiguous_rows=True)
    k, v = builder.strided(group.k), builder.strided(group.v)
    lead = (None,) * (4 - len(q.shape))
    fields: Fields = {
        "q": Strided(q, lambda x: x[lead]),
        "k": Strided(k, lambda x: x[lead] if group.transposed else x.swapaxes(2, 3)),
        "v": Strided(v, lambda x: x[lead]),
        "scale": group.scale,
        "zero_if_masked": group.zero_if_masked,
    }
    if group.mask:
        mask = builder.strided(group.mask, contiguous_rows=True)
        scores = (*q.shape[:-1], v.shape[-2])
        fields["mask"] = Strided(mask, lambda x: np.broadcast_to(x, scores)[lead])
    # With the heads side by side, which is how the next layer reads them.
    y = fields["y"] = builder.result(group.output, (1, 0, 2) if lead else (0, 2, 1, 3))
    work = (prod(q.shape) + prod(y.shape)) * v.shape[-2]
    builder.add_kernel("attention", group, Struct("refnx_attention", fields), work=work)


def _layer_norm_or_softmax(builder: ProgramBuilder, group: FusionGroup) -> None:
    x, y = builder.dense(group.x), builder.result(group.output)
    norm = [_norm(group.before)] if isinstance(group.before, Norm) else []
    builder.add_kernel(group.kernel, group, x, prod(x.shape[:-1]), x.shape[-1], *norm, y)


def _pool(builder: ProgramBuilder, group: FusionGroup) -> None:
    node, shape = group.nodes[0], builder.graph.shape(group.x)
    x = builder.dense(group.x, channels_last(len(shape), 1))
    y = builder.result(group.output, channels_last(len(builder.graph.shape(group.output)), 1))
    kernel = tuple(node.attributes.get("kernel_shape", shape[2:]))
    outputs, divisors = (*y.shape, 1, 1)[: len(shape)], None
    if Trait.SCALES in builder.graph.steps[node].traits:
        declared = window_of(node.attributes, shape[2:], kernel)
        padding = bool(node.attributes.get("count_include_pad"))
        counts = tap_counts(declared, shape[2:], outputs[2:], padding=padding)
        divisors = np.ascontiguousarray(counts, np.float32)
    image = Struct("refnx_image", _image(shape, data=x))
    window = Struct("refnx_window", _window(node, shape, kernel, outputs))
    builder.add_kernel("pool", group, image, window, divisors, y)
