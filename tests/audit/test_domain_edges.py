"""An f16 input that is shown on the edge of a function's domain may have been held next to it."""

import numpy as np
import pytest

from tests.audit.support import audit, node

FUNCTIONS = {"Acos": np.arccos, "Atanh": np.arctanh, "Log": np.log, "Sqrt": np.sqrt}


def verdict(op, held, first=None):
    """Of a kernel that reads an f32 product, whose first element is `held`."""
    x = np.float16([1, *np.linspace(0.1, 0.9, 40)])
    wide = np.float32([held, *x[1:]])
    with np.errstate(all="ignore"):
        y = FUNCTIONS[op](wide).astype("f2")
    y[0] = y[0] if first is None else first
    nodes = [node("Identity", "x", "h"), node(op, "h", "y")]
    return audit(nodes, {"x": x}, {"h": wide.astype("f2"), "y": y}).nodes[1].verdict


@pytest.mark.parametrize(
    ("op", "held"),
    [("Acos", 0.9998), ("Acos", -0.9998), ("Atanh", 0.9998), ("Log", 1e-8), ("Sqrt", 1e-8)],
)
def test_a_value_just_inside(op, held):
    assert verdict(op, held) == "ok"
    assert verdict(op, held, first=0.1) == "fault"


@pytest.mark.parametrize(("op", "held"), [("Acos", 1.0002), ("Sqrt", -1e-8)])
def test_a_nan_from_just_outside_is_no_fault_and_no_pass(op, held):
    assert verdict(op, held) == "unjudged"


@pytest.mark.parametrize(("op", "held"), [("Sqrt", 0), ("Log", 0), ("Acos", 0.9995)])
def test_a_nan_that_no_wider_input_gives(op, held):
    assert verdict(op, held, first=np.nan) == "fault"
