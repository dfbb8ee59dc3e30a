"""A run against the model that its own was converted from."""

import math

from ..errors import RefnxError
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Model


def open_baseline(source: ModelSource | None, budget: float | None) -> Model | None:
    if budget is not None and not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise RefnxError(f"the budget must be a positive number, not {budget!r}")
    return None if source is None else load_model(source)
