"""The reference interpreter, and what the fast one shares with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arguments import checked_integer
from ..engines import make_engine
from ..errors import RefnxError, about, listed
from ..frontends.sources import ModelSource, load_model
from ..graph.feeds import checked_feeds
from ..graph.ir import Graph, Port
from ..graph.values import Absent, Anything, TensorList, to_array, to_value
from ..operators.registry import Scope
from .plan import Plan


class BaseInterpreter:
    """Loads a model, and checks that all its nodes are supported."""

    def __init__(self, model: ModelSource, seed: int, *, containers: bool) -> None:
        self._seed = checked_integer(seed, "seed")
        loaded = load_model(model)
        self._graph, self._opsets = loaded.graph, loaded.opsets
        with about(loaded):
            self._plan = Plan(loaded.graph, loaded.opsets, containers=containers)
        self._defined = loaded.graph.defined()

    @property
    def input_names(self) -> list[str]:
        """The inputs that must be fed."""
        return [port.name for port in self._graph.required_inputs()]

    @property
    def output_names(self) -> list[str]:
        """The model's outputs, in the order in which `run` returns them."""
        return [port.name for port in self._graph.outputs]

    def _requested(self, output_names: Sequence[str] | None) -> list[str]:
        if isinstance(output_names, str):
            raise RefnxError(f"output_names is a list or None: try [{output_names!r}]")
        with about("output_names", TypeError):
            names = [] if output_names is None else list(output_names)
        if unknown := [n for n in names if not isinstance(n, str) or n not in self._defined]:
            raise RefnxError(f"the model has no tensor {listed(unknown)}")
        return names or self.output_names


class Interpreter(BaseInterpreter):
    """Runs a model with the same bits on every machine. Threads may share one.

    Args:
        model: A path to an ONNX or FFW file, a built-in's name, `hf://owner/repo/path`, an
            onnx.ModelProto, or a file's bytes.
        arithmetic: How sums round: "exact" (once each), "stepwise", or a GPU such as "h100".
        engine: "native", or "soft", which gives the same bits slowly from integers alone.
        threads: How many to compute on, by default all cores. Results do not depend on it.
        seed: What random operators draw from, alike in every run.

    Raises:
        RefnxError: The model cannot be read, or has an unsupported operator.

    Example:
        >>> model = refnx.Interpreter("resblock")
        >>> model.run(None, {"x": np.ones((1, 64, 8, 8), np.float32)})[0].shape
        (1, 64, 8, 8)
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
        self._special_ports = {port.name: port for port in graph.inputs if port.containers}
        self._special_ports |= {name: Port(name) for name in self._plan.random_outputs}
        tensors = tuple(port for port in graph.inputs if not port.containers)
        self._tensor_graph = replace(graph, inputs=tensors)

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """Compute the model's outputs, or the tensors named.

        A tensor is an array, a sequence a list of arrays, and an empty optional None.

        Args:
            output_names: None for the outputs, or any tensors, intermediate ones too.
            feeds: A value for each of `input_names`. One may also replace a random node's result.

        Raises:
            RefnxError: A feed does not fit the model, or a node refuses its inputs.
        """
        names = self._requested(output_names)
        results = self._plan.run(self._engine, self._values(feeds), names, Scope(self._seed))
        with about("the outputs"):
            return list(map(_copied, results))

    def _values(self, feeds: Mapping[str, Any]) -> dict[str, Anything]:
        values = {}
        if isinstance(feeds, Mapping):
            for name, port in self._special_ports.items():
                if name in feeds or port.containers:
                    values[name] = self._value(port, feeds.get(name))
            feeds = {name: x for name, x in feeds.items() if name not in values}
        arrays = checked_feeds(self._tensor_graph, feeds)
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
