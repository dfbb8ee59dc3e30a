"""Correct kernels on the gates' hard inputs may lose precision, but are never a fault."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import refnx
from refnx.testing import strategies
from refnx.testing.operations import OPERATIONS
from tests.gates import planted
from tests.gates.test_no_false_alarm import KERNELS, widened
from tests.support import plain_kernels as plain

DECLARED = (
    "operands",
    "accumulator",
    "steps",
    "scores",
    "flush_to_zero",
    "algorithm",
    "elementary",
)
CORRECT = {name: kernel for name, kernel in KERNELS.items() if isinstance(kernel[0], str)}
CORRECT["one pass"] = planted.BUGS["one_pass_variance"]
for dtype in ("float16", "bfloat16"):
    options = {"dtype": dtype}
    CORRECT[f"{dtype} sums"] = "matmul", lambda a, b: plain.in_order(a[:, ::-1], b[::-1]), options
    for op in ("matmul", "conv2d", "softmax", "layer_norm", "gelu", "avg_pool2d"):
        CORRECT[f"{dtype} {op}"] = op, widened(getattr(plain, op)), options
    for op in ("softmax", "silu", "layer_norm"):
        CORRECT[f"{dtype} steps of {op}"] = op, getattr(plain, op), options


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT)
@settings(suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_fault(name, data):
    op, kernel, options = CORRECT[name]
    limits = {key: value for key, value in options.items() if key not in DECLARED}
    limits |= {"kernel_size": 3, "stride": 1} if "algorithm" in options else {}
    call = data.draw(strategies.calls(op, **limits))
    model, feeds = OPERATIONS[op].problem_of(call)
    with np.errstate(all="ignore"):
        y = np.asarray(kernel(*call.args, **call.kwargs)).astype(call.args[0].dtype)
    report = refnx.run_audit(model, inputs=feeds, outputs={"y": y})
    assert report.verdict != "fault", report.first_bad.detail
