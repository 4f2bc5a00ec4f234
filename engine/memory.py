"""A ceiling on this process's memory, which holds whichever library allocates. Linux only.

The kernel refuses any allocation that would go well past the ceiling. A run that creeps up to it
is stopped a margin earlier, because native libraries abort if a small allocation fails.
"""

import math
import mmap
import sys
from pathlib import Path

from . import cgroups

_MARGIN_BYTES = 256 << 20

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


def available_bytes(cgroup: Path = cgroups.ROOT) -> int:
    """The memory of the machine, or of the process's cgroups if that is less."""
    installed = int(Path("/proc/meminfo").read_text().split()[1]) << 10
    return min(installed, cgroups.memory_limit(cgroup) or installed)
