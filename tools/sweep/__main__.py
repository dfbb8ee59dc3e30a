"""Runs the sweeps. Each finished part is a file, so a run that is stopped goes on where it was."""

from __future__ import annotations

import hashlib
import json
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from refnx.engines.library import library
from refnx.engines.native import NativeEngine

from .mpfr import ONE_ARGUMENT
from .parts import Findings, sweep, sweep_narrow, total
from .subjects import build_filter, subjects

ROOT = Path(__file__).parents[2]
PART = 1 << 26
# In place of a part's first input: the f16 and bf16 values.
NARROW = -1

_subjects = cache(subjects)


def fingerprint() -> str:
    """Of all that decides the results, so that a change starts the sweep afresh."""
    sources = sorted([*ROOT.glob("softfloat/*.py"), *ROOT.glob("tools/sweep/*.*")])
    contents = (path.read_bytes() for path in (library().path, *sources))
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


def part(filter_library: Path, isas: list[str], name: str, start: int) -> Findings:
    record = filter_library.with_name(f"{name}.{start // PART}.json")
    if not record.exists():
        if start == NARROW:
            found = sweep_narrow(name)
        else:
            natives = {isa: NativeEngine(threads=1, isa=isa) for isa in isas}
            subject = _subjects(filter_library)[name]
            found = sweep(name, subject, natives, range(start, start + PART))
        unfinished = record.with_suffix(".tmp")
        unfinished.write_text(json.dumps(vars(found)))
        unfinished.replace(record)
    return Findings(**json.loads(record.read_text()))


def main() -> int:
    parser = ArgumentParser(prog="python -m tools.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="default: all")
    parser.add_argument("--isas", nargs="+", choices=library().isas, default=list(library().isas))
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "sweep")
    options = parser.parse_args()
    folder = options.out / "-".join([fingerprint(), *options.isas])
    folder.mkdir(parents=True, exist_ok=True)
    filter_library = build_filter(folder)
    known = _subjects(filter_library)
    if unknown := set(options.names) - set(known):
        parser.error(f"no function {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    print("| function | f32 | by MPFR | soft f32 | soft f16, bf16 | wrong | hardest inputs |")
    print("| --- " * 7 + "|")
    wrong = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.names or known:
            starts = [*range(0, 1 << 32, PART), *[NARROW] * (name in ONE_ARGUMENT)]
            found = total(pool.map(partial(part, filter_library, options.isas, name), starts))
            counts = (found.swept, found.hard, found.soft, found.narrow, found.wrong)
            hardest = " ".join(f"{bits:08x}" for _, bits in found.hardest)
            print(f"| {name} |", *(f"{count:,} |" for count in counts), hardest, "|", flush=True)
            for example in found.examples:
                print(f"{name}: {example}", file=sys.stderr)
            wrong += found.wrong
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
