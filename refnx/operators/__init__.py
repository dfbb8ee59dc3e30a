"""The ONNX operators, as recipes over an engine's primitives. Importing a module registers them."""

from . import (
    activations,
    arithmetic,
    attention,
    casts,
    constants,
    control,
    cumulative,
    indexing,
    logic,
    normalisation,
    pooling,
    products,
    reductions,
    sampling,
    sequences,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "casts",
    "constants",
    "control",
    "cumulative",
    "indexing",
    "logic",
    "normalisation",
    "pooling",
    "products",
    "reductions",
    "sampling",
    "sequences",
    "shapes",
]
