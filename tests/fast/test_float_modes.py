"""Modes that another library left set, in the caller and in OpenMP's threads, change nothing."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cffi
import numpy as np
import pytest

import refnx
from refnx.engines.library import library
from refnx.frontends import layers

# The compiler of the library under test, so that both use one OpenMP runtime and its threads.
COMPILER = os.environ.get("REFNX_TEST_CC", "gcc")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or platform.machine() not in ("x86_64", "aarch64")
    or not shutil.which(COMPILER),
    reason="sets the modes of x86-64 or aarch64 with a C compiler, on Linux",
)

MEDDLER = """
#ifdef __x86_64__
#include <xmmintrin.h>
static unsigned wanted(int rounding, int flush) { return 0x1F80 | rounding << 13 | flush * 0x8040; }
static unsigned get(void) { return _mm_getcsr() & ~0x3Fu; }
static void set(unsigned modes) { _mm_setcsr(modes); }
#else
static unsigned wanted(int rounding, int flush) {
    return (int[]){0, 2, 1, 3}[rounding] << 22 | flush << 24;
}
static unsigned get(void) {
    unsigned long modes;
    __asm__ volatile("mrs %0, fpcr" : "=r"(modes));
    return modes;
}
static void set(unsigned long modes) { __asm__ volatile("msr fpcr, %0" : : "r"(modes)); }
#endif
void set_modes(int rounding, int flush) {
#pragma omp parallel num_threads(3)
    set(wanted(rounding, flush));
    set(wanted(rounding, flush));
}
int caller_and_threads_with(int rounding, int flush) {
    int count = get() == wanted(rounding, flush);
#pragma omp parallel num_threads(3) reduction(+ : count)
    count += get() == wanted(rounding, flush);
    return count;
}
"""
ROOT = Path(__file__).parents[2]
ROUNDINGS = ("nearest", "down", "up", "toward-zero")


def meddle(path, subject, *modes):
    """Runs in a process of its own. A mode is a rounding, perhaps with "+flush"."""
    ffi = cffi.FFI()
    ffi.cdef("void set_modes(int, int); int caller_and_threads_with(int, int);")
    meddler, results = ffi.dlopen(path), globals()[subject]()
    expected = results()
    runtimes = set(re.findall(r"/lib(g?omp)\b", Path("/proc/self/maps").read_text()))
    assert len(runtimes) == 1, runtimes
    for mode in modes:
        rounding, _, flush = mode.partition("+")
        setting = ROUNDINGS.index(rounding), bool(flush)
        meddler.set_modes(*setting)
        differing = [name for name, result in results().items() if result != expected[name]]
        assert not differing, (mode, differing)
        assert meddler.caller_and_threads_with(*setting) == 4, mode


def goldens_and_subnormals():
    rng = np.random.default_rng(0)
    tiny = rng.integers(0, 1 << 24, (64, 700), np.uint32).view(np.float32)
    weight = rng.standard_normal((32, 1, 3, 3), np.float32)
    problems = {"matmul": layers.matmul(tiny, np.ones((700, 64), "f4")), "silu": layers.silu(tiny)}

    def on(isa):
        os.environ["REFNX_ISA"] = isa
        for path in (ROOT / "goldens").iterdir():
            assert refnx.verify(path, threads=3).problems == [], (isa, path.name)
        for name, problem in problems.items():
            (y,) = refnx.Interpreter(problem.model, threads=3).run(None, problem.feeds)
            yield name, y
        yield "fast", refnx.fast.conv2d(tiny[None, None], weight, threads=3)

    isas = [os.environ["REFNX_ISA"]] if "REFNX_ISA" in os.environ else library().isas
    return lambda: {(isa, name): y.tobytes() for isa in isas for name, y in on(isa)}


def every_operator():
    from onnx.backend.test.loader import load_model_tests

    from tests.refnx.operators.test_node_tests import data_of, tensors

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
        ["goldens_and_subnormals", "nearest+flush", "down", "up", "toward-zero"],
        pytest.param(["every_operator", "down+flush", "up"], marks=pytest.mark.slow),
    ],
    ids=lambda arguments: arguments[0],
)
def test_results_stay_and_the_modes_are_restored(arguments, tmp_path):
    meddler = tmp_path / "meddler.so"
    command = [COMPILER, "-shared", "-fPIC", "-fopenmp", "-x", "c", "-", "-o", meddler]
    subprocess.run(command, input=MEDDLER, text=True, check=True)
    script = f"import sys, {__name__} as this; this.meddle(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, meddler, *arguments], cwd=ROOT, check=True)
