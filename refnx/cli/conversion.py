"""The command `convert`."""

from __future__ import annotations

from argparse import Namespace

import refnx

from ..errors import printable


def convert(arguments: Namespace) -> int:
    print(f"wrote {printable(refnx.convert(arguments.model, arguments.out))}")
    return 0
