"""Test a kernel against the reference, with derived tolerances. See docs/reference/gates.md."""

from importlib.util import find_spec

if not find_spec("hypothesis"):
    raise ModuleNotFoundError("gates need Hypothesis: pip install hypothesis", name="hypothesis")

from . import strategies
from .checks import assert_matches
from .emulation import emulate
from .gates import gate, replay
from .identification import identify
from .report import GateWarning, Report

__all__ = [
    "GateWarning",
    "Report",
    "assert_matches",
    "emulate",
    "gate",
    "identify",
    "replay",
    "strategies",
]
