"""Whether the usual checks of a kernel, `assert_close` and `gradcheck`, notice a bug.

Arguments and the results of `torch.empty` lie in zeroed memory with space on both sides. That
makes the overrunning bugs safe and the counts repeatable, and it is what fresh pages hold.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.pytorch.planted.pointers import OVERRUN


def padded_like(tensor):
    """Zeros with the shape and strides of a dense tensor, and OVERRUN more on each side."""
    memory = torch.zeros(tensor.numel() + 2 * OVERRUN, dtype=tensor.dtype)
    return memory.as_strided(tensor.shape, tensor.stride(), OVERRUN)


class PaddedAllocations(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return padded_like(result) if func is torch.ops.aten.empty.memory_format else result


def padded_leaves(args):
    """Copies of the arguments, of which those that get a gradient require one."""
    selective = any(arg.requires_grad for arg in args)
    return [
        padded_like(arg)
        .copy_(arg.detach())
        .detach()
        .requires_grad_(arg.requires_grad if selective else arg.is_floating_point())
        for arg in args
    ]


def random_upstream(output, generator):
    """As in most tests: a loss gets 1, and any other output gets normal values."""
    if output.numel() == 1:
        return torch.ones_like(output)
    return torch.randn(output.shape, generator=generator).to(output.dtype)


def results(function, args, gradients, upstream=random_upstream):
    """The outputs, and after them the gradients if they are asked for."""
    args, generator = padded_leaves(args), torch.Generator().manual_seed(1)
    with PaddedAllocations():
        outputs = function(*args)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if not gradients:
            return outputs
        leaves = [arg for arg in args if arg.requires_grad]
        seeds = [padded_like(y).copy_(upstream(y, generator)) for y in outputs]
        return *outputs, *torch.autograd.grad(outputs, leaves, seeds)


def caught_by_assert_close(case, kernel, gradients, **tolerances) -> bool:
    """Compares the kernel with the eager spec, once, on the case's example arguments."""
    expected = results(case.spec, case.args, gradients)
    actual = results(kernel, case.args, gradients)
    try:
        torch.testing.assert_close(actual, expected, **tolerances)
    except AssertionError:
        return True
    return False


def caught_by_gradcheck(bug) -> bool:
    """Compares the float64 kernel's gradients with its own finite differences, not the spec."""
    case, kernel = bug.build(torch.float64)
    with PaddedAllocations():
        return not torch.autograd.gradcheck(kernel, padded_leaves(case.args), raise_exception=False)
