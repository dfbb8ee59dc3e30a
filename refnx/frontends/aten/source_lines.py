"""The line of the user's code that an operator comes from."""

import os
import sys
import sysconfig
from types import FrameType

import torch

from ...errors import printable

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARIES = tuple(folder + os.sep for folder in (_OURS, os.path.dirname(torch.__file__)))
_STANDARD = sysconfig.get_path("stdlib")


def source_line() -> str:
    """As `model.py:12`, from the innermost frame outside PyTorch and refnx."""
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and os.path.dirname(file) != _STANDARD:
            return printable(f"{os.path.basename(file)}:{frame.f_lineno}")
        frame = frame.f_back
    return "an unknown line"


class Origins:
    """Gives an operator of the backward pass the origin of the forward one that it derives from."""

    def __init__(self) -> None:
        self._forward: dict[int, tuple[str, str]] = {}

    def current(self, module: str = "") -> tuple[str, str, bool]:
        """For the operator that is being dispatched: its module, its line, and whether it is part
        of a backward pass."""
        node = torch._C._current_autograd_node()
        if node is not None and not torch.is_grad_enabled():
            return *self._forward.get(node._sequence_nr(), (module, source_line())), True
        origin = module, source_line()
        # Autograd numbers its node just before it dispatches the operator.
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
        return *origin, False
