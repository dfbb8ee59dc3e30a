"""The engines that compute the reference's primitives."""

from softfloat.engine import SoftEngine
from softfloat.protocol import Engine
from softfloat.reductions import ARITHMETICS

from ..errors import one_of
from .checked import CheckedEngine
from .library import check_threads, falls_back
from .native import NativeEngine


def make_engine(
    name: str, arithmetic: str, threads: int | None, *, checked: bool = False
) -> Engine:
    """With `checked`, the soft engine recomputes a sample of whatever the native one returns."""
    one_of("arithmetic", getattr(arithmetic, "name", arithmetic), *ARITHMETICS)
    one_of("engine", name, "native", "soft")
    check_threads(threads)
    if name == "soft" or falls_back():
        return SoftEngine(arithmetic)
    return (CheckedEngine if checked else NativeEngine)(arithmetic, threads=threads)
