"""A ceiling on this process's memory, which holds whichever library allocates. Linux only.

The kernel refuses any allocation that would go well past the ceiling. A run that creeps up to it
is stopped a margin earlier, because native libraries abort if a small allocation fails. For the
same reason a tensor may not take all of that margin, and a compiler may go beyond it.
"""

import ctypes
import math
import mmap
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cgroups

_MARGIN_BYTES = 256 << 20
_EXEMPT_MARGIN_BYTES = 768 << 20
_BLAS_CALLERS = 48  # OpenBLAS warns about more than 50.
_SHARED_PRODUCT_SIDE = 256  # large enough for OpenBLAS to use its threads

ceiling = math.inf
_exemptions = 0
_lock = threading.Lock()


def bytes_in_use() -> int:
    """Private, writable memory, touched or not: what RLIMIT_DATA counts."""
    with open("/proc/self/statm", "rb", buffering=0) as statistics:
        return int(statistics.read(256).split()[5]) * mmap.PAGESIZE


def has_room_for(byte_count: int) -> bool:
    """Whether half the margin would be left to native libraries."""
    return ceiling == math.inf or bytes_in_use() + byte_count <= ceiling + _MARGIN_BYTES // 2


def allow_growth(byte_count: int | None) -> None:
    """Put the ceiling that far above what is in use now, or remove it."""
    global ceiling
    if sys.platform != "linux":
        return
    with _lock:
        _enforce(math.inf)
        if byte_count is not None:
            _reserve_blas_buffers()
        ceiling = math.inf if byte_count is None else bytes_in_use() + byte_count
        _enforce(ceiling)


@contextmanager
def exempt() -> Iterator[None]:
    """Widens the margin meanwhile, for code that would abort if the kernel refused it."""
    _count_exemption(1)
    try:
        yield
    finally:
        _count_exemption(-1)


def _count_exemption(change: int) -> None:
    global _exemptions
    with _lock:
        _exemptions += change
        if ceiling != math.inf:
            _enforce(ceiling)


def _enforce(byte_count: float) -> None:
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    most = sys.maxsize if hard == resource.RLIM_INFINITY else hard
    margin = _EXEMPT_MARGIN_BYTES if _exemptions else _MARGIN_BYTES
    soft = hard if byte_count == math.inf else int(min(byte_count + margin, most))
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _reserve_blas_buffers() -> None:
    """OpenBLAS maps one for each thread on first use, keeps it, and exits if it cannot.

    Until they are used they cost only address space. Newer builds hide their allocator, and then
    a product reserves those of one caller.
    """
    import numpy
    from threadpoolctl import ThreadpoolController

    for found in ThreadpoolController().select(internal_api="openblas").info():
        library = ctypes.CDLL(found["filepath"])
        if hasattr(library, "blas_memory_alloc"):
            library.blas_memory_alloc.restype = ctypes.c_void_p
            buffers = [library.blas_memory_alloc(0) for _ in range(_BLAS_CALLERS)]
            for buffer in buffers:
                library.blas_memory_free(ctypes.c_void_p(buffer))
        else:
            numpy.ones((_SHARED_PRODUCT_SIDE,) * 2) @ numpy.ones((_SHARED_PRODUCT_SIDE,) * 2)


def available_bytes(cgroup: Path = cgroups.ROOT) -> int:
    """The memory of the machine, or of the process's cgroups if that is less."""
    installed = int(Path("/proc/meminfo").read_text().split()[1]) << 10
    return min(installed, cgroups.memory_limit(cgroup) or installed)
