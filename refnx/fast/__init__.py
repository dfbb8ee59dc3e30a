"""The fast path: f32 with FMA, Winograd and fusion, within derived bounds of the reference."""

from .interpreter import Interpreter
from .layers import conv2d, group_norm, resblock, silu

__all__ = ["Interpreter", "conv2d", "group_norm", "resblock", "silu"]
