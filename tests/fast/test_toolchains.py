"""No bit depends on the C library's fmaf, or on a compiler's restraint."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import softfloat
from refnx import RefnxError
from refnx.engines.library import Library, library
from softfloat import F32
from tests.fast.test_reference_kernels import assert_engines_agree

SOURCES = Path(__file__).parents[2] / "fast"
needs_gcc = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="compiles for x86-64 Linux with gcc",
)
MISROUNDED = """
import numpy as np
from refnx.engines.native import NativeEngine
from softfloat import F32

engine = NativeEngine(isa="portable")
values = np.float32([[-1.9369631e13], [2.1513551e-7], [-1.7354427e-24]])
a, b, c = (engine.from_bits(value.view(np.uint32), F32) for value in values)
print(engine.to_bits(a.apply("fma", b, c)).view(np.float32).item())
"""


@needs_gcc
def test_an_fmaf_that_rounds_twice_as_on_windows_is_not_called(tmp_path):
    source = "float fmaf(float a, float b, float c) { return (double)a * b + c; }"
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "fmaf.so"]
    subprocess.run(command, input=source, text=True, check=True)
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'fmaf.so'}"
    printed = subprocess.check_output(
        [sys.executable, "-c", MISROUNDED], env=os.environ | {"LD_PRELOAD": preloaded}, text=True
    )
    assert float(printed) == -4167095.75


@pytest.mark.parametrize("result", ["normal", "subnormal"])
def test_fma_near_a_tie_that_binary64_cannot_see_past(result):
    rng, count = np.random.default_rng(0), 4000
    signs = rng.choice([-1.0, 1.0], (3, count))
    if result == "normal":
        # The product of two odd numbers of 13 bits is often a tie, which a tiny addend breaks.
        a, b = rng.integers(1 << 11, 1 << 12, (2, count)) * 2.0 + 1
        c = 2.0 ** rng.integers(-149, -20, count)
    else:
        # The product is just under half of the subnormal addend's last place.
        step = 2.0 ** -rng.integers(12, 24, count)
        a, b = (1 + step) * 2.0**-75, (1 - step) * 2.0**-75
        c = rng.integers(1, 1 << 24, count) * 2.0**-149
    operands = np.float32(signs * [a, b, c])
    wide = operands.astype(np.float64)
    twice = np.float32(wide[0] * wide[1] + wide[2])
    bits = operands.view(np.uint32)
    assert (twice.view(np.uint32) != softfloat.fma(*bits)).sum() > count // 20
    assert_engines_agree(lambda x, *others: x.apply("fma", *others), F32, *bits)


@needs_gcc
@pytest.mark.slow
def test_a_build_that_fuses_unasked_is_refused(tmp_path):
    if "avx2" not in library().isas:
        pytest.skip("this CPU has no fused multiply-add")
    gcc = ["gcc", "-fPIC", "-w", "-mfma", "-ffp-contract=fast", f"-I{SOURCES}"]
    # GCC fuses only when it optimises, which for all the sources would take long.
    subprocess.run([*gcc, "-O2", "-c", SOURCES / "table.c"], cwd=tmp_path, check=True)
    others = [path for path in SOURCES.rglob("*.c") if path.name != "table.c"]
    subprocess.run([*gcc, "-shared", "table.o", *others, "-lm"], cwd=tmp_path, check=True)
    shutil.copy(SOURCES / "refnx.h", tmp_path)
    with pytest.raises(RefnxError, match="fused multiplications with additions in the portable"):
        Library(tmp_path / "a.out").kernels("portable")
