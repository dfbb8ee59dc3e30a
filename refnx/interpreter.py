"""The reference interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from .engines import make_engine
from .errors import RefnxError, about, listed
from .feeds import checked_feeds
from .model.sources import ModelSource, load_model
from .plan import Plan
from .values import to_array, to_value


class Interpreter:
    """Runs a model with the same bits on every machine. Threads may share one.

    `model` is a path, a built-in's name, `hf://owner/repo/path`, an onnx.ModelProto or its bytes.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        arithmetic: str = "exact",
        engine: str = "native",
        threads: int | None = None,
    ) -> None:
        self._engine = make_engine(engine, arithmetic, threads)
        loaded = load_model(model)
        with about(loaded):
            self._plan = Plan(loaded.graph, loaded.opsets)

    @property
    def input_names(self) -> list[str]:
        """The inputs that must be fed."""
        return [port.name for port in self._plan.graph.required_inputs()]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self._plan.graph.outputs]

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """The model's outputs, or the tensors named, which may be intermediate ones."""
        graph, engine = self._plan.graph, self._engine
        if output_names and (unknown := set(output_names) - graph.defined()):
            raise RefnxError(f"the model has no tensor {listed(sorted(unknown))}")
        values = {name: to_value(engine, x) for name, x in checked_feeds(graph, feeds).items()}
        results = self._plan.run(engine, values, output_names or self.output_names)
        # A result may be a view of an input or a weight, which the caller must not write through.
        with about("the outputs"):
            return [np.array(to_array(value), order="C") for value in results]
