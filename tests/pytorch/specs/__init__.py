"""Fused specs as kernel authors write them: `SPECS[name](dtype)` is a fresh `Case`."""

from tests.pytorch.specs import attention, convolutions, modules, products, rows
from tests.pytorch.specs.registry import SPECS

__all__ = ["SPECS", "attention", "convolutions", "modules", "products", "rows"]
