"""What the emulated kernels share: the launch, the working precision, tiles, and the tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from tests.pytorch.cases import Case, example


@dataclass(frozen=True)
class Bug:
    """`build(dtype)` gives a fresh case and kernel. A `backward` bug leaves the outputs right."""

    build: Callable[[torch.dtype], tuple[Case, Callable]]
    backward: bool


HONEST: dict[str, Callable[[torch.dtype], tuple[Case, Callable]]] = {}
BUGS: dict[str, Bug] = {}


class Kernel:
    """A forward and a backward pass, with at most one bug.

    `forward(*args)` returns the outputs and a tuple of tensors to save.
    `backward(*upstream, *args, *saved)` returns the gradients, which the launch rounds.
    """

    forward_bugs = ()
    backward_bugs = ()

    def __init__(self, bug=None):
        self.bug = bug
        self.cache = {}

    def __call__(self, *args):
        return Launch.apply(self, *args)

    def has(self, bug):
        assert bug in self.forward_bugs or bug in self.backward_bugs, bug
        return bug == self.bug


class Launch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, kernel, *args):
        outputs, saved = kernel.forward(*args)
        ctx.kernel, ctx.types = kernel, [arg.dtype for arg in args]
        ctx.save_for_backward(*args, *saved)
        return outputs

    @staticmethod
    def backward(ctx, *upstream):
        gradients = zip(ctx.kernel.backward(*upstream, *ctx.saved_tensors), ctx.types, strict=True)
        return None, *(None if g is None else g.to(dtype) for g, dtype in gradients)


def implements(spec, *arguments, **options):
    """Enters a kernel and its bugs under the name of its spec. See `example`."""

    def register(kernel):
        def build(bug, dtype):
            return example(spec, dtype, *arguments, **options), kernel(bug)

        HONEST[spec.__name__] = partial(build, None)
        for bug in (*kernel.forward_bugs, *kernel.backward_bugs):
            BUGS[f"{spec.__name__}.{bug}"] = Bug(partial(build, bug), bug in kernel.backward_bugs)
        return kernel

    return register


def widen(tensor):
    """To the working precision: float32, or float64 for float64."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def through_bfloat16(tensor):
    return tensor.bfloat16().to(tensor.dtype)


def round_down(size, tile):
    return size - size % tile


def round_up(size, tile):
    return size + -size % tile


def tiles(size, tile):
    return [slice(start, min(start + tile, size)) for start in range(0, size, tile)]
