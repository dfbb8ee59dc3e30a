"""PyTorch code as the specification of a kernel. See docs/reference/pytorch.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import import_optional

import_optional("torch", needed_by="refnx.torch")

if TYPE_CHECKING:
    from .audit import run_audit
    from .captures import capture
    from .gates import assert_matches, gate
    from .specs import reference

__all__ = ["assert_matches", "capture", "gate", "reference", "run_audit"]

# Imported on first use, since only the gates need Hypothesis.
_HOMES = {
    "assert_matches": ".gates",
    "capture": ".captures",
    "gate": ".gates",
    "reference": ".specs",
    "run_audit": ".audit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refnx.torch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
