"""Test a kernel against the reference, with derived tolerances. docs/gates.md is the guide."""

from .checks import Report, assert_matches
from .search import gate, replay

__all__ = ["Report", "assert_matches", "gate", "replay"]
