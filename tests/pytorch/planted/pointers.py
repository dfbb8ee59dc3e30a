"""Loads and stores through raw pointers, which PyTorch neither checks nor sees."""

import cffi
import torch

OVERRUN = 4
FFI = cffi.FFI()


def offsets_of(tensor):
    """How far each element lies from `data_ptr()`, in elements."""
    offsets = torch.zeros((), dtype=torch.int64)
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + stride * torch.arange(size)
    return offsets


def _map(tensor, offsets):
    """The memory around a tensor, and indices into it that stray by at most OVERRUN elements."""
    span = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    length, width = span + 2 * OVERRUN, tensor.element_size()
    start = FFI.cast("char *", tensor.data_ptr() - OVERRUN * width)
    memory = torch.frombuffer(FFI.buffer(start, length * width), dtype=tensor.dtype)
    return memory, (offsets + OVERRUN).clamp(0, length - 1)


def load(tensor, offsets):
    memory, index = _map(tensor, offsets)
    return memory[index]


def store(tensor, offsets, values):
    memory, index = _map(tensor, offsets)
    memory[index] = values.to(tensor.dtype)


def overwrite(tensor, values):
    """Changes a tensor in place, and leaves its version counter as it was."""
    store(tensor, offsets_of(tensor), values)


def load_as_contiguous(tensor):
    """What a kernel reads if it ignores the strides."""
    return load(tensor, torch.arange(tensor.numel()).view(tensor.shape))
