"""The fused operators that ONNX Runtime's optimisers write, most of them for GPUs."""

from . import activations, attention, normalisation, products

__all__ = ["activations", "attention", "normalisation", "products"]
