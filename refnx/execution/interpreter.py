"""The reference interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..engines import make_engine
from ..errors import RefnxError, about
from ..frontends.sources import ModelSource
from ..graph.containers import Absent, Anything, TensorList
from ..graph.feeds import checked_feeds
from ..graph.ir import Graph, Port
from ..graph.values import to_array, to_value
from ..operators.registry import Scope
from .base_interpreter import LoadedModel


class Interpreter(LoadedModel):
    """Runs a model with the same bits on every machine. Threads may share one.

    `model` is a path, a built-in's name, `hf://owner/repo/path`, an onnx.ModelProto or its bytes.
    Random operators draw from `seed`, alike in every run, unless a feed has their output's name.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        arithmetic: str = "exact",
        engine: str = "native",
        threads: int | None = None,
        seed: int = 0,
    ) -> None:
        self._engine = make_engine(engine, arithmetic, threads)
        super().__init__(model, seed, containers=True)
        graph = self._graph
        # Sequences, optionals and random values are checked one tensor at a time.
        self._apart = {port.name: port for port in graph.inputs if port.containers}
        self._apart |= {name: Port(name) for name in self._plan.random_outputs}
        self._plain = replace(graph, inputs=tuple(p for p in graph.inputs if not p.containers))

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """The model's outputs, or the tensors named, which may be intermediate ones.

        A tensor is an array, a sequence a list of arrays, and an empty optional None.
        """
        names = self._wanted(output_names)
        results = self._plan.run(self._engine, self._values(feeds), names, Scope(self._seed))
        with about("the outputs"):
            return list(map(_copied, results))

    def _values(self, feeds: Mapping[str, Any]) -> dict[str, Anything]:
        values = {}
        if isinstance(feeds, Mapping):
            for name, port in self._apart.items():
                if name in feeds or port.containers:
                    values[name] = self._value(port, feeds.get(name))
            feeds = {name: x for name, x in feeds.items() if name not in values}
        arrays = checked_feeds(self._plain, feeds)
        return values | {name: to_value(self._engine, x) for name, x in arrays.items()}

    def _value(self, port: Port, given: Any) -> Any:
        if given is None and "optional" in port.containers:
            return Absent()
        if "sequence" not in port.containers:
            alone = Graph((Port(port.name, port.dtype, port.shape),), (), (), {})
            return to_value(self._engine, checked_feeds(alone, {port.name: given})[port.name])
        if not isinstance(given, list | tuple):
            raise RefnxError(f"input {port.name!r} is a sequence, and needs a list of arrays")
        return TensorList.of(*(self._value(Port(port.name, port.dtype), x) for x in given))


def _copied(value: Anything) -> Any:
    """A result may be a view of an input or a weight, which the caller must not write through."""
    if isinstance(value, TensorList):
        return list(map(_copied, value.items))
    return None if isinstance(value, Absent) else np.array(to_array(value), order="C")
