"""A case is one node with its operands. In a float type it becomes a model, with inputs to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from zlib import crc32

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike
from onnx import defs

from softfloat.protocol import Array

from ..engines.native import NativeEngine
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node, Port
from ..graph.values import FORMAT_OF
from ..storage.onnx_tensors import code_of_dtype

TYPES = {"f32": np.dtype("f4"), "f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16)}
NARROW = ("f16", "bf16")
# As an attribute's value, it stands for ONNX's code of the type under test.
OWN_TYPE = "own type"
# Providers lag behind ONNX, and every one has kernels for this opset.
USUAL_OPSET = 17
# Magnitudes up to 2**10 overflow exp in f32, and squares in f16.
_WIDE_EXPONENT = 10


@dataclass(frozen=True)
class Floats:
    """Normal values times `scale`, or uniform ones `within` a range."""

    shape: tuple[int, ...]
    scale: float = 1.0
    within: tuple[ArrayLike, ArrayLike] | None = None
    # Runtimes choose other kernels for an operand that is stored in the model.
    weight: bool = False
    # Where it is not of the type under test.
    type: str | None = None

    def draw(self, rng: np.random.Generator) -> Array:
        if self.within:
            return rng.uniform(np.asarray(self.within[0]), np.asarray(self.within[1]), self.shape)
        return np.asarray(self.scale * rng.standard_normal(self.shape))


@dataclass(frozen=True)
class Integers:
    """An input of the model, from `low` to just under `high`."""

    shape: tuple[int, ...]
    low: int
    high: int
    dtype: str = "int64"
    weight: bool = False

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(rng.integers(self.low, self.high, self.shape)).astype(self.dtype)


# An array is stored in the model as it is. None is an input that is left out.
Operand = Floats | Integers | Array | None


@dataclass(frozen=True, eq=False)
class Case:
    # With its domain, if it has one, as in com.microsoft.Gelu.
    operator: str
    operands: Sequence[Operand]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # What sets it apart from the operator's other cases.
    form: str = ""
    # The kinds of values that it gets besides the usual ones: see `Trial.samples`.
    values: Sequence[str] = ()
    outputs: int = 1
    opset: int = USUAL_OPSET
    types: Sequence[str] = tuple(TYPES)


class Trial:
    """A case in one type. Every name in its model begins with `tag`, so models can be joined."""

    def __init__(self, case: Case, type: str, tag: str) -> None:
        self.case, self.type, self.tag = case, type, tag
        self.domain, _, self.op = case.operator.rpartition(".")
        self._names = [f"{tag}x{index}" for index in range(len(case.operands))]

    @cached_property
    def opset(self) -> int | None:
        """The first from the case's own that has the operator in this type. None if none does."""
        newest = defs.onnx_opset_version()
        if self.domain or self.case.opset > newest or not defs.has(self.op):
            return self.case.opset
        wanted = f"tensor({'float' if self.type == 'f32' else TYPES[self.type].name})"
        # An output that is always f32, such as a statistic, does not admit the type.
        for opset in range(self.case.opset, newest + 1):
            schema = defs.get_schema(self.op, opset)
            typed = zip(schema.inputs, self.case.operands, strict=False)
            own = [port for port, x in typed if isinstance(x, Floats) and not x.type]
            if all(wanted in port.types for port in own or schema.outputs[:1]):
                return opset
        return None

    @cached_property
    def model(self) -> Model:
        """Its outputs have their type and rank, but no sizes, so that a wrong size is judged."""
        results = self.expected(self._feeds)
        ports = (Port(name, x.dtype, (None,) * x.ndim) for name, x in results.items())
        return replace(self._untyped, graph=replace(self._untyped.graph, outputs=tuple(ports)))

    @cached_property
    def plan(self) -> Plan:
        return Plan(self._untyped.graph, self._untyped.opsets)

    def expected(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        (executed,) = self.plan.execute(NativeEngine(threads=1), feeds)
        return executed.arrays()

    @cached_property
    def samples(self) -> dict[str, dict[str, Array]]:
        """The inputs of each run, by the kind of their values.

        `wide` has magnitudes from 2**-10 to 2**10, wherever an elementwise result stays finite. The
        others change the first operand: `large` is 256 times the usual values, `offset` is 16 plus
        them, and `subnormal` scales every input down to the type's smallest normal number.
        """
        return {"usual": self._feeds} | {kind: self._sample(kind) for kind in self.case.values}

    def _sample(self, kind: str) -> dict[str, Array]:
        usual = self._feeds
        floats = [name for name, x in usual.items() if x.dtype in FORMAT_OF]
        first = usual[floats[0]].astype(np.float64)
        if kind == "wide":
            return self._wide([name for name in floats if usual[name].shape == first.shape])
        if kind == "subnormal":
            tiny = float(ml_dtypes.finfo(TYPES[self.type]).smallest_normal)
            changed = {name: usual[name].astype(np.float64) * tiny / 4 for name in floats}
        else:
            changed = {floats[0]: {"large": first * 256, "offset": first + 16}[kind]}
        return usual | {name: np.asarray(x, usual[name].dtype) for name, x in changed.items()}

    def _wide(self, names: Sequence[str]) -> dict[str, Array]:
        usual, rng = self._feeds, self._rng("wide")
        shape, wide = usual[names[0]].shape, dict(usual)
        for name in names:
            sizes = 2.0 ** rng.uniform(-_WIDE_EXPONENT, _WIDE_EXPONENT, shape)
            wide[name] = (sizes * rng.choice([-1, 1], shape)).astype(usual[name].dtype)
        result = next(iter(self.expected(wide).values())).astype(np.float64)
        # Beside a result near the largest number, a correct kernel's could overflow.
        held = np.abs(result) < float(ml_dtypes.finfo(TYPES[self.type]).max) / 2
        return usual | {name: np.where(held, wide[name], usual[name]) for name in names}

    def _rng(self, purpose: str) -> np.random.Generator:
        """A case's values do not depend on which other cases are run."""
        return np.random.default_rng(crc32(f"{self.op} {self.case.form} {purpose}".encode()))

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        rng, arrays = self._rng("usual"), {}
        for name, operand in zip(self._names, self.case.operands, strict=True):
            if isinstance(operand, Floats):
                arrays[name] = operand.draw(rng).astype(TYPES[operand.type or self.type])
            elif operand is not None:
                arrays[name] = operand.draw(rng) if isinstance(operand, Integers) else operand
        return arrays

    @cached_property
    def _feeds(self) -> dict[str, Array]:
        return {
            name: self._arrays[name]
            for name, operand in zip(self._names, self.case.operands, strict=True)
            if isinstance(operand, Floats | Integers) and not operand.weight
        }

    @cached_property
    def _untyped(self) -> Model:
        code = code_of_dtype(TYPES[self.type])
        node = Node(
            self.op,
            tuple(name if name in self._arrays else "" for name in self._names),
            tuple(f"{self.tag}y{index}" for index in range(self.case.outputs)),
            {key: code if x is OWN_TYPE else x for key, x in self.case.attributes.items()},
            self.tag + self.op,
            self.domain,
        )
        inputs = tuple(Port(name, x.dtype, x.shape) for name, x in self._feeds.items())
        weights = {name: x for name, x in self._arrays.items() if name not in self._feeds}
        graph = Graph(inputs, tuple(map(Port, node.outputs)), (node,), weights)
        opsets = {"": self.opset or self.case.opset} | ({self.domain: 1} if self.domain else {})
        return Model(graph, opsets, None, str)


def joined(trials: Sequence[Trial]) -> Model:
    """One model of trials that share an opset. No node reads another's result."""
    graphs = [trial.model.graph for trial in trials]
    graph = Graph(
        tuple(port for graph in graphs for port in graph.inputs),
        tuple(port for graph in graphs for port in graph.outputs),
        tuple(node for graph in graphs for node in graph.nodes),
        {name: x for graph in graphs for name, x in graph.weights.items()},
    )
    opsets = {name: opset for trial in trials for name, opset in trial.model.opsets.items()}
    return Model(graph, opsets, None, str)
