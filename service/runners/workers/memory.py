"""The cap on a worker's memory.

It is watched, because a limit on address space would also count thread stacks, mapped archives
and a GPU driver's reservations.
"""

import asyncio
import mmap
from pathlib import Path

_POLL_SECONDS = 0.05


async def until_over_limit(pid: int, limit: int) -> str:
    """Return once a process holds more than `limit` bytes of its own, and say so."""
    while _private_bytes(pid) <= limit:
        await asyncio.sleep(_POLL_SECONDS)
    return f"exceeded the limit max_worker_bytes={limit}"


def _private_bytes(pid: int) -> int:
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except OSError:  # It has just exited.
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE
