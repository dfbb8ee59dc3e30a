"""A bit-exact reference interpreter for neural networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InternalError, RefnxError

if TYPE_CHECKING:
    from .audit.run import run_audit
    from .conformance.run import run_conformance
    from .execution.interpreter import Interpreter
    from .forecast.run import run_forecast
    from .frontends.sources import convert
    from .golden.compare import diff
    from .golden.create import write_golden
    from .golden.export import export
    from .golden.verify import verify
    from .runners.capture import run
    from .runners.registry import devices

__all__ = [
    "InternalError",
    "Interpreter",
    "RefnxError",
    "convert",
    "devices",
    "diff",
    "export",
    "run",
    "run_audit",
    "run_conformance",
    "run_forecast",
    "verify",
    "write_golden",
]

# Imported on first use, so that `refnx --help` does not wait for NumPy and onnx.
_HOMES = {
    "Interpreter": ".execution.interpreter",
    "convert": ".frontends.sources",
    "devices": ".runners.registry",
    "diff": ".golden.compare",
    "export": ".golden.export",
    "run": ".runners.capture",
    "run_forecast": ".forecast.run",
    "run_audit": ".audit.run",
    "run_conformance": ".conformance.run",
    "verify": ".golden.verify",
    "write_golden": ".golden.create",
}
_MODULES = ("backend", "fast", "testing", "torch", "vit")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'refnx' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
