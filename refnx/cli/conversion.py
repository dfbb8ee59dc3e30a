"""The commands `convert` and `vit`, which write ONNX files."""

from __future__ import annotations

from argparse import Namespace

import refnx

from ..errors import printable
from ..vit import build


def convert(arguments: Namespace) -> int:
    print(f"wrote {printable(refnx.convert(arguments.model, arguments.out))}")
    return 0


def vit(arguments: Namespace) -> int:
    names = ("variant", "precision", "heads", "patch_padding")
    options = {name: getattr(arguments, name) for name in names}
    build(arguments.checkpoint, arguments.out, **options)
    print(printable(f"wrote {arguments.out} and {arguments.out}.data"))
    return 0
