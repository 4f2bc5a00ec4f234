"""Memory for packed weights, on cache lines and, where the system has them, on huge pages.

A matrix on small pages lies scattered over the sets of a cache, so that one which should just fit
does not. NumPy asks for huge pages only for large arrays, so middling weights share one.
"""

import threading
import weakref

import numpy as np

from ...cache import ALIGNMENT, Bytes, aligned_bytes
from ...ir.dtypes import Tensor

_SMALL, _LARGE, _BLOCK, _HUGE_PAGE = 1 << 16, 1 << 22, 1 << 24, 1 << 21  # bytes
_LEAST_SHARED = 1 << 20  # of a table that is read in place; copying it would double its memory


class _Blocks(threading.local):
    """A block is freed with the last weight in it."""

    def __init__(self) -> None:
        self._current: weakref.ref[Bytes] | None = None
        self._used = 0

    def take(self, count: int) -> Bytes:
        block = self._current() if self._current else None
        if block is None or self._used + count > len(block):
            block = np.empty(_BLOCK, np.uint8)
            self._current, self._used = weakref.ref(block), -block.ctypes.data % _HUGE_PAGE
        start, self._used = self._used, self._used + count + -count % ALIGNMENT
        return block[start : start + count]


_blocks = _Blocks()


def aligned(array: Tensor) -> Tensor:
    """A dense copy, unless the array is large and dense already, as an embedding's table is."""
    count = array.nbytes
    if array.flags.c_contiguous and array.flags.aligned and count >= _LEAST_SHARED:
        return array
    memory = _blocks.take(count) if _SMALL <= count < _LARGE else aligned_bytes(count)
    result: Tensor = np.ndarray(array.shape, array.dtype, memory)
    result[...] = array
    return result
