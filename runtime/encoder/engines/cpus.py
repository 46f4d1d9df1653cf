"""How many CPUs this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def allowed_cpus() -> int:
    """onnxruntime counts the machine's cores, which starves a pinned process, or one under a quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, and v1
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no quota
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def _groups() -> Iterator[Path]:
    """Our control group and each one above it: a service, its slice or a pod may set the quota."""
    yield from (_CGROUPS, _CGROUPS / "cpu")
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(name.lstrip("/"))
                mounts = {_CGROUPS / controllers, _CGROUPS / "cpu"} if controllers else {_CGROUPS}
                yield from (mount / group for mount in mounts for group in (own, *own.parents))
