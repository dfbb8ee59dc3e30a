"""Correct kernels pass, forward and backward: PyTorch's own, compiled ones and emulated ones."""

import copy
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from refnx.torch import gate  # noqa: E402

from .cases import TYPES, in_turn  # noqa: E402
from .narrow_kernels import RoundingOnce  # noqa: E402
from .planted import HONEST  # noqa: E402
from .specs import SPECS  # noqa: E402

pytestmark = pytest.mark.slow


def gate_spec(name, type_name, prepare, **options):
    case = SPECS[name](TYPES[type_name])
    if options.get("dims", True):
        options |= {"dims": case.dims, **case.limits}
    with RoundingOnce():
        kernel = prepare(copy.deepcopy(case.spec))
        report = gate(case.spec, kernel, case.args, gradients=True, **options)
    assert report.detectable_gain < (1e-3 if type_name == "f32" else 0.1)


@pytest.mark.parametrize(("name", "type_name"), in_turn(SPECS, TYPES, every=1, rest=False))
def test_eager_briefly(name, type_name):
    gate_spec(name, type_name, lambda spec: spec, examples=8, kinds=["normal", "wide"])


@pytest.mark.thorough
@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("name", SPECS)
def test_eager(name, type_name):
    gate_spec(name, type_name, lambda spec: spec)


@pytest.mark.parametrize(("name", "type_name"), in_turn(SPECS, TYPES, every=22))
def test_compiled(name, type_name):
    """Each other shape or layout would be compiled anew."""
    torch.compiler.reset()
    options = {"dims": None, "layouts": False, "examples": 33}
    # test_narrow_kernels.py shows that this one's own sums are in f16.
    if (name, type_name) == ("weighted_index_add", "f16"):
        options["accumulator"] = "float16"
    gate_spec(name, type_name, partial(torch.compile, dynamic=False), **options)


@pytest.mark.parametrize(("name", "type_name"), in_turn(HONEST, TYPES, every=4))
def test_emulated(name, type_name):
    case, kernel = HONEST[name](TYPES[type_name])
    report = gate(case.spec, kernel, case.args, gradients=True, dims=case.dims, **case.limits)
    assert report.detectable_gain < (1e-3 if type_name == "f32" else 0.1)


def test_a_mean_of_flat_rows_may_be_a_last_place_off():
    """The norm then gives about 0.3. With no error it gives 0, and with a large one 1."""
    options = {"dims": None, "layouts": False, "examples": 8, "kinds": ["normal", "flat"]}
    gate_spec(
        "deep_transformer_block", "f32", partial(torch.compile, dynamic=False), seed=1, **options
    )
