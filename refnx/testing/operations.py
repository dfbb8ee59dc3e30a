"""The operators that can be gated: the named ones, and any small ONNX graph."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from softfloat.errors import OperandError
from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..frontends import layers, scaled_layers
from ..frontends.layers import Workload
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Model
from . import examples, scaled_examples
from .examples import Call, Example
from .graph_examples import GraphExamples
from .limits import LONG, SIZES, SizePicker, Sizes
from .outcomes import CheckOutcome
from .quantisers import quantiser_outcome
from .values import KINDS, MASKS, ValueSource

# The sizes that kernels tile, and how small each is beside a pair of large ones. One key would hide
# every score, and one pixel most of a filter.
_AXES = {
    **dict.fromkeys(("m", "n", "k", "rows", "length", "queries", "keys", "head_size"), 2),
    **dict.fromkeys(("height", "width", "classes"), 2),
    **dict.fromkeys(("in_channels", "out_channels", "channels", "heads", "batch"), 1),
}
# The settings that go with large axes. A stride would shrink the result.
_PLAIN_WINDOW = {"kernel_size": 3, "stride": 1, "padding": 1}
# The widest window hides the fewest keys, and lets many queries go with few of them.
_PLAIN_ATTENTION = {"window": 1 << 30, "kv_heads": 2}


@dataclass(frozen=True)
class GatedOperator:
    name: str
    problem: Callable[..., Workload]
    # From a picker and the kind of values.
    example: Callable[[SizePicker, str], Example]
    limits: Mapping[str, Sequence[Any]]
    # Settings that reach the kernel as keywords, and only if the gate asks for them.
    optional: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    kinds: Sequence[str] = ()
    # The axes of the scores that a mask applies to.
    masked_axes: tuple[str, ...] = ()
    # The user's own graph, if the operation is not a named one, and the type of its first floats.
    graph: Model | None = None
    dtype: np.dtype[Any] | None = None
    # From the results, the reference's and the problem, where no bounds apply.
    judge: Callable[[list[Array], list[Array], Workload], CheckOutcome] | None = None

    @property
    def axes(self) -> list[str]:
        return list(self.limits) if self.graph else [name for name in _AXES if name in self.limits]

    @property
    def plain(self) -> Sizes:
        """What a planned example has, wherever the plan asks for nothing else."""
        if self.graph:
            return dict.fromkeys(self.limits, 2)
        # A resblock bounds seven tensors, so it cannot afford more.
        single = {"height": 1, "width": 1} if self.name == "resblock" else {}
        return _AXES | _PLAIN_WINDOW | _PLAIN_ATTENTION | single

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.problem)

    def call(self, pick: SizePicker, values: ValueSource) -> Call:
        call = self.example(pick, values.kind).fill(values)
        return replace(call, kind=values.kind, sizes=pick.picked)

    def problem_of(self, call: Call) -> Workload:
        with about(self.name, TypeError):
            self._signature.bind(*call.args, **call.kwargs)
        with about(self.name, OperandError):
            return self.problem(*call.args, **call.kwargs)

    def named_arguments(self, call: Call) -> dict[str, Any]:
        if self.graph:
            return dict(self.problem_of(call).feeds)
        return self._signature.bind(*call.args, **call.kwargs).arguments


_WEIGHTS = ("one-hot", "zero-weights")
_PLAIN = (*(kind for kind in KINDS if kind not in (*_WEIGHTS, *MASKS, "flat")), "nan")
# Where a formula would multiply an infinity by zero or subtract it from itself, it defines nothing.
_EXTENDED = (*_PLAIN, "infinite")
_IMAGE = {"batch": (1, 2, 3), "height": SIZES[:72], "width": SIZES[:72]}
_WINDOW = {"kernel_size": (1, 2, 3, 3, 3, 5, 7), "stride": (1, 1, 2, 3), "padding": (0, 1, 1, 2, 3)}
_POOL = {**_IMAGE, **_WINDOW, "channels": SIZES}
_ROWS = {"rows": SIZES, "length": LONG}
_HEADS = {"batch": (1, 2), "heads": (1, 2, 3), "queries": SIZES, "keys": LONG}
_ATTENTION_SETTINGS: dict[str, Sequence[Any]] = {
    "mask": (True,),
    "causal": (True,),
    "window": (1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 64, 128, 129, 1024),
    "align": layers.ALIGNMENTS,
    "kv_heads": (1, 2, 3, 4),
}
_ROTATED = {
    "batch": (1, 2, 3),
    "heads": (1, 2, 3, 4, 5, 8),
    "length": SIZES,
    "head_size": [n for n in SIZES if n % 2 == 0],
}
# Whole blocks of MX and NVFP4 too, and enough of them for a narrow sum to lose much.
_BLOCKED = sorted({*LONG, 80, 160, 192, 224, 288, 384, 512, 640, 1024, 1056, 2048, 4096, 4128})
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_UNSCALED = tuple(kind for kind in _PLAIN if kind != "subnormal")
_EPS = {"eps": (1e-5, 1e-6, 1e-3)}
_GROUPED = {**_IMAGE, **_EPS, "groups": (1, 2, 3, 4, 32), "channels": SIZES}
_SUM = GatedOperator("sum", layers.row_sum, examples.elementwise, _ROWS, kinds=_EXTENDED)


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
            kinds=(*_EXTENDED, *_WEIGHTS),
        ),
        _named(
            layers.matmul, examples.matmul, {"m": SIZES, "k": LONG, "n": SIZES},
            kinds=(*_EXTENDED, *_WEIGHTS),
        ),
        _named(
            scaled_layers.scaled_matmul, scaled_examples.scaled_matmul,
            {"m": SIZES, "k": _BLOCKED, "n": SIZES, "scaling": ("tensor",)},
            {"format": _FP8, "format_b": _FP8, "bias": (True,), "packed": (True,)},
            kinds=(*_PLAIN, *_WEIGHTS),
        ),
        _named(
            scaled_layers.quantize, scaled_examples.quantize,
            {"rows": SIZES, "length": _BLOCKED, "scaling": ("tensor",)},
            {"format": _FP8, "rule": ("",), "min_amax": (1e-12,), "overflow": (True,),
             "packed": (True,)},
            kinds=(*_UNSCALED, "flat"), judge=quantiser_outcome,
        ),
        ("sum", _SUM),
        _named(layers.group_norm, examples.group_norm, _GROUPED, kinds=(*_PLAIN, "flat")),
        _named(layers.layer_norm, examples.layer_norm, _ROWS | _EPS, kinds=(*_PLAIN, "flat")),
        _named(layers.rms_norm, examples.rms_norm, _ROWS | _EPS, kinds=(*_PLAIN, "flat")),
        _named(layers.swiglu, examples.swiglu, _ROWS, kinds=_PLAIN),
        _named(layers.silu, examples.elementwise, _ROWS, kinds=_PLAIN),
        _named(layers.sigmoid, examples.elementwise, _ROWS, kinds=_EXTENDED),
        _named(layers.gelu, examples.elementwise, _ROWS, kinds=_PLAIN),
        _named(layers.gelu_tanh, examples.elementwise, _ROWS, kinds=_PLAIN),
        _named(
            layers.softmax, examples.softmax, _ROWS, kinds=(*_PLAIN, *MASKS[:4]),
            masked_axes=("rows", "length"),
        ),
        _named(
            layers.attention, examples.attention,
            _HEADS | {"head_size": [n for n in SIZES if n <= 128]}, _ATTENTION_SETTINGS,
            kinds=(*_PLAIN, *MASKS), masked_axes=("queries", "keys"),
        ),
        _named(layers.rope, examples.rope, _ROTATED, {"interleaved": (True,)}, kinds=_PLAIN),
        _named(
            layers.cross_entropy, examples.cross_entropy, {"rows": SIZES, "classes": LONG},
            {"ignore_index": (-100, -1, 0, 1), "reduction": layers.REDUCTIONS},
            kinds=(*_PLAIN, "masked"),
        ),
        _named(layers.max_pool2d, examples.pool2d, _POOL, kinds=_EXTENDED),
        _named(
            layers.avg_pool2d, examples.pool2d, _POOL, {"count_include_pad": (False, True)},
            kinds=_EXTENDED,
        ),
        _named(layers.resblock, examples.resblock, _GROUPED, kinds=(*_PLAIN, *_WEIGHTS, "flat")),
    ]
)  # fmt: skip


# Those whose arguments are all of the result's type, or integers.
PLAIN_OPERATIONS = [name for name in OPERATIONS if name not in ("scaled_matmul", "quantize")]


def find_operation(op: ModelSource) -> GatedOperator:
    if isinstance(op, str) and op in OPERATIONS:
        return OPERATIONS[op]
    if isinstance(op, str) and op.isidentifier():
        names = listed(OPERATIONS, len(OPERATIONS))
        raise RefnxError(f"unknown operator {op!r}; give an ONNX graph or one of {names}")
    return _of_graph(load_model(op))


def _of_graph(model: Model) -> GatedOperator:
    graph = GraphExamples(model)
    name = "+".join(dict.fromkeys(node.op for node in model.graph.nodes))
    kinds = [*(_EXTENDED if graph.dtype else _PLAIN[:-1]), *_WEIGHTS, "flat"]
    kinds += ["wrapping"] * graph.wraps
    limits = dict.fromkeys(graph.dimensions, SIZES)
    return GatedOperator(
        name, graph.problem, graph.example, limits, kinds=kinds, graph=model, dtype=graph.dtype
    )
