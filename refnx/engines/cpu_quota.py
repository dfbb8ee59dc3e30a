"""How many cores' worth of time a container may use. Thread pools see only the host's cores."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cpu_quota() -> int | None:
    """Rounded up. None unless it is less than the cores that this process may run on."""
    if quotas := list(_quotas()):
        return min(quotas) if min(quotas) < len(os.sched_getaffinity(0)) else None
    return None


def _quotas() -> Iterator[int]:
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in memberships:
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            home, files = _MOUNT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            home, files = _MOUNT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # Any group above ours may set one, and a container may see its own group as the root.
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            # No quota is written "max" in version 2, and -1 in version 1.
            with suppress(OSError, ValueError):
                text = " ".join((home / level / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield -(-quota // period)
