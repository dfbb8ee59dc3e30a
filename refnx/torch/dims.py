"""The `dims` of a gate: which axes of the arguments vary, and which vary together."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch

from ..errors import RefnxError
from .arguments import Arguments

# An axis is the product of its factors, which are sizes or names.
Axis = list[int | str]


class Dims:
    def __init__(self, arguments: Arguments, dims: Any) -> None:
        if isinstance(dims, str) and len(arguments.args) == 1:
            dims = [dims]
        if dims is not None and (
            not isinstance(dims, tuple | list) or len(dims) != len(arguments.args)
        ):
            count = len(arguments.args)
            raise RefnxError(f"dims must hold a string or None for each of the {count} arguments")
        self.axes: dict[str, list[Axis]] = {}
        for name, x, text in zip(arguments.names, arguments.args, dims or (), strict=False):
            if text is None or (text == "" and getattr(x, "ndim", 0) != 0):
                continue
            if not isinstance(text, str) or (text and not isinstance(x, torch.Tensor)):
                raise RefnxError(f"dims: {text!r} cannot describe {name}; give None to keep it")
            if text:
                self.axes[name] = _parsed(name, text, x.shape)
        factors = (f for axes in self.axes.values() for axis in axes for f in axis)
        self.names = list(dict.fromkeys(f for f in factors if isinstance(f, str)))
        # The sizes of the example arguments. One that only stands in products may be unknown.
        self.given = self._solved({name: arguments.tensors[name].shape for name in self.axes})

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """A name that has no size counts as 1."""
        return {
            name: tuple(_size(axis, sizes) for axis in axes) for name, axes in self.axes.items()
        }

    def sharing(self, name: str) -> list[str]:
        """The arguments that have the axis."""
        return [x for x, axes in self.axes.items() if any(name in axis for axis in axes)]

    def _solved(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        pairs = [
            (name, axis, size)
            for name, axes in self.axes.items()
            for axis, size in zip(axes, shapes[name], strict=True)
        ]
        sizes: dict[str, int] = {}
        for name, axis, size in sorted(pairs, key=lambda pair: len(pair[1])):
            unknown = [f for f in axis if isinstance(f, str) and f not in sizes]
            if unknown and (rest := _size(axis, sizes)):
                sizes |= {unknown[0]: size // rest, **dict.fromkeys(unknown[1:], 1)}
            if _size(axis, sizes) != size:
                text, wanted = "*".join(map(str, axis)), _size(axis, sizes)
                raise RefnxError(f"dims: {text} is {wanted}, but {name} has {size} there")
        return sizes


def _size(axis: Axis, sizes: Mapping[str, int]) -> int:
    return prod(f if isinstance(f, int) else sizes.get(f, 1) for f in axis)


def _parsed(name: str, text: str, shape: Sequence[int]) -> list[Axis]:
    words = re.sub(r"\s*\*\s*", "*", text).replace(",", " ").split()
    if len(words) != len(shape):
        raise RefnxError(f"dims: {text!r} names {len(words)} axes, but {name} is {list(shape)}")
    axes: list[Axis] = []
    for word, size in zip(words, shape, strict=True):
        factors = [str(size)] if word == "_" else word.split("*")
        if not all(f.isidentifier() or f.isdecimal() for f in factors):
            raise RefnxError(f"dims: {word!r} is not a name, a size, `_` or a product such as 2*d")
        axes.append([int(f) if f.isdecimal() else f for f in factors])
    return axes
