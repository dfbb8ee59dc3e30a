"""The commands `golden`, `verify`, `diff` and `export`."""

from pathlib import Path
from typing import Any

import refnx

from ..errors import printable
from ..judging.metrics import Difference
from ..storage.golden_folders import sample_folders
from .display import print_table, print_written, showing_progress


def golden(model: str, out: str | None, **options: Any) -> int:
    out = out or f"{Path(model).stem}.golden"
    with showing_progress() as progress:
        written = refnx.write_golden(model, out, progress=progress, **options)
    print_written(written.folder, len(sample_folders(written.folder)))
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
