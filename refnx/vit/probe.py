"""The test that a GPU must pass before it is trusted."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..frontends.vit.graph import TOKENS
from ..golden.create import write_golden
from ..judging.metrics import compare_arrays
from ..storage.golden_folders import open_tensors

# No GPU promises f16 products a wider accumulator. `stepwise` keeps one in f16 and adds in order,
# which is the least accurate way, so its distance from `exact` is the error to expect at worst.
_ARITHMETICS = ("exact", "stepwise")
# Another order of the same sums gives other errors of about that size.
_SLACK = 3
# The limit is no less than one ULP of f16, and no more than what leaves a result useful.
_LEAST, _MOST = 2**-10, 0.1


def write_probe(model: Path, folder: Path, variant: str) -> None:
    dims = {"T": TOKENS} if variant == "tokens" else {}
    for arithmetic in _ARITHMETICS:
        write_golden(model, folder / arithmetic, seed=0, dims=dims, arithmetic=arithmetic)


class Probe:
    def __init__(self, folder: Path) -> None:
        exact, stepwise = (open_tensors(folder / arithmetic) for arithmetic in _ARITHMETICS)
        if exact.roles != stepwise.roles:
            raise RefnxError("the probe's two goldens hold different tensors")
        self.feeds = {name: exact[name] for name in exact.with_role("input")}
        self.expected = {name: exact[name] for name in exact.with_role("output")}
        # For each output, of the relative L2 error.
        self.limits = {}
        for name, array in self.expected.items():
            worst = compare_arrays(name, array, stepwise[name])
            error = _MOST if worst.non_finite else _SLACK * worst.relative_l2
            self.limits[name] = min(max(error, _LEAST), _MOST)

    @property
    def overflows(self) -> bool:
        """Whether the model is beyond f16 on any device."""
        return not all(np.isfinite(array).all() for array in self.expected.values())

    def check(self, outputs: Mapping[str, Array]) -> None:
        require_finite(outputs)
        for name, limit in self.limits.items():
            found = compare_arrays(name, self.expected[name], outputs[name])
            if found.note or not found.relative_l2 <= limit:
                error = found.note or f"a relative error of {found.relative_l2:.2g}"
                raise RefnxError(f"the probe's {name!r} has {error}; the limit is {limit:.2g}")


def require_finite(tensors: Mapping[str, Array]) -> None:
    for name, array in tensors.items():
        if not np.isfinite(array).all():
            raise RefnxError(f"{name!r} is not finite")
