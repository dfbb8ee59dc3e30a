"""The table of specs, and the decorator that fills it."""

import re
from collections.abc import Callable

import torch

from tests.pytorch.cases import Case, example

SPECS: dict[str, Callable[[torch.dtype], Case]] = {}


def fused(*arguments, **options):
    """Enters a function or a module class under its name in snake case. See `example`."""

    def register(spec):
        name = re.sub(r"(?<=.)([A-Z])", r"_\1", spec.__name__).lower()
        SPECS[name] = lambda dtype: example(spec, dtype, *arguments, **options)
        return spec

    return register
