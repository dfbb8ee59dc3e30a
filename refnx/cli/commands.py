"""A function for each command. It gets the options as keywords, and returns the exit status."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

import refnx

from ..engines.library import description, installed_version
from ..errors import RefnxError, printable
from ..judging.metrics import Difference
from ..reports.content import VERDICTS
from ..runners.registry import parse
from ..storage.golden_folders import open_samples, sample_folders
from .display import print_table, print_written, show, showing_progress


def version() -> int:
    print(f"refnx {installed_version() or '(not installed)'}\n{description()}")
    return 0


def golden(model: str, out: str | None, **options: Any) -> int:
    out = out or f"{Path(model).stem}.golden"
    with showing_progress() as progress:
        written = refnx.write_golden(model, out, progress=progress, **options)
    print_written(written.folder, len(sample_folders(written.folder)))
    if written.tokens:
        print("tokens", *written.tokens)
    print(f"digest {written.digest}")
    return 0


def verify(golden: str, **options: Any) -> int:
    with showing_progress() as progress:
        result = refnx.verify(golden, progress=progress, **options)
    if result:
        print(f"verified {printable(golden)}\ndigest {result.digest}")
        return 0
    print(f"{printable(golden)} does not verify", *result.problems, sep="\n  ")
    return 1


def diff(a: str, b: str) -> int:
    rows = refnx.diff(a, b)
    unequal = [row for row in rows if not row.equal]
    if not unequal:
        print(f"{len(rows)} of {len(rows)} tensors are equal bit for bit")
        return 0
    headings = ["tensor", "differing", "max ULP", "max error", "relative L2", ""]
    print_table(headings, map(_cells, unequal))
    print(f"{len(unequal)} of {len(rows)} tensors differ")
    return 1


def _cells(row: Difference) -> list[object]:
    label = row.name if row.sample is None else f"{row.sample}: {row.name}"
    if not row.size:
        return [label, "", "", "", "", row.note]
    errors = [row.max_ulps, f"{row.max_absolute:.3g}", f"{row.relative_l2:.3g}"]
    note = row.note or (f"{row.non_finite} not finite" if row.non_finite else "")
    return [label, f"{row.differing}/{row.size}", *errors, note]


def export(out: str, **options: Any) -> int:
    refnx.export(out=out, **options)
    print_written(out)
    return 0


def run(model: str, on: str, threads: int | None, plan: bool, **options: Any) -> int:
    if plan and (spec := parse(on)).name != "fast":
        raise RefnxError("only the fast runner has a plan to show")
    dump = refnx.run(model, on=on, threads=threads, **options)
    if plan:
        first = open_samples(dump.folder)[0]
        feeds = {name: first[name] for name in first.with_role("input")}
        (algorithm,) = spec.flags or ["auto"]
        text = refnx.fast.Interpreter(model, threads=threads, algorithm=algorithm).plan(feeds)
        print(*map(printable, text.rstrip("\n").split("\n")), sep="\n")
    print(printable(f"ran on {dump.records[0]['runner']}: {dump.records[0]['device']}"))
    print_written(dump.folder, len(dump.records))
    return 0


def devices() -> int:
    rows = ([d.runner, "yes" if d.usable else "no", d.detail] for d in refnx.devices())
    print_table(["runner", "usable", ""], rows)
    return 0


def audit(fail_on: str, extract: str | None, **options: Any) -> int:
    with showing_progress() as progress:
        report = refnx.run_audit(extract=extract, progress=progress, **options)
    show(report)
    if extract:
        bad = report.first_bad
        print(f"wrote {printable(extract)}" if bad else "there is no bad node to extract")
    if report.over_budget:
        return 1
    if fail_on == "never":
        return 0
    # A run of which nothing could be judged must not pass a CI job.
    passing = VERDICTS[1 : VERDICTS.index(fail_on)]
    return int(report.verdict not in passing)


def conformance(on: str, fail_on: str, extract: str | None, **options: Any) -> int:
    stem = f"{parse(on).name}.failures"
    fresh = (name for n in count(1) if not os.path.lexists(name := stem + f"-{n}" * (n > 1)))
    with showing_progress() as progress:
        report = refnx.run_conformance(
            on, extract=extract or next(fresh), progress=progress, **options
        )
    show(report)
    if fail_on == "never":
        return 0
    # An error must not pass a CI job, nor a run in which nothing was supported.
    return int(report.verdict not in VERDICTS[: VERDICTS.index(fail_on)])


def forecast(**options: Any) -> int:
    with showing_progress() as progress:
        result = refnx.run_forecast(progress=progress, **options)
    show(result.report)
    if result.repair:
        # JSON's strings are Python's too, and show no control characters.
        option = "nodes_to_exclude" if options["baseline"] else "node_block_list"
        print(f"{option}={json.dumps(result.repair.kept)}")
    missed = result.repair and not result.repair.met
    return 1 if result.report.findings or missed else 0


def convert(model: str, out: str) -> int:
    print_written(refnx.convert(model, out))
    return 0


def vit(checkpoint: str, out: str, **options: Any) -> int:
    refnx.vit.build(checkpoint, out, **options)
    print_written(f"{out} and {out}.data")
    return 0
