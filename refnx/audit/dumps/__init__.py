"""A run's tensors as any tool stored them, matched to those of the model."""

from .dump import Dump, Match, in_memory

__all__ = ["Dump", "Match", "in_memory"]
