"""The front end against PyTorch's own database of operators, forward and backward."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

from tests.support.marks import thorough

from .opinfo import check_both, float_operators

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("samples", [2, *thorough(64)])
def test_an_operator_agrees_or_is_refused(samples):
    verdicts = {name: check_both(op, samples) for name, op in float_operators().items()}
    assert {name: detail for name, (word, detail) in verdicts.items() if word == "wrong"} == {}
    assert sum(word == "agrees" for word, _ in verdicts.values()) >= 450
