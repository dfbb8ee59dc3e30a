"""What the reference and the fast interpreter share."""

from collections.abc import Sequence

from ..arguments import checked_integer
from ..errors import RefnxError, about, listed
from ..frontends.sources import ModelSource, load_model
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
