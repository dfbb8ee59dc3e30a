"""The commands `run` and `devices`."""

from __future__ import annotations

from argparse import Namespace

import refnx

from ..errors import RefnxError, printable
from .display import print_table


def run(arguments: Namespace) -> int:
    on = arguments.on
    if arguments.algorithm != "auto":
        if on != "fast":
            raise RefnxError("--algorithm goes with --on fast")
        on += f":{arguments.algorithm}"
    dump = refnx.run(
        arguments.model,
        arguments.out,
        on=on,
        inputs=arguments.inputs,
        seed=arguments.seed,
        dims=dict(arguments.dim),
        threads=arguments.threads,
        keep=arguments.keep,
        plan=_show if arguments.plan else None,
    )
    record, count = dump.records[0], len(dump.records)
    print(printable(f"ran on {record['runner']}: {record['device']}"))
    print(f"wrote {f'{count} samples to ' * (count > 1)}{printable(dump.folder)}")
    return 0


def _show(plan: str) -> None:
    print(*map(printable, plan.rstrip("\n").split("\n")), sep="\n")


def devices(arguments: Namespace) -> int:
    rows = ([d.runner, "yes" if d.usable else "no", d.detail] for d in refnx.devices())
    print_table(["runner", "usable", ""], rows)
    return 0
