"""Interleaved timing, and peak memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

Job = Callable[[], object]


def interleaved(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """The median seconds of each job. Taking turns spreads the machine's drift over all of them."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            # The last job's threads spin for a while, and this one's must wake.
            time.sleep(0.06)
            job()
            start = time.perf_counter()
            job()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def run_alone(arguments: Sequence[str]) -> tuple[float, float]:
    """(seconds, peak resident megabytes) of a Python process. POSIX only."""
    # A child inherits its parent's peak, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    peak = int(
        subprocess.check_output([sys.executable, "-c", launcher, *map(os.fspath, arguments)])
    )
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
