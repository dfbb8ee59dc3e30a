"""The output errors to expect of a converted graph, with each kind of accumulator."""

from dataclasses import replace

from softfloat.protocol import Array
from softfloat.tensor_cores import TENSOR_CORES

from ..judging.kernel_model import Order
from ..judging.replay import ReplayEngine
from ..reports.outputs import OutputSummary, summarise
from .mixed_precision import MixedGraph
from .profile import Profile
from .type_rules import WIDE


def expected(
    profile: Profile, mixed: MixedGraph, gpu: str, threads: int | None
) -> tuple[dict[str, float], list[OutputSummary]]:
    """The error with each kernel, and the outputs of the first one's worst sample."""
    kernels = {
        "wide": profile.kernel,
        "narrow": replace(profile.kernel, accumulator=None, order=Order.SEQUENTIAL),
        "tensor_cores": replace(profile.kernel, order=TENSOR_CORES[gpu]),
    }
    plan, errors, summaries = mixed.plan(), dict[str, float](), []
    for key, kernel in kernels.items():
        engine = ReplayEngine(kernel, threads)
        runs = [profile.outputs(plan, index, engine) for index in range(len(profile.samples))]
        each = [profile.error(index, outputs) for index, outputs in enumerate(runs)]
        worst = each.index(max(each))
        if not errors and (outputs := runs[worst]):
            summaries = [
                _summary(profile, n, x, outputs[n]) for n, x in profile.expected[worst].items()
            ]
        errors[key] = each[worst]
    return errors, summaries


def _summary(profile: Profile, name: str, expected: Array, actual: Array) -> OutputSummary:
    """With ULPs of the narrow type, although the output comes back in f32."""
    summary = summarise(name, expected, actual, profile.model.output_metrics)
    if expected.dtype != WIDE:
        return summary
    ours, theirs = (profile.narrowed(x) for x in (expected, actual))
    return replace(summary, max_ulps=summarise(name, ours, theirs).max_ulps)
