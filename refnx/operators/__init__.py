"""The ONNX operators, as recipes over an engine's primitives. Importing a module registers them."""

from . import (
    activations,
    arithmetic,
    casts,
    constants,
    indexing,
    logic,
    normalisation,
    pooling,
    products,
    reductions,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "casts",
    "constants",
    "indexing",
    "logic",
    "normalisation",
    "pooling",
    "products",
    "reductions",
    "shapes",
]
