"""`refnx --version`."""

from __future__ import annotations

from argparse import Namespace

from ..engines.library import description
from ..version import installed_version


def version(arguments: Namespace) -> int:
    print(f"refnx {installed_version() or '(not installed)'}")
    print(description())
    return 0
