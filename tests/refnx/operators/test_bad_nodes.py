"""A damaged node gives a result or a RefnxError. An operator's own bug stays an InternalError."""

import random

import numpy as np
import pytest

from refnx import RefnxError
from refnx.errors import InternalError
from refnx.operators import shapes
from refnx.operators.registry import OPERATORS
from tests.refnx.operators import test_node_tests
from tests.refnx.operators.mutations import damaged, valid_cases
from tests.support.marks import thorough
from tests.support.models import f32, normal, run_node

pytestmark = test_node_tests.pytestmark


def test_every_version_of_every_operator_has_a_case_to_damage():
    versions = {(*key, version.since) for key, found in OPERATORS.items() for version in found}
    assert versions == set(valid_cases())


@pytest.mark.parametrize("count", [8, *thorough(100)])
def test_a_damaged_node_is_run_or_refused(count, monkeypatch):
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "200000")
    monkeypatch.setenv("REFNX_MAX_ITERATIONS", "200")
    refused = 0
    for key, cases in valid_cases().items():
        generator = random.Random(f"{count} {key}")
        for index in range(count):
            case = damaged(generator.choice(cases), generator)
            try:
                case.run(threads=1, engine="native" if index % 8 else "soft")
            except RefnxError:
                refused += 1
            except Exception as error:
                error.add_note(str(case))
                raise
    # The damage is neither harmless, nor so heavy that nothing gets past the first checks.
    assert 0.3 < refused / (count * len(valid_cases())) < 0.7


X, IMAGE = normal(2, 3), normal(1, 3, 2, 2)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Reshape", [X, [4, -1]], {}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("Transpose", [X], {"perm": [0, 2**32 + 1]}, "is not a permutation of 2 axes"),
        ("Concat", [X, X.T], {"axis": 0}, r"cannot join shapes \[2, 3\], \[3, 2\] along axis 0"),
        ("Expand", [X, [2, 2]], {}, r"shapes \[2, 3\] and \[2, 2\] do not broadcast"),
        ("ConstantOfShape", [[2, -1]], {}, r"cannot have shape \[2, -1\]"),
        ("Slice", [X, [0], [1], [0], [0]], {}, "a step cannot be zero"),
        ("DepthToSpace", [X], {"blocksize": 1}, r"must have shape \[N, C, H, W\], not \[2, 3\]"),
        ("DepthToSpace", [IMAGE], {"blocksize": 2}, "does not divide into blocks of 2"),
        ("Trilu", [f32(1)], {}, r"must have shape \[\.\.\., rows, columns\], not \[1\]"),
        ("ReduceMean", [np.zeros(0, "i4")], {}, "the mean of no integers"),
        ("HammingWindow", [4], {"alpha": 9.0, "opset": 29}, "a weight is 8 or more"),
        ("Conv", [np.ones([1] * 40, "f4")] * 2, {}, "40 axes"),
        ("Gather", [np.zeros([1] * 60, "i8")] * 2, {}, "over 64 axes"),
    ],
)
def test_a_refusal_gives_the_cause(op, inputs, attributes, cause):
    with pytest.raises(RefnxError, match=rf"node 'y' \({op}\): .*{cause}"):
        run_node(op, *inputs, **attributes)


def test_an_empty_result_needs_no_mean():
    assert run_node("ReduceMean", np.zeros((0, 0), "i4"), [1]).shape == (0, 1)


def test_an_error_of_numpy_in_a_recipe_is_not_the_user_s(monkeypatch):
    monkeypatch.setattr(shapes, "flattened", lambda x, axis: x.reshape(x.size + 1))
    with pytest.raises(InternalError, match=r"Flatten.*cannot reshape"):
        run_node("Flatten", X)
