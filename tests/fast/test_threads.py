"""The default number of threads keeps to a container's quota."""

import os

import pytest

from refnx.engines import cpu_quota
from refnx.engines.library import library

V1 = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n"
PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host of 64 cores."""

    def enter(memberships, files):
        for name, text in {"self": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cpu_quota, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(cpu_quota, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu_quota.cpu_quota.cache_clear()
    yield enter
    cpu_quota.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, None),
        ("0::/pod/app\n", {"pod/cpu.max": "400 100\n", "pod/app/cpu.max": "800 100\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "50000\n", **PERIOD}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", **PERIOD}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_the_least_above_the_process(container, memberships, files, cores):
    container(memberships, files)
    assert cpu_quota.cpu_quota() == cores


def test_only_the_default_keeps_to_it(container, monkeypatch):
    if (cores := library().c.refnx_default_threads()) < 2:
        pytest.skip("there is only one thread")
    container("0::/\n", {"cpu.max": "100000 100000\n"})
    assert (library().threads(None), library().threads(5)) == (1, 5)
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    assert library().threads(None) == cores
