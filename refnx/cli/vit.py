"""The command `vit`."""

from __future__ import annotations

from argparse import Namespace

from ..errors import printable
from ..vit import build


def vit(arguments: Namespace) -> int:
    build(
        arguments.checkpoint,
        arguments.out,
        variant=arguments.variant,
        precision=arguments.precision,
        heads=arguments.heads,
        patch_padding=arguments.patch_padding,
    )
    print(printable(f"wrote {arguments.out} and {arguments.out}.data"))
    return 0
