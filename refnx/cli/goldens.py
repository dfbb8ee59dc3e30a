"""The commands `golden`, `verify`, `diff` and `export`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import refnx

from ..errors import printable
from ..golden.store import sample_folders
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
    print_table(
        ["tensor", "differing", "max ULP", "max error", "relative L2", ""],
        (
            [
                _label(row.sample, row.name),
                f"{row.differing}/{row.size}",
                row.max_ulps,
                f"{row.max_absolute:.3g}",
                f"{row.relative_l2:.3g}",
                row.note or (f"{row.non_finite} not finite" if row.non_finite else ""),
            ]
            if row.size
            else [_label(row.sample, row.name), "", "", "", "", row.note]
            for row in rows
        ),
    )
    unequal = sum(not row.equal for row in rows)
    print(f"{unequal} of {len(rows)} tensors differ" if unequal else "equal bit for bit")
    return 1 if unequal else 0


def _label(sample: int | None, name: str) -> str:
    return name if sample is None else f"{sample}: {name}"


def export(arguments: Namespace) -> int:
    refnx.export(arguments.golden, arguments.out, format=arguments.format, model=arguments.model)
    print(f"wrote {printable(arguments.out)}")
    return 0
