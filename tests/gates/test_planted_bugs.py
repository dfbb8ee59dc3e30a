import numpy as np
import pytest

from refnx.testing import gate, replay, search
from refnx.testing.checks import Checker
from tests.gates.planted import BUGS, OUT_OF_THE_WAY, bugs_in, in_narrow_type, widened
from tests.support import plain_kernels as plain
from tests.support.marks import thorough

# These are only narrower than declared. The others are real bugs, which no option describes.
HINTS = {
    "tf32_operands": "operands='tf32'",
    "tf32_operands_in_long_sums_only": "operands='tf32'",
    "tf32_in_a_resblock": "operands='tf32'",
    "bf16_operands": "operands='bfloat16'",
    "f16_accumulator": "accumulator='float16'",
    "subnormals_flushed": "flush_to_zero=True",
    "clamped_sigmoid": "elementary='absolute'",
}
# These need large examples, or a second gate to confirm their hint.
DEAR = {*OUT_OF_THE_WAY, *HINTS} - {"clamped_sigmoid", "bf16_operands", "f64_returned"}
CAUSES = {
    "f16_truncation": "truncation",
    "tanh_for_erf": "tanh-gelu",
    "tanh_for_erf_in_f16": "tanh-gelu",
}


def reached(name, seed):
    """As the gate finds it, without the time that shrinking and explaining take."""
    op, kernel, options = BUGS[name]
    limits = dict(options)
    dtype, checker = limits.pop("dtype", "float32"), Checker.taking_options(op, limits)
    scope = search.Scope(dtype, 300, seed, None, limits)
    return search.Search(checker, kernel, scope).first_failure(shrink=False)


def hint_of(error):
    return str(error).partition("it passes this case with ")[2].partition("\n")[0]


@pytest.mark.parametrize("seed", [0, *thorough(1, 2)])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in DEAR)) for name in BUGS]
)
def test_is_caught_and_replays(name, seed, tmp_path, request):
    if name not in OUT_OF_THE_WAY:
        request.getfixturevalue("small_tiles")
    op, kernel, options = BUGS[name]
    with pytest.raises(AssertionError) as caught:
        gate(op, kernel, seed=seed, failures=tmp_path, **options)
    verdict = str(caught.value).splitlines()[0]
    assert "raised" not in verdict
    assert "vacuous" not in verdict
    assert hint_of(caught.value) == HINTS.get(name, "")
    assert name not in CAUSES or f"cause: {CAUSES[name]}." in str(caught.value)
    (case,) = tmp_path.iterdir()
    with pytest.raises(AssertionError) as again:
        replay(case, kernel)
    assert str(again.value).splitlines()[0] == verdict


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, *thorough(*range(2, 10))])
@pytest.mark.parametrize("name", OUT_OF_THE_WAY)
def test_is_reached_on_other_seeds(name, seed):
    assert reached(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        pytest.param(dtype, name, marks=[pytest.mark.thorough] * (dtype == "bfloat16"))
        for dtype in ("float16", "bfloat16")
        for name in bugs_in(dtype)
    ],
)
def test_in_a_narrow_type_is_caught_or_in_the_blind_spot(dtype, name, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_SHRINK_BUDGET", 2)
    op, kernel, options = in_narrow_type(name, dtype)
    calls = []

    def recorded(*arguments, **settings):
        calls.append((widened(arguments), settings))
        return kernel(*arguments, **settings)

    def largest_error(arguments, settings):
        """Before the result is rounded, as a share of its largest magnitude."""
        exact = (x.astype("f8") if isinstance(x, np.ndarray) else x for x in arguments)
        right = getattr(plain, op)(*exact, **settings)
        finite = np.isfinite(right)
        error = np.abs(BUGS[name][1](*arguments, **settings) - right)[finite].max(initial=0)
        return error and error / np.abs(right[finite]).max()

    # Most bugs are settled by a short gate.
    for examples in (60, 300):
        try:
            report = gate(
                op, recorded, examples=examples, deterministic=False, failures=tmp_path, **options
            )
        except AssertionError as error:
            message = str(error)
            break
        with np.errstate(all="ignore"):
            errors = [largest_error(*call) for call in calls] if isinstance(op, str) else [np.inf]
        if np.max(errors) < report.detectable_element:
            return
    else:
        pytest.fail(f"an error of {np.max(errors)} passed: {report}")
    assert "raised" not in message
    assert "vacuous" not in message
    assert name in HINTS or not hint_of(message)
