"""The sweep on a few inputs: it passes the engines, and fails a wrong one."""

import numpy as np
import pytest

from refnx.engines.library import library
from refnx.engines.native import NativeEngine
from softfloat import F32, Format
from softfloat.protocol import Tensor
from tests.support.patterns import boundary_heavy, specials
from tools.sweep import __main__ as driver
from tools.sweep.mpfr import ONE_ARGUMENT, by_mpfr, distance_from_tie
from tools.sweep.parts import sweep, sweep_narrow, total
from tools.sweep.subjects import build_filter, subjects

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_filter(tmp_path_factory.mktemp("sweep"))


@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_the_filter_agrees_with_mpfr(built, name):
    bits = np.append(boundary_heavy(np.random.default_rng(0), 2000, F32), specials(F32))
    results, _ = subjects(built)[name].oracle(bits.astype(np.uint32).view(np.float32))
    assert results.tolist() == [by_mpfr(name, F32, x) for x in bits.tolist()]


def test_the_start_of_every_fourth_binade(built):
    natives = {isa: NativeEngine(threads=1, isa=isa) for isa in library().isas}
    for name, subject in subjects(built).items():
        starts = range(0, 1 << 32, 1 << 25)
        found = total(sweep(name, subject, natives, range(n, n + 4096)) for n in starts)
        assert (found.swept, found.examples) == (1 << 19, [])
        assert found.soft >= len(starts)


@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_narrow_formats(name):
    found = sweep_narrow(name, step=61)
    assert (found.narrow, found.examples) == (2150, [])


def test_rounding_twice_is_found(built):
    class ThroughWiderFormat(NativeEngine):
        def apply(self, name, x):
            wider = self._softened(x).to(Format("a bit wider", 8, 36)).apply(name).to(F32)
            return Tensor(self, F32, wider.data.astype(np.uint32))

    inputs = range(0x38E69CB0, 0x38E69CD0)
    subject = subjects(built)["exp"]
    found = sweep("exp", subject, {"twice": ThroughWiderFormat()}, inputs)
    assert (found.wrong, found.hardest[0][1]) == (1, 0x38E69CC1)


def test_distance_from_a_tie():
    # exp(2**-24) = 1 + 2**-24 + 2**-49 + ..., where the last place is 2**-23.
    assert distance_from_tie("exp", F32, 0x33800000) == pytest.approx(2**-26)


def test_a_finished_part_is_not_done_again(built, monkeypatch):
    monkeypatch.setattr(driver, "PART", 8192)
    first = driver.part(built, ["portable"], "tanh", 0x3F800000)
    monkeypatch.setattr(driver, "sweep", None)
    assert driver.part(built, ["portable"], "tanh", 0x3F800000) == first
    assert first.swept == 8192
