"""The commands `run` and `devices`."""

from typing import Any

import refnx

from ..errors import RefnxError, printable
from ..runners.fast import Fast
from ..runners.registry import open_runner, parse
from ..storage.golden_folders import open_samples
from .display import print_table, print_written


def run(model: str, on: str, threads: int | None, plan: bool, **options: Any) -> int:
    if plan and parse(on).name != "fast":
        raise RefnxError("only the fast runner has a plan to show")
    dump = refnx.run(model, on=on, threads=threads, **options)
    if plan:
        first = open_samples(dump.folder)[0]
        with open_runner(on, model, threads=threads) as runner:
            assert isinstance(runner, Fast)
            text = runner.interpreter.plan({name: first[name] for name in first.with_role("input")})
        print(*map(printable, text.rstrip("\n").split("\n")), sep="\n")
    print(printable(f"ran on {dump.records[0]['runner']}: {dump.records[0]['device']}"))
    print_written(dump.folder, len(dump.records))
    return 0


def devices() -> int:
    rows = ([d.runner, "yes" if d.usable else "no", d.detail] for d in refnx.devices())
    print_table(["runner", "usable", ""], rows)
    return 0
