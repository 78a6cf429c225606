"""The limits that a container or a Slurm job puts on this process, through Linux's cgroups."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """In bytes, or infinity."""
    files = (
        group / n for group in _groups("memory") for n in ("memory.max", "memory.limit_in_bytes")
    )
    return min((size for file in files for size in _numbers(file)), default=math.inf)


def core_limit() -> float:
    """The cores' worth of time that the process may take, or infinity."""
    shares = [math.inf]
    for group in _groups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in files for number in _numbers(group / name)]:
            case [quota, period]:
                shares.append(quota / period)
    return min(shares)


def _groups(controller: str) -> Iterator[Path]:
    """This process's groups, in versions 1 and 2, and those above, whose limits hold too."""
    for line in _read(_MEMBERSHIPS).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_MOUNT / controllers / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    return [int(word) for word in _read(file).split() if word.isdecimal()]


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
