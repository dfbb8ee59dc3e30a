"""A spec with its example arguments, and seeded examples built from the names of their axes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def in_turn(names, types, *, every, rest=True):
    """Pairs of a name and a type. CI runs every so many names, each in the next type, and the
    `rest` are thorough."""
    usual = list(zip(list(names)[::every], itertools.cycle(types)))
    others = (pair for pair in itertools.product(names, types) if rest and pair not in usual)
    return [*usual, *(pytest.param(*pair, marks=pytest.mark.thorough) for pair in others)]


@dataclass(frozen=True)
class Case:
    """What a gate is given besides the kernel.

    `dims` has one string per argument and names the axes that vary together. `_` or a number
    keeps an axis, `2*d` is a product, and None keeps the whole argument. `limits` restricts an
    axis by its name. The float arguments that require a gradient get one, or all if none does.
    """

    spec: Callable
    args: tuple
    dims: tuple[str | None, ...] | None = None
    limits: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Argument:
    """The axes of an example tensor, and `draw(shape, generator)` for its values."""

    dims: str
    draw: Callable
    differentiable: bool = True


def normal(dims, scale=1.0, *, differentiable=True):
    def draw(shape, generator):
        return scale * torch.randn(shape, generator=generator)

    return Argument(dims, draw, differentiable)


def constant(dims):
    """Floats that get no gradient, such as a table of cosines."""
    return normal(dims, differentiable=False)


def indices(dims, count, *, ignored=None):
    """Integers below `count`. Every third one is `ignored`, if that is given."""

    def draw(shape, generator):
        values = torch.randint(count, shape, generator=generator)
        if ignored is not None:
            values.view(-1)[1::3] = ignored
        return values

    return Argument(dims, draw)


def flags(dims):
    """Booleans, mostly true, and always so at the start of a row."""

    def draw(shape, generator):
        values = torch.rand(shape, generator=generator) < 0.7
        values[..., 0] = True
        return values

    return Argument(dims, draw)


def shape_of(dims, sizes):
    """For example, ("m 2*d 3", {"m": 5, "d": 4}) gives (5, 8, 3)."""
    return tuple(
        math.prod(int(sizes.get(factor, factor)) for factor in axis.split("*"))
        for axis in dims.split()
    )


def seeded_module(module_class, dtype):
    """The module with its default initialization, perturbed so that no weight is just 0 or 1."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        module = module_class()
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point():
                tensor += 0.2 * torch.rand_like(tensor) - 0.1
    return module.to(dtype)


def example(spec, dtype, *arguments, limits=None, **sizes):
    """A case whose arguments have the named sizes. A plain string stands for `normal(string)`."""
    arguments = [normal(a) if isinstance(a, str) else a for a in arguments]
    generator = torch.Generator().manual_seed(0)
    selective = not all(argument.differentiable for argument in arguments)
    args = []
    for argument in arguments:
        tensor = argument.draw(shape_of(argument.dims, sizes), generator)
        if tensor.is_floating_point():
            tensor = tensor.to(dtype).requires_grad_(selective and argument.differentiable)
        args.append(tensor)
    if isinstance(spec, type) and issubclass(spec, nn.Module):
        spec = seeded_module(spec, dtype)
    return Case(spec, tuple(args), tuple(a.dims for a in arguments), limits or {})
