"""The output errors to expect of a converted graph, with each kind of accumulator."""

from __future__ import annotations

from dataclasses import replace

from softfloat.protocol import Array

from ..engines import make_engine
from ..reports.outputs import OutputSummary, summarise
from .mixed import Mixed
from .subject import Subject
from .targets import WIDE


def expected(
    subject: Subject, mixed: Mixed, gpu: str, threads: int | None
) -> tuple[dict[str, float], list[OutputSummary]]:
    """The error in each arithmetic, and the outputs of the first one's worst sample."""
    arithmetics = {"wide": "exact", "narrow": "stepwise", "tensor_cores": gpu}
    plan, errors, summaries = mixed.plan(), dict[str, float](), []
    for key, arithmetic in arithmetics.items():
        engine = make_engine("native", arithmetic, threads)
        runs = [subject.outputs(plan, index, engine) for index in range(len(subject.samples))]
        each = [subject.error(index, outputs) for index, outputs in enumerate(runs)]
        worst = each.index(max(each))
        if not errors and (outputs := runs[worst]):
            summaries = [
                _summary(subject, n, x, outputs[n]) for n, x in subject.expected[worst].items()
            ]
        errors[key] = each[worst]
    return errors, summaries


def _summary(subject: Subject, name: str, expected: Array, actual: Array) -> OutputSummary:
    """With ULPs of the narrow type, although the output comes back in f32."""
    summary = summarise(name, expected, actual)
    if expected.dtype != WIDE:
        return summary
    narrow = (subject.target.rounded(subject.engine, x) for x in (expected, actual))
    return replace(summary, max_ulps=summarise(name, *narrow).max_ulps)
