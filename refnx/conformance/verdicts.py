"""The audit's verdict on each run of a trial, and the row of the table that sums them up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from softfloat.protocol import Array

from ..audit.dumps import in_memory
from ..audit.graph_audit import GraphAudit
from ..graph.values import FORMAT_OF
from ..judging.metrics import identical
from ..operators.traits import Trait
from .batches import Outcome
from .cases import Trial
from .report import FAILURES, VERDICTS, CaseResult, Row


@dataclass(frozen=True)
class Judged:
    """A result, with what a reproducer needs."""

    result: CaseResult
    trial: Trial
    outputs: Mapping[str, Array]


def judged(outcome: Outcome, threads: int | None) -> Iterator[Judged]:
    trial = outcome.trial
    blank = CaseResult(
        form=trial.case.form, values="usual", verdict="", opset=trial.opset, widened=outcome.widened
    )
    if outcome.failure:
        verdict = "unsupported" if outcome.unsupported else "error"
        detail = f"{outcome.failure[0].upper()}{outcome.failure[1:].rstrip('.')}."
        yield Judged(replace(blank, verdict=verdict, detail=detail), trial, {})
    for values, outputs in outcome.outputs.items():
        yield Judged(_audited(replace(blank, values=values), outcome, threads), trial, outputs)


def _audited(result: CaseResult, outcome: Outcome, threads: int | None) -> CaseResult:
    trial, outputs = outcome.trial, outcome.outputs[result.values]
    expected = trial.expected(feeds := trial.samples[result.values])
    for name, x in expected.items():
        if name not in outputs or outputs[name].dtype != x.dtype:
            return replace(result, verdict="error", detail=f"It gave no output of type {x.dtype}.")
    audit = GraphAudit(trial.plan, feeds, in_memory(outputs, outcome.record), threads)
    audit.run(lambda *_: None)
    ((finding, target),) = ((each.finding, each.target) for each in audit.results.values())
    result = replace(
        result,
        verdict=finding.verdict,
        cause=next(iter(finding.causes), None),
        match=finding.match,
        detail=finding.detail,
        error=finding.error,
        limit=finding.limit,
        detectable_gain=finding.blind_spot.gain,
    )
    if any(outputs[name].shape != x.shape for name, x in expected.items()):
        return result
    # The largest results of wide values would hide the errors of all the others.
    typical = trial.expected(trial.samples["usual"]) if result.values == "wide" else expected
    ulps = {name: _ulps(x, outputs[name], typical[name]) for name, x in expected.items()}
    result = replace(
        result,
        exact=all(identical(x, outputs[name]) for name, x in expected.items()),
        ulps=max(float(x.max(initial=0)) for x in ulps.values()),
    )
    if result.verdict not in FAILURES or not ulps[target].any():
        return result
    place = np.unravel_index(ulps[target].argmax(), ulps[target].shape)
    given, right = (_number(tensors[target][place]) for tensors in (outputs, expected))
    return replace(result, worst=f"{_element(trial, feeds, place)} gives {given} for {right}")


def _ulps(expected: Array, actual: Array, typical: Array) -> Array:
    """Each error, in ULPs of its element or of the root mean square of `typical`, if larger."""
    right, given = expected.astype(np.float64), actual.astype(np.float64)
    same = (right == given) | np.isnan(right) & np.isnan(given)
    errors = np.where(same, 0, np.nan_to_num(np.abs(given - right), nan=np.inf, posinf=np.inf))
    if expected.dtype not in FORMAT_OF or not expected.size:
        return errors
    info, floor = ml_dtypes.finfo(expected.dtype), np.sqrt(np.mean(typical.astype("f8") ** 2))
    sizes = np.maximum(np.abs(right), max(floor, float(info.smallest_normal)))
    return np.asarray(errors / np.ldexp(float(info.eps), np.frexp(sizes)[1] - 1))


def _element(trial: Trial, feeds: Mapping[str, Array], place: tuple[np.intp, ...]) -> str:
    """That of an elementwise operator is shown by its operands."""
    (step,) = trial.plan.steps
    if Trait.ELEMENTWISE not in step.traits:
        return f"element {list(map(int, place))}"
    tensors = {**trial.model.graph.weights, **feeds}
    operands = np.broadcast_arrays(*(tensors[name] for name in step.inputs))
    return f"{trial.op}({', '.join(_number(x[place]) for x in operands)})"


def _number(x: np.generic) -> str:
    """With enough digits to tell it from its neighbours."""
    if x.dtype not in FORMAT_OF:
        return str(x)
    return f"{float(x.item()):.{5 if x.itemsize == 2 else 9}g}"


def worst_of(judgements: Sequence[Judged]) -> Judged:
    """The first with the worst verdict. A confirmed cause says more than a likely one."""

    def badness(each: Judged) -> tuple[int, bool]:
        return VERDICTS.index(each.result.verdict), each.result.match in ("bit-exact", "close")

    return max(judgements, key=badness)


def row_of(judgements: Sequence[Judged]) -> Row:
    """For the trials of one operator in one type."""
    worst, results = worst_of(judgements), [each.result for each in judgements]
    ran = [result for result in results if result.verdict not in ("unsupported", "error")]
    return Row(
        operator=worst.trial.case.operator,
        type=worst.trial.type,
        verdict=worst.result.verdict,
        cause=worst.result.cause,
        widened=any(result.widened for result in ran),
        arithmetic=_arithmetic(ran) if ran else "",
        detail=_detail(worst.result, results),
        cases=results,
    )


def _arithmetic(results: Sequence[CaseResult]) -> str:
    if all(result.exact for result in results):
        return "the reference's bits"
    found = [
        f"{result.cause} ({'confirmed' if result.match in ('bit-exact', 'close') else 'likely'})"
        for result in results
        if result.cause and result.verdict != "fault"
    ]
    found += [
        result.detail.removeprefix("It is within its error bound ").rstrip(".")
        for result in results
        if result.verdict == "ok" and result.detail
    ]
    if all(result.verdict == "ok" for result in results) and not found:
        found = ["f32 or wider"]
    ulps = max(result.ulps or 0 for result in results)
    return "; ".join([*dict.fromkeys(found), f"{ulps:.3g} ULPs"])


def _detail(worst: CaseResult, results: Sequence[CaseResult]) -> str:
    if worst.verdict == "unsupported":
        return worst.detail
    sentences = []
    if worst.verdict != "ok":
        form = f"{worst.form}, " * bool(worst.form)
        seen = f"On {form}{worst.values} values, {worst.worst}."
        sentences += [seen if worst.worst else f"On {form[:-2]}:" * bool(form), worst.detail]
    if lacking := [r.form or "its plain form" for r in results if r.verdict == "unsupported"]:
        sentences.append(f"Unsupported: {'; '.join(lacking)}.")
    return " ".join(filter(None, sentences))
