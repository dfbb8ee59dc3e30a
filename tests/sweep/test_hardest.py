"""The f32 inputs whose results lie nearest to a tie: the last column of `python -m tools.sweep`."""

from pathlib import Path

import numpy as np
import pytest

from refnx.engines.library import library
from refnx.engines.native import NativeEngine
from softfloat import F32
from softfloat.engine import SoftEngine
from tests.support.patterns import assert_same_bits
from tools.sweep.mpfr import by_mpfr, distance_from_tie

LINES = map(str.split, Path(__file__).with_name("hardest.txt").read_text().splitlines())
HARDEST = {name: [int(word, 16) for word in words] for name, *words in LINES}


@pytest.mark.parametrize("name", HARDEST)
def test_every_engine_rounds_them_as_mpfr_does(name):
    inputs = HARDEST[name]
    assert max(distance_from_tie(name, F32, x) for x in inputs) < 2**-20
    # An odd count, so that they come both in whole vectors and in a remainder.
    bits = np.resize(inputs, 71)
    expected = np.resize([by_mpfr(name, F32, x) for x in inputs], 71)
    for engine in (SoftEngine(), *(NativeEngine(isa=isa) for isa in library().isas)):
        assert_same_bits(engine.to_bits(engine.from_bits(bits, F32).apply(name)), expected, bits)
