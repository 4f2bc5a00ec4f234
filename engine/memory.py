"""A ceiling on this process's memory, which holds whichever library allocates. Linux only.

The kernel refuses any allocation that would go well past the ceiling. A run that creeps up to it
is stopped a margin earlier, because native libraries abort if a small allocation fails.
"""

import math
import mmap
import sys
from contextlib import suppress
from pathlib import Path

_MARGIN_BYTES = 256 << 20
_CGROUP_FILES = ("memory.max", "memory/memory.limit_in_bytes")  # versions 2 and 1

ceiling = math.inf


def bytes_in_use() -> int:
    """Private, writable memory, touched or not: what RLIMIT_DATA counts."""
    with open("/proc/self/statm", "rb", buffering=0) as statistics:
        return int(statistics.read(256).split()[5]) * mmap.PAGESIZE


def allow_growth(byte_count: int | None) -> None:
    """Put the ceiling that far above what is in use now, or remove it."""
    global ceiling
    if sys.platform != "linux":
        return
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if byte_count is None:
        ceiling, soft = math.inf, hard
    else:
        ceiling = bytes_in_use() + byte_count
        soft = min(ceiling + _MARGIN_BYTES, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def available_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The memory of the machine, or of the container if that is less."""
    sizes = [int(Path("/proc/meminfo").read_text().split()[1]) << 10]
    for name in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            sizes.append(int((cgroup / name).read_text()))
    return min(sizes)
