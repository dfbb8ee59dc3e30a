"""The options under which a kernel that failed would pass its whole gate."""

from typing import Any

from .checks import Checker
from .diagnosis import Diagnosis, spelled
from .report import too_few_sharp
from .search import Failure, Search

# A bf16 attention on a CPU may need two: it rounds its scores, and flushes subnormals.
_MOST_OPTIONS = 3


def explanation(search: Search, failure: Failure) -> list[str]:
    """Options that explain a few cases may only hide a bug there, so the gate is run again."""
    found = _diagnosis(search, failure)
    lines, declared = found.lines, search.checker
    options: dict[str, Any] = {}
    while found.option and len(options) < _MOST_OPTIONS:
        options.update([found.option])
        search = Search(search.checker.with_option(found.option), search.kernel, search.scope)
        if not (later := search.first_failure(shrink=False)):
            # An earlier option may only have covered a near miss that a later one explains.
            for name in list(options)[:-1]:
                without = search.checker.with_option((name, declared.options[name]))
                fewer = Search(without, search.kernel, search.scope)
                if not fewer.first_failure(shrink=False):
                    search = fewer
                    del options[name]
            lines = [*lines, f"hint: it passes this case with {spelled(options)}"]
            weak = too_few_sharp(search.tried, (), [])
            return [
                *lines,
                "  and the whole gate too" + ", but its bounds are then wide" * bool(weak),
            ]
        failure, found = later, _diagnosis(search, later)
    if options:
        call, outcome = failure.first
        lines = [*lines, f"note: with {spelled(options)} it passes this case, but not {call},"]
        lines.append(f"  where {outcome.failure}")
    return lines


def _diagnosis(search: Search, failure: Failure) -> Diagnosis:
    def passes(checker: Checker) -> bool:
        return not any(checker.run(search.kernel, case.call).failure for case in failure)

    return search.checker.explain(failure.largest.outcome, passes)
