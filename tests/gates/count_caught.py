"""Counts the planted bugs that a gate catches, and those that `assert_allclose` does.

Run it as `python -m tests.gates.count_caught`.
"""

from functools import partial

import numpy as np
from hypothesis import Phase, given, seed, settings

import refnx
from refnx.testing import gate, strategies
from refnx.testing.operations import OPERATIONS, PLAIN_OPERATIONS
from tests.gates.planted import BUGS, bugs_in, in_narrow_type
from tests.support import plain_kernels as plain


def fails_gate(op, kernel, options):
    try:
        gate(op, kernel, **options)
    except AssertionError:
        return True
    return False


def fails_allclose(op, kernel, options, tolerance):
    """On the gate's own shapes, which is generous, but with standard normal values."""
    limits = {name: x for name, x in options.items() if name not in ("strict", "scores")}
    if limits.pop("algorithm", None):
        limits |= {"kernel_size": 3, "stride": 1}

    @seed(0)
    @settings(
        max_examples=300,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    @given(strategies.calls(op, kinds=["normal"], **limits))
    def check(call):
        if isinstance(op, str):
            problem = OPERATIONS[op].problem_of(call)
            (expected,) = refnx.Interpreter(problem.model).run(None, problem.feeds)
        else:
            interpreter = refnx.Interpreter(op)
            (expected,) = interpreter.run(
                None, dict(zip(interpreter.input_names, call.args, strict=True))
            )
        np.testing.assert_allclose(
            kernel(*call.args, **call.kwargs), expected, tolerance, tolerance
        )

    try:
        check()
    except AssertionError:
        return True
    return False


if __name__ == "__main__":
    correct = [(name, getattr(plain, name), {}) for name in PLAIN_OPERATIONS]
    methods = {"gate": fails_gate}
    methods |= {
        f"assert_allclose at {t}": partial(fails_allclose, tolerance=t) for t in (1e-3, 1e-5)
    }
    for name, fails in methods.items():
        caught, alarms = (sum(fails(*case) for case in cases) for cases in (BUGS.values(), correct))
        print(f"{name}: {caught} of {len(BUGS)} bugs, {alarms} of {len(correct)} correct kernels")
    for dtype in ("float16", "bfloat16"):
        missed = [name for name in bugs_in(dtype) if not fails_gate(*in_narrow_type(name, dtype))]
        count = len(bugs_in(dtype))
        print(f"gate in {dtype}: {count - len(missed)} of {count} bugs, not {missed}")
