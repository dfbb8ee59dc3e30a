"""The command `audit`."""

from __future__ import annotations

import sys
from argparse import Namespace

from rich.console import Console

import refnx

from ..errors import RefnxError, printable
from ..reports.report import VERDICTS
from ..reports.screen import screen
from .display import showing_progress


def audit(arguments: Namespace) -> int:
    if arguments.keep and not arguments.on:
        raise RefnxError("--keep goes with --on")
    with showing_progress() as progress:
        report = refnx.run_audit(
            arguments.model,
            outputs=arguments.outputs,
            on=arguments.on,
            inputs=arguments.inputs,
            seed=arguments.seed,
            dims=dict(arguments.dim),
            keep=arguments.keep or "all",
            baseline=arguments.baseline,
            threads=arguments.threads,
            json=arguments.json,
            html=arguments.html,
            extract=arguments.extract,
            progress=progress,
        )
    Console(width=None if sys.stdout.isatty() else 1000).print(screen(report))
    if arguments.extract:
        bad = report.first_bad
        print(f"wrote {printable(arguments.extract)}" if bad else "there is no bad node to extract")
    if arguments.fail_on == "never":
        return 0
    # A run of which nothing could be judged must not pass a CI job.
    passing = VERDICTS[1 : VERDICTS.index(arguments.fail_on)]
    return int(report.verdict not in passing)
