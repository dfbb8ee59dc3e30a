"""The commands `audit` and `forecast`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from typing import Any

from rich.console import Console

import refnx

from ..errors import printable
from ..reports.content import VERDICTS
from ..reports.report import Report
from .display import LINE_INTERVAL, showing_progress


def audit(arguments: Namespace) -> int:
    options = _options(arguments, "outputs", "on", "keep", "baseline", "extract")
    with showing_progress() as progress:
        report = refnx.run_audit(arguments.model, progress=progress, **options)
    _show(report)
    if arguments.extract:
        bad = report.first_bad
        print(f"wrote {printable(arguments.extract)}" if bad else "there is no bad node to extract")
    if arguments.fail_on == "never":
        return 0
    # A run of which nothing could be judged must not pass a CI job.
    passing = VERDICTS[1 : VERDICTS.index(arguments.fail_on)]
    return int(report.verdict not in passing)


def forecast(arguments: Namespace) -> int:
    shown = time.monotonic()

    # How many runs it will take is not known beforehand, so there is no bar.
    def progress(runs: int, total: None) -> None:
        nonlocal shown
        if time.monotonic() - shown >= LINE_INTERVAL:
            print(f"refnx: run {runs} of the model", file=sys.stderr)
            shown = time.monotonic()

    options = _options(arguments, "to", "gpu", "budget", "repair")
    result = refnx.run_forecast(arguments.model, progress=progress, **options)
    _show(result.report)
    if result.repair:
        # JSON's strings are Python's too, and show no control characters.
        print(f"node_block_list={json.dumps(result.repair.kept)}")
    missed = result.repair and not result.repair.met
    return 1 if result.report.findings or missed else 0


def _options(arguments: Namespace, *own: str) -> dict[str, Any]:
    names = ("inputs", "seed", "threads", "json", "html", *own)
    return {"dims": dict(arguments.dim), **{name: getattr(arguments, name) for name in names}}


def _show(report: Report) -> None:
    Console(width=None if sys.stdout.isatty() else 1000).print(report)
