"""refnx's own fast path as a runner."""

from collections.abc import Mapping
from typing import Any

from softfloat.protocol import Array

from ..fast import Interpreter
from ..graph.ir import Model
from .base import Exposed, Runner, RunnerSpec


class Fast(Runner):
    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        (algorithm,) = spec.flags or ["auto"]
        self.interpreter = Interpreter(model, threads=threads, algorithm=algorithm)

    def run(self, feeds: Mapping[str, Array], *, expose: Exposed = False) -> dict[str, Array]:
        # Showing them changes no result, so it shows all that it can.
        kept = self.interpreter.kept_names(feeds) if expose else []
        names = list(dict.fromkeys([*self.output_names, *kept]))
        return dict(zip(names, self.interpreter.run(names, feeds), strict=True))

    def record(self) -> dict[str, Any]:
        return {"versions": {}, "device": "CPU", "placement": {"CPU": len(self.model.graph.nodes)}}
