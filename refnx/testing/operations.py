"""The operators that can be gated: the named ones, and any small ONNX graph."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from softfloat.errors import OperandError

from ..errors import RefnxError, about, listed
from ..frontends import layers
from ..frontends.layers import Workload
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Model, Port
from ..graph.values import FORMAT_OF
from ..inputs.samples import single_sample
from . import examples
from .examples import Call
from .limits import LONG, SIZES, SizePicker
from .values import KINDS, ValueSource


@dataclass(frozen=True)
class GatedOperator:
    name: str
    problem: Callable[..., Workload]
    example: Callable[[SizePicker, ValueSource], Call]
    limits: Mapping[str, Sequence[Any]]
    # Settings that reach the kernel as keywords, and only if the gate asks for them.
    optional: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    kinds: Sequence[str] = tuple(kind for kind in KINDS if kind != "masked")
    # The user's own graph, if the operation is not a named one.
    graph: Model | None = None

    def problem_of(self, call: Call) -> Workload:
        with about(self.name, TypeError):
            inspect.signature(self.problem).bind(*call.args, **call.kwargs)
        with about(self.name, OperandError):
            return self.problem(*call.args, **call.kwargs)

    def named_arguments(self, call: Call) -> dict[str, Any]:
        if self.graph:
            return dict(self.problem_of(call).feeds)
        return inspect.signature(self.problem).bind(*call.args, **call.kwargs).arguments


_UNWEIGHTED = tuple(kind for kind in KINDS if kind not in ("one-hot", "zero-weights", "masked"))
_IMAGE = {"batch": (1, 2, 3), "height": SIZES[:72], "width": SIZES[:72]}
_WINDOW = {"kernel_size": (1, 2, 3, 3, 3, 5, 7), "stride": (1, 1, 2, 3), "padding": (0, 1, 1, 2, 3)}
_POOL = {**_IMAGE, **_WINDOW, "channels": SIZES}
_ROWS = {"rows": SIZES, "length": LONG}
_HEADS = {"batch": (1, 2), "heads": (1, 2, 3), "queries": SIZES, "keys": LONG, "head_size": SIZES}
_EPS = {"eps": (1e-5, 1e-6, 1e-3)}
_GROUPED = {**_IMAGE, **_EPS, "groups": (1, 2, 3, 4, 32), "channels": SIZES}
_SUM = GatedOperator("sum", layers.row_sum, examples.elementwise, _ROWS, kinds=_UNWEIGHTED)


def _named(
    problem: Callable[..., Workload], *fields: Any, **options: Any
) -> tuple[str, GatedOperator]:
    return problem.__name__, GatedOperator(problem.__name__, problem, *fields, **options)


OPERATIONS = dict(
    [
        _named(
            layers.conv2d,
            examples.conv2d,
            {**_IMAGE, **_WINDOW, "in_channels": LONG, "out_channels": SIZES, "bias": (True,)},
            {"groups": (1, 2, 3, 8), "dilation": (1, 2, 3)},
        ),
        _named(layers.matmul, examples.matmul, {"m": SIZES, "k": LONG, "n": SIZES}),
        ("sum", _SUM),
        _named(layers.group_norm, examples.group_norm, _GROUPED, kinds=_UNWEIGHTED),
        _named(layers.layer_norm, examples.layer_norm, _ROWS | _EPS, kinds=_UNWEIGHTED),
        *(
            _named(function, examples.elementwise, _ROWS, kinds=_UNWEIGHTED)
            for function in (layers.silu, layers.sigmoid, layers.gelu, layers.gelu_tanh)
        ),
        _named(layers.softmax, examples.softmax, _ROWS, kinds=(*_UNWEIGHTED, "masked")),
        _named(layers.attention, examples.attention, _HEADS, {"mask": (True,)}, kinds=_UNWEIGHTED),
        _named(layers.max_pool2d, examples.pool2d, _POOL, kinds=_UNWEIGHTED),
        _named(
            layers.avg_pool2d, examples.pool2d, _POOL, {"count_include_pad": (False, True)},
            kinds=_UNWEIGHTED,
        ),
        _named(layers.resblock, examples.resblock, _GROUPED),
    ]
)  # fmt: skip


def find_operation(op: ModelSource) -> GatedOperator:
    if isinstance(op, str) and op in OPERATIONS:
        return OPERATIONS[op]
    if isinstance(op, str) and op.isidentifier():
        raise RefnxError(
            f"unknown operator {op!r}; give an ONNX graph or one of {listed(OPERATIONS, 20)}"
        )
    return _of_graph(load_model(op))


def _of_graph(model: Model) -> GatedOperator:
    """The kernel takes the graph's inputs in order. The first float one is its data."""
    ports = model.graph.required_inputs()
    floats = [port for port in ports if port.dtype in FORMAT_OF]
    dimensions = list(
        dict.fromkeys(n for port in ports for n in _sizes(port) if isinstance(n, str))
    )

    def problem(*arrays: Any) -> Workload:
        if len(arrays) != len(ports):
            raise RefnxError(f"it takes {listed(port.name for port in ports)}, in that order")
        return Workload(model, {port.name: x for port, x in zip(ports, arrays, strict=True)})

    def shape_of(port: Port, sizes: dict[str, int]) -> list[int]:
        return [sizes.get(n, 1) if isinstance(n, str) else n for n in _sizes(port)]

    def example(pick: SizePicker, values: ValueSource) -> Call:
        sizes: dict[str, int] = {}
        for name in dimensions:
            shapes = (shape_of(port, sizes) for port in ports if name in _sizes(port))
            sizes[name] = pick.size(name, examples.MAX_ELEMENTS / 2 / max(1, *map(prod, shapes)))
        given = {}
        for port in floats:
            shape = shape_of(port, sizes)
            parameter = values.weight if len(shape) > 1 else values.bias
            role = values.data if port is floats[0] else parameter
            given[port.name] = role(*shape).astype(port.dtype)
        feeds = single_sample(model, given, 0, sizes).feeds
        return Call(tuple(feeds[port.name] for port in ports))

    name = "+".join(dict.fromkeys(node.op for node in model.graph.nodes))
    return GatedOperator(name, problem, example, dict.fromkeys(dimensions, SIZES), graph=model)


def _sizes(port: Port) -> list[int | str]:
    if port.shape is None or port.dtype is None:
        raise RefnxError(f"input {port.name!r} needs a type and a shape in the graph")
    return [f"{port.name}:{axis}" if n is None else n for axis, n in enumerate(port.shape)]
