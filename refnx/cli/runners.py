"""The commands `run` and `devices`."""

from __future__ import annotations

from argparse import Namespace

import refnx

from ..errors import RefnxError, printable
from ..runners.fast import Fast
from ..runners.registry import open_runner, parse
from ..storage.golden_folders import open_samples
from ..storage.tensor_files.tensors import Tensors
from .display import print_table


def run(arguments: Namespace) -> int:
    if arguments.plan and parse(arguments.on).name != "fast":
        raise RefnxError("only the fast runner has a plan to show")
    dump = refnx.run(
        arguments.model,
        arguments.out,
        on=arguments.on,
        inputs=arguments.inputs,
        seed=arguments.seed,
        dims=dict(arguments.dim),
        threads=arguments.threads,
        keep=arguments.keep,
    )
    if arguments.plan:
        _show_plan(arguments, open_samples(dump.folder)[0])
    record, count = dump.records[0], len(dump.records)
    print(printable(f"ran on {record['runner']}: {record['device']}"))
    samples = f"{count} samples to " if count > 1 else ""
    print(f"wrote {samples}{printable(dump.folder)}")
    return 0


def _show_plan(arguments: Namespace, tensors: Tensors) -> None:
    """For the shapes of one sample of the dump."""
    with open_runner(arguments.on, arguments.model, threads=arguments.threads) as runner:
        assert isinstance(runner, Fast)
        plan = runner.interpreter.plan({name: tensors[name] for name in tensors.with_role("input")})
    print(*map(printable, plan.rstrip("\n").split("\n")), sep="\n")


def devices(arguments: Namespace) -> int:
    rows = ([d.runner, "yes" if d.usable else "no", d.detail] for d in refnx.devices())
    print_table(["runner", "usable", ""], rows)
    return 0
