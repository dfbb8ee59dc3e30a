"""Real Triton kernels pass their gates, except where test_kernels.py shows a fault of theirs."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytest.importorskip("liger_kernel")

from refnx.torch import gate  # noqa: E402
from tests.pytorch.triton_kernels import liger, own  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ENTRIES = [
    (table, name, dtype)
    for table in (own, liger)
    for name, types in table.TYPES.items()
    for dtype in types
]


def some_for_ci(entries, every):
    return [
        pytest.param(
            *entry,
            id="-".join(getattr(part, "__name__", str(part)).split(".")[-1] for part in entry),
            marks=[pytest.mark.thorough] * bool(index % every),
        )
        for index, entry in enumerate(entries)
    ]


def run_gate(table, name, dtype, **options):
    case, kernel = table.KERNELS[name](dtype)
    usual = {"gradients": name in table.WITH_BACKWARD, "dims": case.dims, **case.limits}
    return gate(case.spec, kernel, case.args, examples=33, **usual | options)


@pytest.mark.parametrize(("table", "name", "dtype"), some_for_ci(ENTRIES, every=13))
def test_it_passes(table, name, dtype):
    options = liger.NEEDED.get((name, dtype), {}) if table is liger else {}
    assert run_gate(table, name, dtype, **options).detectable_gain < 0.1


@pytest.mark.parametrize(("name", "dtype"), some_for_ci(liger.NEEDED, every=8))
def test_liger_fails_without_the_options_that_it_needs(name, dtype):
    with pytest.raises(AssertionError, match="worst element"):
        run_gate(liger, name, dtype)
