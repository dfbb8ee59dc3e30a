"""Counts the planted bugs that a gate catches, and those that PyTorch's own checks do.

Run it as `python -m tests.pytorch.count_caught`.
"""

import warnings
from functools import partial

from refnx.torch import gate
from tests.pytorch.cases import TYPES
from tests.pytorch.peers_caught import caught_by_assert_close, caught_by_gradcheck
from tests.pytorch.planted import BUGS, HONEST


def fails_gate(case, kernel):
    try:
        gate(case.spec, kernel, case.args, gradients=True, dims=case.dims, **case.limits)
    except AssertionError:
        return True
    return False


METHODS = {
    "gate": fails_gate,
    "assert_close": partial(caught_by_assert_close, gradients=True),
    "assert_close at 1e-2": partial(caught_by_assert_close, gradients=True, rtol=1e-2, atol=1e-2),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    backward = sum(bug.backward for bug in BUGS.values())
    print(f"{len(BUGS)} bugs, {backward} of them in backward passes; {len(HONEST)} correct kernels")
    for type_name in ("f32", "bf16"):
        for method, fails in METHODS.items():
            missed = [name for name, bug in BUGS.items() if not fails(*bug.build(TYPES[type_name]))]
            alarms = sum(fails(*build(TYPES[type_name])) for build in HONEST.values())
            counts = f"{len(BUGS) - len(missed)} caught, {alarms} correct kernels rejected"
            print(f"{method} in {type_name}: {counts}", missed[:3] * (method == "gate"), flush=True)
    print(f"gradcheck in f64: {sum(map(caught_by_gradcheck, BUGS.values()))} caught")
