"""The native engine reuses the memory of results, but never while anything refers to it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from refnx.engines import buffers
from refnx.engines.native import NativeEngine
from softfloat import F32

BYTE, SIZE = np.dtype(np.uint8), 1 << 18


@pytest.fixture(autouse=True)
def no_idle_buffers():
    buffers._idle.clear()


def address(array):
    return array.__array_interface__["data"][0]


def test_the_engine_reuses_a_dropped_result():
    x = NativeEngine().from_bits(np.full(SIZE, F32.one, np.uint32), F32)
    first = address((x + x).data)
    assert [address(buffer) for buffer in buffers._idle.values()] == [first]
    kept = x * 3
    assert address(kept.data) == first
    assert address((x + x).data) != first
    assert (kept.data.view(np.float32) == 3).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array[5:].view(np.int8)[::2],
        lambda array: np.broadcast_to(array, (2, SIZE)),
        lambda array: np.ndarray((9,), np.uint8, array),
        lambda array: np.ndarray((9,), np.uint8, array.data),
        lambda array: np.lib.stride_tricks.as_strided(array, (9,), (2,)),
        memoryview,
        np.from_dlpack,
    ],
)
def test_any_view_keeps_its_memory(view):
    kept = view(buffers.empty((SIZE,), BYTE))
    assert not buffers._idle
    del kept
    assert len(buffers._idle) == 1


def test_idle_memory_is_bounded():
    arrays = [buffers.empty((size << 20,), BYTE) for size in (3, 30, 40, 9, 31, 20, 100, 1)]
    del arrays
    assert 0 < sum(map(len, buffers._idle.values())) <= 64 << 20


def test_a_small_result_does_not_hold_a_large_buffer():
    large = address(buffers.empty((16 * SIZE,), BYTE))
    assert address(buffers.empty((SIZE,), BYTE)) != large


def test_threads_never_share_a_buffer():
    def work(mark):
        for _ in range(300):
            array = buffers.empty((SIZE,), BYTE)
            array.fill(mark)
            assert array.min() == array.max() == mark

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_kept_result_outlives_a_fork_and_exit_handlers():
    program = """
import atexit, os, numpy as np
def overwrite():
    empty((1 << 18,), np.dtype("u1")).fill(0)
    print(kept.min(), flush=True)
atexit.register(overwrite)
from refnx.engines.buffers import empty
kept = empty((1 << 18,), np.dtype("u1"))
kept.fill(7)
if os.fork():
    os.wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert result.stdout.split() == [b"7", b"7"]
