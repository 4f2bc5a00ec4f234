"""Keeps glibc from holding on to freed memory. With any other C library, this does nothing."""

import ctypes
import sys

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def share_between_threads() -> None:
    """For a process that is ours, before it starts its threads.

    By default each thread has an arena, which keeps twice its largest tensor even when trimmed. So
    memory creeps up until every thread has met a large call.
    """
    _call("mallopt", _M_ARENA_MAX, 1)


def return_freed_pages() -> None:
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    if function := getattr(_LIBC, name, None):
        function(*arguments)
