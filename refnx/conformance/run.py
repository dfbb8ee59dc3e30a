"""The function under `refnx conformance`."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from ..arguments import FileName, Progress, checked_path, share_of
from ..audit.extract import require_empty
from ..engines.library import check_threads, installed_version
from ..errors import RefnxError, listed, one_of
from ..reports.files import require_writable
from ..storage.atomic import write_file
from .batches import outcomes
from .cases import TYPES, Trial
from .catalogue import CASES
from .device import Device
from .orders import with_order
from .report import FAILURES, ConformanceReport
from .reproducers import write_reproducers
from .verdicts import Judged, judged, row_of, worst_of


def run_conformance(
    on: str,
    *,
    operators: Iterable[str] | None = None,
    types: Iterable[str] | None = None,
    threads: int | None = None,
    timeout: float = 300,
    json: FileName | None = None,
    html: FileName | None = None,
    extract: FileName | None = None,
    progress: Progress | None = None,
) -> ConformanceReport:
    """Judge every float operator on a runner, with no model at hand.

    Args:
        on: The runner, as for `refnx.run`.
        operators: ONNX's names, or patterns such as `"Reduce*"`. By default, all.
        types: Any of `"f32"`, `"f16"` and `"bf16"`. By default, all.
        threads, progress: As for `write_golden`.
        timeout: The seconds after which a session of the runner counts as hung.
        json, html: Files for the report.
        extract: A new or empty folder, for a reproducer of each failure.

    Returns:
        A report with the worst `verdict`, `rows` for each operator and type, and the `failures`.

    Raises:
        RefnxError: An argument is bad, or the runner cannot even multiply two small matrices.

    Example:
        >>> report = refnx.run_conformance("fast", operators=["Relu"], types=["f32", "f16"])
        >>> [(row.type, row.verdict) for row in report.rows]
        [('f32', 'ok'), ('f16', 'unsupported')]
    """
    trials, progress = _trials(operators, types), share_of(progress, 0, 1)
    check_threads(threads)
    if not (isinstance(timeout, int | float) and 0 < timeout <= 86_400):
        raise RefnxError(f"timeout must be from 0 to 86400 seconds, not {timeout!r}")
    require_writable(json=json, html=html, sources=())
    if extract:
        require_empty(checked_path(extract, "extract"))
    found: dict[Trial, list[Judged]] = {}
    with np.errstate(all="ignore"), Device(on, threads, timeout) as device:
        record = device.probe().record
        for outcome in outcomes(device, trials):
            found[outcome.trial] = list(judged(outcome, threads))
            if progress:
                progress(len(found), len(trials))
        groups: dict[str, list[Judged]] = {}
        for trial in trials:
            groups.setdefault(f"{trial.case.operator}-{trial.type}", []).extend(found[trial])
        rows = {name: with_order(row_of(group), device) for name, group in groups.items()}
    failures = {name: worst_of(groups[name]) for name in rows if rows[name].verdict in FAILURES}
    folder = Path(extract) if extract and failures else None
    if folder:
        write_reproducers(folder, failures)
        rows |= {name: replace(rows[name], reproducer=str(folder / name)) for name in failures}
    run = {"runner": str(device.spec), "system": platform.platform(), "device": record["device"]}
    run["versions"] = {"refnx": installed_version() or "not installed", **record["versions"]}
    run |= {"sessions": device.sessions, "reproducers": folder and str(folder)}
    report = ConformanceReport(list(rows.values()), run)
    for path, render in ((json, report.json), (html, report.html)):
        if path:
            write_file(Path(path), render().encode())
    return report


def _trials(operators: Iterable[str] | None, types: Iterable[str] | None) -> list[Trial]:
    """In the order of the table."""
    known = list(dict.fromkeys(case.operator for case in CASES))
    chosen = {name for x in _texts("operators", operators, "*") for name in _matching(x, known)}
    wanted = _texts("types", types, *TYPES)
    for type in wanted:
        one_of("a type", type, *TYPES)
    pairs = [
        (case, type)
        for name in known
        for type in TYPES
        for case in CASES
        if case.operator == name and name in chosen and type in wanted and type in case.types
    ]
    if not pairs:
        raise RefnxError(f"there is no case of {listed(sorted(chosen))} in {listed(wanted)}")
    return [Trial(case, type, f"case{index}_") for index, (case, type) in enumerate(pairs)]


def _texts(argument: str, given: Iterable[str] | None, *default: str) -> Sequence[str]:
    if given is None:
        return default
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise RefnxError(f"{argument} must be one or more names, not {given!r}")
    return texts


def _matching(pattern: str, known: Sequence[str]) -> list[str]:
    """In any case. A name needs its domain only if ONNX has an operator of that name too."""
    for names in (known, [name.rpartition(".")[2] for name in known]):
        pairs = zip(known, names, strict=True)
        if found := [full for full, name in pairs if fnmatchcase(name.lower(), pattern.lower())]:
            return found
    close = get_close_matches(pattern, known)
    hint = f"; did you mean {listed(close)}?" if close else ""
    raise RefnxError(f"no float operator is named {pattern!r}{hint}")
