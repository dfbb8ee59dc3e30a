"""Examples whose sizes are chosen, not drawn."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np

from ..errors import RefnxError
from .examples import MAX_COST, Call
from .limits import FirstPicker, Limits, NoFit, Sizes
from .operations import GatedOperator
from .values import ValueSource

# How many combinations of settings are tried to make some sizes fit.
_MOST_SETTINGS = 200
TOO_LARGE = "it is too large to bound in a few seconds"


class Shapes:
    """Makes the examples that have given sizes."""

    def __init__(self, operation: GatedOperator, limits: Limits, dtype: np.dtype[Any]) -> None:
        self.operation, self.limits, self.dtype = operation, limits, dtype

    def call(self, sizes: Sizes, kind: str, seed: int) -> Call:
        """Raises NoFit unless the operator takes the sizes."""
        pick = FirstPicker({name: [value] for name, value in sizes.items()})
        return self.operation.call(pick, ValueSource(kind, seed, self.dtype))

    def completed(self, wanted: Mapping[str, Sequence[Any]], kind: str = "normal") -> Sizes:
        """The first of the wanted values that fit, and plain ones for the rest, or NoFit."""
        choices = {**self._plainest_first, **wanted}
        # A size is picked to suit the settings, so only those may need another try.
        settings = [name for name in choices if name not in self.operation.axes]
        failures = []
        for values in islice(product(*(choices[name] for name in settings)), _MOST_SETTINGS):
            pick = FirstPicker(choices | {n: [x] for n, x in zip(settings, values, strict=True)})
            try:
                if self.operation.example(pick, kind).cost() > MAX_COST:
                    raise NoFit(TOO_LARGE)
                return pick.picked
            except (NoFit, RefnxError) as error:
                failures.append(str(error))
        raise NoFit(TOO_LARGE if TOO_LARGE in failures else failures[0])

    def exactly(self, sizes: Sizes, kind: str = "normal") -> Sizes:
        return self.completed({name: [value] for name, value in sizes.items()}, kind)

    @cached_property
    def _plainest_first(self) -> dict[str, list[Any]]:
        def ordered(name: str, values: Sequence[Any]) -> list[Any]:
            plain, distinct = self.operation.plain.get(name), list(dict.fromkeys(values))
            return distinct if plain is None else sorted(distinct, key=lambda n: abs(n - plain))

        return {name: ordered(name, values) for name, values in self.limits.choices.items()}
