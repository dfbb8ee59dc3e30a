"""The output errors to expect of a converted graph, with each kind of accumulator."""

from dataclasses import replace

from softfloat.protocol import Array
from softfloat.tensor_cores import TENSOR_CORES

from ..judging.kernel_model import Order
from ..judging.replay import ReplayEngine
from ..reports.outputs import OutputSummary, summarise
from .mixed_precision import MixedGraph
from .profile import Profile
from .type_rules import FLOAT32


def expected_errors(
    profile: Profile, mixed: MixedGraph, gpu: str, threads: int | None
) -> tuple[dict[str, float], list[OutputSummary]]:
    """The error with each kernel, and the outputs of the first one's worst sample."""
    kernels = {
        "wide": profile.kernel,
        "narrow": replace(profile.kernel, accumulator=None, order=Order.SEQUENTIAL),
        "tensor_cores": replace(profile.kernel, order=TENSOR_CORES[gpu]),
    }
    plan, errors, summaries = mixed.plan(), dict[str, float](), []
    samples = range(len(profile.samples))
    for key, kernel in kernels.items():
        engine = ReplayEngine(kernel, threads)
        runs = [profile.outputs(i, profile.run(plan, i, engine=engine)) for i in samples]
        each = [profile.error(index, outputs) for index, outputs in enumerate(runs)]
        worst = each.index(max(each))
        if not errors and (outputs := runs[worst]):
            pairs = profile.expected[worst].items()
            summaries = [_summary(profile, name, x, outputs[name]) for name, x in pairs]
        errors[key] = each[worst]
    return errors, summaries


def _summary(profile: Profile, name: str, expected: Array, actual: Array) -> OutputSummary:
    """With ULPs of the narrow type, although the output comes back in f32."""
    summary = summarise(name, expected, actual, profile.model.output_metrics)
    if expected.dtype != FLOAT32:
        return summary
    ours, theirs = (profile.narrowed(x) for x in (expected, actual))
    return replace(summary, max_ulps=summarise(name, ours, theirs).max_ulps)
