"""The commands `golden`, `verify`, `diff` and `export`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import refnx

from ..errors import printable
from ..judging.metrics import Difference
from ..storage.golden_folders import sample_folders
from .display import print_table, showing_progress


def golden(arguments: Namespace) -> int:
    with showing_progress() as progress:
        written = refnx.write_golden(
            arguments.model,
            arguments.out or f"{Path(arguments.model).stem}.golden",
            inputs=arguments.inputs,
            seed=arguments.seed,
            dims=dict(arguments.dim),
            arithmetic=arguments.arithmetic,
            engine=arguments.engine,
            threads=arguments.threads,
            keep=arguments.keep,
            progress=progress,
        )
    count = len(sample_folders(written.folder))
    samples = f"{count} samples to " if count > 1 else ""
    print(f"wrote {samples}{printable(written.folder)}\ndigest {written.digest}")
    return 0


def verify(arguments: Namespace) -> int:
    with showing_progress() as progress:
        result = refnx.verify(
            arguments.golden,
            model=arguments.model,
            engine=arguments.engine,
            threads=arguments.threads,
            progress=progress,
        )
    if result:
        print(f"verified {printable(arguments.golden)}\ndigest {result.digest}")
        return 0
    print(f"{printable(arguments.golden)} does not verify", *result.problems, sep="\n  ")
    return 1


def diff(arguments: Namespace) -> int:
    rows = refnx.diff(arguments.a, arguments.b)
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


def export(arguments: Namespace) -> int:
    refnx.export(arguments.golden, arguments.out, format=arguments.format, model=arguments.model)
    print(f"wrote {printable(arguments.out)}")
    return 0
