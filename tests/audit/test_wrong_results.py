"""For every operator and type, a result that is plainly wrong never passes."""

from contextlib import suppress
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import refnx
from refnx.operators.registry import OPERATORS, traits_of
from refnx.operators.traits import Trait
from tests.refnx.operators.mutations import valid_cases
from tests.support.marks import thorough

pytestmark = pytest.mark.slow
FLOATS = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype in FLOATS


def enlarged(case):
    """Candidates with thousands of elements, by repeating some inputs along an axis."""
    rng, first = np.random.default_rng(0), case.inputs[0] if case.inputs else None
    recurs = Trait.RECURRENT in traits_of(case.node, {case.domain: case.opset})
    for axis in (
        (1, 0, -1)[not recurs or np.ndim(first) < 2 :]
        if isinstance(first, np.ndarray) and first.ndim and first.size
        else ()
    ):
        # A recurrence runs step by step, which would take minutes.
        times = -(-(300 if recurs else 3000) // first.size)

        def grown(x, axis=axis, times=times):
            if not isinstance(x, np.ndarray) or x.ndim <= max(axis, 0):
                return x
            if x.shape[axis] != first.shape[axis]:
                return x
            x = np.concatenate([x] * times, axis)
            return (x * rng.uniform(0.5, 1, x.shape)).astype(x.dtype) if is_float(x) else x

        yield replace(case, inputs=[grown(first), *case.inputs[1:]])
        yield replace(case, inputs=list(map(grown, case.inputs)))


def first_that_runs(cases):
    for case in cases:
        with suppress(refnx.RefnxError):
            if all(isinstance(x, np.ndarray | None) for x in (*case.inputs, *case.run())):
                return [case]
    return []


def variants(cases):
    """A small case and a large one, in each float type or else in each of their own."""
    by_type = {}
    for case in cases:
        for dtype in FLOATS if any(map(is_float, case.inputs)) else [None]:
            inputs = [x.astype(dtype) if is_float(x) else x for x in case.inputs]
            key = str(dtype or getattr(next(iter(inputs), None), "dtype", None))
            by_type.setdefault(key, []).append(replace(case, inputs=inputs))
    for name, typed in by_type.items():
        for small in first_that_runs(typed):
            yield small
            # Binary64 has only the soft engine, whose replays of a large case take seconds.
            yield from first_that_runs(enlarged(small) if name != "float64" else ())


def wrong_results(y):
    rng = np.random.default_rng(0)
    yield "zeros", np.zeros_like(y)
    yield "negated", ~y if y.dtype == bool else (-y.astype("f8")).astype(y.dtype)
    yield "shuffled", rng.permutation(y.ravel()).reshape(y.shape)
    if is_float(y) and y.size:
        spoiled = y.copy()
        spoiled.flat[rng.integers(y.size)] = np.nan
        yield "one NaN", spoiled


def escapes(case):
    model, feeds = case.model_and_feeds()
    y = case.run()[0]
    for kind, wrong in wrong_results(y):
        if np.array_equal(wrong.astype("f8"), y.astype("f8"), equal_nan=True):
            continue
        report = refnx.run_audit(model, inputs=feeds, outputs={"out0": wrong})
        (found,) = report.nodes
        confirmed = found.figures["match"] in ("bit-exact", "close")
        guessed = found.verdict == "precision" and found.cause and not confirmed
        if report.verdict == "ok" or guessed:
            yield f"{case}, {kind}: {found.verdict}, {found.detail}"


@pytest.mark.parametrize("eighth", [0, *thorough(*range(1, 8))])
def test_zeros_negation_shuffling_and_one_nan_are_never_ok(eighth):
    newest = [valid_cases()[*key, versions[0].since] for key, versions in OPERATORS.items()]
    with np.errstate(all="ignore"):
        cases = [case for cases in newest for case in variants(cases)]
        passed = [line for case in cases[eighth::8] for line in escapes(case)]
    assert not passed, "\n".join(passed)
    assert len(cases) > 1000
