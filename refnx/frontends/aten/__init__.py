"""PyTorch's operators as a `Graph`. Each module with lowerings registers its own."""

from . import (
    attention,
    elementwise,
    filling,
    foreach,
    indexing,
    normalisation,
    pooling,
    products,
    reductions,
    scaled,
)

__all__ = [
    "attention",
    "elementwise",
    "filling",
    "foreach",
    "indexing",
    "normalisation",
    "pooling",
    "products",
    "reductions",
    "scaled",
]
