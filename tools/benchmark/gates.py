"""How long a default gate takes on a correct kernel."""

from __future__ import annotations

import time
from argparse import Namespace
from importlib import import_module

from refnx.testing import gate
from refnx.testing.operations import OPERATIONS


def default_gates(options: Namespace) -> None:
    kernels = import_module("tests.support.plain_kernels")
    for name in OPERATIONS:
        start = time.perf_counter()
        report = gate(name, getattr(kernels, name))
        print(f"gate {name}: {time.perf_counter() - start:.1f} s, {report.examples} examples")
