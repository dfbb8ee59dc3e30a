"""Judging a quantiser, bit for bit, and finding the rule or the slip that gives its bits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..execution.interpreter import Interpreter
from ..frontends.layers import Workload
from ..graph.values import PACKED_BITS
from ..operators.scaled import RULES
from ..operators.scaled_faults import OTHER_BIAS
from ..storage.onnx_tensors import code_of_dtype, dtype_of_code
from .outcomes import CheckOutcome, bit_outcome


def _as_numbers(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in PACKED_BITS else x


def _outcome(
    actual: Sequence[Array], expected: Sequence[Array], names: Sequence[str]
) -> CheckOutcome:
    """The scales come first, since a wrong one makes its codes wrong too."""
    for name, ours, theirs in reversed([*zip(names, expected, actual, strict=True)]):
        if theirs.dtype == np.uint8 and ours.itemsize == 1:
            theirs = theirs.view(ours.dtype)
        if theirs.dtype != ours.dtype:
            return CheckOutcome(f"the type of its {name} is {theirs.dtype}, not {ours.dtype}")
        outcome = bit_outcome(_as_numbers(theirs), _as_numbers(ours), "the rule")
        if outcome.failure:
            return replace(outcome, failure=f"in its {name}, {outcome.failure}")
    return CheckOutcome(informative=bool(_as_numbers(expected[0]).any()))


def _under(problem: Workload, changes: Mapping[str, Any]) -> list[Array]:
    graph = problem.model.graph
    node = replace(graph.nodes[0], attributes={**graph.nodes[0].attributes, **changes})
    model = replace(problem.model, graph=replace(graph, nodes=(node,)))
    return Interpreter(model, threads=1).run(None, problem.feeds)


def _others(problem: Workload, expected: list[Array]) -> Iterator[tuple[str, list[Array]]]:
    settings, (codes, *scales) = problem.model.graph.nodes[0].attributes, expected
    for rule in RULES[settings["scaling"]]:
        yield f"hint: it passes this case with rule={rule!r}", _under(problem, {"rule": rule})
    for least in (1e-10, 1e-8, 1e-5, 1e-4, 0.0):
        yield (
            f"hint: it passes this case with min_amax={least}",
            _under(problem, {"min_amax": least}),
        )
    how = "NaN or an infinity" if settings["saturate"] else "the largest value"
    unsaturated = _under(problem, {"saturate": 1 - settings["saturate"]})
    yield f"cause: saturation. What is out of range gives {how}.", unsaturated
    if other := OTHER_BIAS.get(dtype_of_code(settings["to"])):
        first, *rest = _under(problem, {"to": code_of_dtype(other)})
        yield f"cause: fn-fnuz. Its bits are those of {other}.", [first.view(codes.dtype), *rest]
    if settings["pack"]:
        text = "cause: nibbles-swapped. The first value of a pair is in the high half of its byte."
        yield text, [codes >> 4 | codes << 4, *scales]


def _are_inverses(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    ours, theirs = (x[-1].astype(np.float64) for x in (expected, actual))
    return len(expected) > 1 and bool(np.allclose(ours * theirs, 1) and not np.allclose(ours, 1))


def quantiser_outcome(
    actual: list[Array], expected: list[Array], problem: Workload
) -> CheckOutcome:
    names = [port.name for port in problem.model.graph.outputs]
    outcome = _outcome(actual, expected, names)
    if not outcome.failure:
        return outcome
    found = (
        text
        for text, each in _others(problem, expected)
        if not _outcome(actual, each, names).failure
    )
    inverted = "cause: scale-inverted. It returns what it multiplied by." * _are_inverses(
        actual, expected
    )
    return replace(
        outcome, details=(*outcome.details, *filter(None, [inverted or next(found, "")]))
    )
