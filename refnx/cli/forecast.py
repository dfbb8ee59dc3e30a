"""The command `forecast`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace

from rich.console import Console

from ..forecast.run import run_forecast
from ..reports.screen import screen
from .display import LINE_INTERVAL


def forecast(arguments: Namespace) -> int:
    shown = time.monotonic()

    # How many runs it will take is not known beforehand, so there is no bar.
    def progress(runs: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= LINE_INTERVAL:
            print(f"refnx: run {runs} of the model", file=sys.stderr)
            shown = time.monotonic()

    options = ("inputs", "seed", "to", "gpu", "budget", "repair", "json", "html", "threads")
    result = run_forecast(
        arguments.model,
        dims=dict(arguments.dim),
        progress=progress,
        **{name: getattr(arguments, name) for name in options},
    )
    Console(width=None if sys.stdout.isatty() else 1000).print(screen(result.report))
    if result.repair:
        # JSON's strings are Python's too, and show no control characters.
        print(f"node_block_list={json.dumps(result.repair.kept)}")
    missed = result.repair and not result.repair.met
    return 1 if result.report.findings or missed else 0
