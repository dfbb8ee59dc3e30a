"""The line of the user's code that an operator comes from."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from ...errors import printable

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARIES = tuple(folder + os.sep for folder in (_OURS, os.path.dirname(torch.__file__)))
_STANDARD = sysconfig.get_path("stdlib")
_MODULE_CALL = torch.nn.Module._call_impl.__code__


def source_line() -> str:
    """As `model.py:12`, from the innermost frame outside PyTorch and refnx."""
    for frame in _frames():
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and os.path.dirname(file) != _STANDARD:
            return printable(f"{os.path.basename(file)}:{frame.f_lineno}")
    return "an unknown line"


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


class Origin(NamedTuple):
    # As `named_modules` gives it.
    module: str
    line: str
    backward: bool = False


class Origins:
    """Gives an operator of the backward pass the origin of the forward one that it derives from."""

    def __init__(self, root: object = None) -> None:
        self._forward: dict[int, Origin] = {}
        self._paths: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        if isinstance(root, torch.nn.Module):
            self._learn(root)

    def current(self) -> Origin:
        """Of the operator that is being dispatched."""
        node = torch._C._current_autograd_node()
        # A checkpoint runs its forward pass again, with gradients, inside the backward one.
        if node is not None and not torch.is_grad_enabled():
            origin = self._forward.get(node._sequence_nr()) or Origin("", source_line())
            return origin._replace(backward=True)
        origin = Origin(self._module(), source_line())
        # Autograd numbers its node just before it dispatches the operator.
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
        return origin

    def _module(self) -> str:
        """From the stack, since hooks would change what some modules and the compiler do."""
        running = [frame.f_locals["self"] for frame in _frames() if frame.f_code is _MODULE_CALL]
        if running and running[-1] not in self._paths:
            self._learn(running[-1])
        return next((self._paths[each] for each in running if each in self._paths), "")

    def _learn(self, root: torch.nn.Module) -> None:
        self._paths.update((module, path) for path, module in root.named_modules())
