"""Frees an unloaded module at once, without a pause that grows with the other modules.

Graphs are cyclic, so only the garbage collector frees them, and it stops every thread while it
visits all that it tracks. So the modules that stay are first taken out of its sight, which can be
done a little at a time.
"""

import ctypes
import gc
import sys
import threading
from collections import deque
from collections.abc import Iterator
from itertools import filterfalse
from types import FrameType, ModuleType

from ...engine import allocator
from ...engine.runtime.launchers import Launcher, Task

_STEP = 2000  # objects handled without letting go of the GIL
_CONTAINERS = (list, tuple, dict, set)

_api_function = ctypes.PYFUNCTYPE(None, ctypes.py_object)
_track = _api_function(("PyObject_GC_Track", ctypes.pythonapi))
_untrack = _api_function(("PyObject_GC_UnTrack", ctypes.pythonapi))
_lock = threading.Lock()


class ModuleHeap:
    """The objects that one module is made of."""

    def __init__(self, root: object) -> None:
        self._root = root
        self._hidden: list[object] = []
        self._has_changed = True

    def watching(self, compiler: Launcher) -> Launcher:
        def build(task: Task) -> None:
            try:
                task()
            finally:
                self._has_changed = True

        return lambda task: compiler(lambda: build(task))

    def hide(self) -> None:
        if self._has_changed:
            self._has_changed = False
            self._show()
            for each in _reachable_from(self._root):
                if gc.is_tracked(each) and _may_be_untracked(type(each)):
                    _untrack(each)
                    self._hidden.append(each)

    def let_go(self) -> None:
        self._root = None
        self._show()

    def _show(self) -> None:
        while self._hidden:
            # In one step of C, since tracking twice is fatal, and a dict may track itself again.
            deque(map(_track, filterfalse(gc.is_tracked, self._hidden[-_STEP:])), maxlen=0)
            del self._hidden[-_STEP:]


def return_memory(gone: list[ModuleHeap], staying: list[ModuleHeap]) -> None:
    with _lock:
        for heap in staying:
            heap.hide()
        for heap in gone:
            heap.let_go()
        gc.collect()
    allocator.return_freed_pages()


def _may_be_untracked(kind: type) -> bool:
    """CPython frees these properly whether they are tracked or not, unlike functions."""
    return kind in _CONTAINERS or str(kind.__module__).startswith("jitserve.engine")


def _reachable_from(root: object) -> Iterator[object]:
    """Short of classes, Python modules and their globals, which lead to everything."""
    seen = {id(getattr(module, "__dict__", None)) for module in list(sys.modules.values())}
    pending = [root]
    while pending:
        batch = pending[-_STEP:]
        del pending[-_STEP:]
        for each in gc.get_referents(*batch):
            if id(each) not in seen and not issubclass(type(each), type | ModuleType | FrameType):
                seen.add(id(each))
                pending.append(each)
                yield each
