"""Modes that another library left set, in the caller and in OpenMP's threads, change nothing."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import refnx
from refnx.model import layers
from tests.refnx.operators.test_node_tests import data_of, tensors

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("gcc"), reason="sets x86's MXCSR with GCC"
)

MEDDLER = """
#include <xmmintrin.h>
void set_modes(unsigned modes) {
#pragma omp parallel num_threads(3)
    _mm_setcsr(modes);
}
int threads_with(unsigned modes) {
    int count = 0;
#pragma omp parallel num_threads(3) reduction(+ : count)
    count += (_mm_getcsr() & ~0x3Fu) == modes;
    return count;
}
"""
SCRIPT = """
import sys, cffi
from tests.fast import test_float_modes

ffi = cffi.FFI()
ffi.cdef("void set_modes(unsigned); int threads_with(unsigned);")
meddler, results = ffi.dlopen(sys.argv[1]), getattr(test_float_modes, sys.argv[2])()
expected = results()
for modes in (int(text, 16) for text in sys.argv[3:]):
    meddler.set_modes(modes)
    differing = [name for name, result in results().items() if result != expected[name]]
    assert not differing, (hex(modes), differing)
    assert meddler.threads_with(modes) == 3, hex(modes)
"""
ROOT = Path(__file__).parents[2]
FLUSH, DOWN, UP, TOWARD_ZERO, FLUSH_AND_DOWN = "9FC0", "3F80", "5F80", "7F80", "BFC0"


def goldens_and_subnormals():
    rng = np.random.default_rng(0)
    tiny = rng.integers(0, 1 << 24, (64, 700), np.uint32).view(np.float32)
    weight = rng.standard_normal((32, 1, 3, 3), np.float32)
    problems = {"matmul": layers.matmul(tiny, np.ones((700, 64), "f4")), "silu": layers.silu(tiny)}

    def results():
        found = {path.name: refnx.verify(path, threads=3) for path in (ROOT / "goldens").iterdir()}
        for name, problem in problems.items():
            (y,) = refnx.Interpreter(problem.model, threads=3).run(None, problem.feeds)
            found[name] = y.tobytes()
        return found | {"fast": refnx.fast.conv2d(tiny[None, None], weight, threads=3).tobytes()}

    return results


def every_operator():
    cases = load_model_tests(kind="node")

    def result(case):
        try:
            outputs = refnx.backend.prepare(case.model).run(data_of(case)[0])
        except refnx.RefnxError:
            return None
        return [array.tobytes() for array in tensors(x for x in outputs if x is not None)]

    return lambda: {case.name: result(case) for case in cases}


@pytest.mark.parametrize(
    "arguments",
    [
        ["goldens_and_subnormals", FLUSH, DOWN, UP, TOWARD_ZERO],
        pytest.param(["every_operator", FLUSH_AND_DOWN, UP], marks=pytest.mark.slow),
    ],
    ids=lambda arguments: arguments[0],
)
def test_results_stay_and_the_modes_are_restored(arguments, tmp_path):
    library = tmp_path / "meddler.so"
    command = ["gcc", "-shared", "-fPIC", "-fopenmp", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=MEDDLER, text=True, check=True)
    subprocess.run([sys.executable, "-c", SCRIPT, library, *arguments], cwd=ROOT, check=True)
