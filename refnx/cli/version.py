"""`refnx --version`."""

from __future__ import annotations

from argparse import Namespace
from importlib import metadata

from ..engines.library import description


def version(arguments: Namespace) -> int:
    installed = (found.version for found in metadata.distributions(name="refnx-onnx"))
    print(f"refnx {next(installed, '(not installed)')}")
    print(description())
    return 0
