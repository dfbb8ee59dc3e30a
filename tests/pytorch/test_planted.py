"""A default gate catches the planted bugs."""

import warnings

import pytest

torch = pytest.importorskip("torch")

from .cases import TYPES, in_turn  # noqa: E402
from .count_caught import fails_gate  # noqa: E402
from .planted import BUGS  # noqa: E402

pytestmark = pytest.mark.slow

# In f32, the variance of values with 8 bits cancels by less than a result's last place.
UNSEEN = {("layer_norm.one_pass_variance", "bf16")}


def test_there_are_enough_bugs_in_backward_passes():
    assert len(BUGS) >= 60
    assert sum(bug.backward for bug in BUGS.values()) >= len(BUGS) / 3


@pytest.mark.parametrize(("name", "type_name"), in_turn(BUGS, ["f32", "bf16"], every=4))
def test_a_bug_is_caught(name, type_name):
    with warnings.catch_warnings(action="ignore"):
        assert fails_gate(*BUGS[name].build(TYPES[type_name])) or (name, type_name) in UNSEEN
