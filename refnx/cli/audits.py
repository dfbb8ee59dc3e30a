"""The commands `audit` and `forecast`."""

import json
import sys
import time
from typing import Any

import refnx

from ..errors import printable
from ..reports.content import VERDICTS
from .display import LINE_INTERVAL, show, showing_progress


def audit(fail_on: str, extract: str | None, **options: Any) -> int:
    with showing_progress() as progress:
        report = refnx.run_audit(extract=extract, progress=progress, **options)
    show(report)
    if extract:
        bad = report.first_bad
        print(f"wrote {printable(extract)}" if bad else "there is no bad node to extract")
    if fail_on == "never":
        return 0
    # A run of which nothing could be judged must not pass a CI job.
    passing = VERDICTS[1 : VERDICTS.index(fail_on)]
    return int(report.verdict not in passing)


def forecast(**options: Any) -> int:
    shown = time.monotonic()

    # How many runs it will take is not known beforehand, so there is no bar.
    def progress(runs: int, total: None) -> None:
        nonlocal shown
        if time.monotonic() - shown >= LINE_INTERVAL:
            print(f"refnx: run {runs} of the model", file=sys.stderr)
            shown = time.monotonic()

    result = refnx.run_forecast(progress=progress, **options)
    show(result.report)
    if result.repair:
        # JSON's strings are Python's too, and show no control characters.
        print(f"node_block_list={json.dumps(result.repair.kept)}")
    missed = result.repair and not result.repair.met
    return 1 if result.report.findings or missed else 0
