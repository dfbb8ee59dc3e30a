import pytest

from refnx.testing import gate, replay
from tests.gates.planted import BUGS


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize("name", BUGS)
def test_is_caught_and_replays(name, seed, tmp_path):
    op, kernel, options = BUGS[name]
    with pytest.raises(AssertionError) as caught:
        gate(op, kernel, seed=seed, failures=tmp_path, **options)
    verdict = str(caught.value).splitlines()[0]
    assert "raised" not in verdict
    assert "vacuous" not in verdict
    (case,) = tmp_path.iterdir()
    with pytest.raises(AssertionError) as again:
        replay(case, kernel)
    assert str(again.value).splitlines()[0] == verdict
