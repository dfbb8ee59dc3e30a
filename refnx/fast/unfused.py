"""The kernels that stand alone: MatMul of two variables, attention, row operators and pools."""

from __future__ import annotations

from functools import partial
from math import prod

import numpy as np

from ..operators.traits import Trait
from ..operators.windows import tap_counts, window_of
from .fused import image_sizes, window_fields
from .fusion.attention import Attention
from .fusion.finder import Region
from .fusion.patterns import Norm
from .memory import View, channels_last
from .placement import Placement
from .program import Call, Frame


def add_matmul(place: Placement, region: Region) -> None:
    machine, (left, right) = place.machine, region.nodes[0].inputs
    a, b = place.strided(left, unit_rows=True), place.strided(right)
    y = View.dense(place.survey.shape(region.output))

    def bind(frame: Frame) -> Call:
        operands = (np.broadcast_to(frame.array(x), (*y.shape[:-2], *x.shape[-2:])) for x in (a, b))
        views, result = machine.library.views(4, *operands), machine.pointer(frame.array(y))
        return lambda: machine.tuned.matmul(views, views + 1, result, machine.threads)

    place.add("matmul", region.nodes, bind, [a, b], y, prod(y.shape) * a.shape[-1])


def add_attention(place: Placement, region: Attention) -> None:
    machine, shape = place.machine, place.survey.shape(region.output)
    q = place.strided(region.q, unit_rows=True)
    k, v = place.strided(region.k), place.strided(region.v)
    mask = place.strided(region.mask, unit_rows=True) if region.mask else None
    # With the heads side by side, which is how the next layer reads them.
    y = View.dense(shape, (0, 2, 1, 3) if len(shape) == 4 else (1, 0, 2))

    def bind(frame: Frame) -> Call:
        arrays = [frame.array(x)[(None,) * (4 - len(shape))] for x in (q, k, v)]
        arrays[1] = arrays[1] if region.transposed else arrays[1].swapaxes(2, 3)
        if mask:
            arrays.append(
                np.broadcast_to(frame.array(mask), (*arrays[0].shape[:3], arrays[2].shape[2]))
            )
        views = machine.library.views(4, *arrays)
        fields = dict(zip(("q", "k", "v", "mask"), views, strict=False))
        fields |= {
            "scale": region.scale,
            "zero_if_masked": region.zero_if_masked,
            "y": machine.pointer(frame.array(y)),
        }
        return partial(
            machine.tuned.attention, machine.ffi.new("refnx_attention *", fields), machine.threads
        )

    work = (prod(q.shape) + prod(shape)) * v.shape[-2]
    place.add("attention", region.nodes, bind, [q, k, v, mask], y, work)


def add_rows(place: Placement, region: Region) -> None:
    """LayerNorm or Softmax."""
    machine, x, norm = place.machine, place.dense(region.x), region.before
    y, sizes = View.dense(x.shape), (prod(x.shape[:-1]), x.shape[-1])
    terms = np.array([norm.scale, norm.offset], np.float32) if norm else None

    def bind(frame: Frame) -> Call:
        source, target = (machine.pointer(frame.array(view)) for view in (x, y))
        if terms is None or not isinstance(norm, Norm):
            return partial(machine.tuned.softmax, source, *sizes, target, machine.threads)
        fields = machine.ffi.new("refnx_norm *", [*map(machine.pointer, terms), norm.eps])
        return partial(machine.tuned.layer_norm, source, *sizes, fields, target, machine.threads)

    place.add(region.kind.replace("_", " "), region.nodes, bind, [x], y)


def add_pool(place: Placement, region: Region) -> None:
    machine, node = place.machine, region.nodes[0]
    shape, result = place.survey.shape(region.x), place.survey.shape(region.output)
    x = place.dense(region.x, channels_last(len(shape), 1))
    y = View.dense(result, channels_last(len(result), 1))
    kernel = tuple(node.attributes.get("kernel_shape", shape[2:]))
    outputs = (*result, 1, 1)[: len(shape)]
    window = window_fields(node, shape, kernel, outputs)
    divisors = None
    if Trait.SCALES in place.survey.traits[node]:
        declared = window_of(node.attributes, shape[2:], kernel)
        padding = bool(node.attributes.get("count_include_pad"))
        counts = tap_counts(declared, shape[2:], outputs[2:], padding=padding)
        divisors = np.ascontiguousarray(counts, np.float32)

    def bind(frame: Frame) -> Call:
        pointer, new = machine.pointer, machine.ffi.new
        image = new("refnx_image *", {"data": pointer(frame.array(x)), **image_sizes(shape)})
        arguments = (new("refnx_window *", window), pointer(divisors), pointer(frame.array(y)))
        return partial(machine.tuned.pool, image, *arguments, machine.threads)

    place.add("pool", region.nodes, bind, [x], y)
