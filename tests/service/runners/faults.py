"""Operators that misbehave as native code can. `--launcher` is what gets them into a worker."""

import ctypes
import os
import resource
import time
from pathlib import Path

import numpy as np

from jitserve.engine import ThreadPoolLauncher, get_num_threads, register_operator

FLAGS = ["--launcher", f"{__name__}:launcher"]
_IMPORTED_FROM = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(_IMPORTED_FROM)}


def launcher():
    register_operator("faults::pid() -> int", os.getpid)
    register_operator("faults::threads() -> int", get_num_threads)
    register_operator("faults::enter(str folder) -> int", enter)
    register_operator("faults::hold(str folder) -> int", hold)
    register_operator("faults::crash() -> int", crash)
    register_operator("faults::hang() -> int", hang)
    register_operator("faults::hoard(int size) -> int", hoard)
    return ThreadPoolLauncher(16)


def enter(folder):
    """Tell the test which process has the call."""
    Path(folder, f"{os.getpid()}.pid").touch()
    return os.getpid()


def hold(folder):
    while not Path(folder, "open").exists():
        time.sleep(0.02)
    return os.getpid()


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def hang():
    """Keeps the GIL, so that nothing else in the process runs."""
    while True:
        ctypes.PyDLL(None).sleep(3600)


def hoard(size):
    held = np.ones(size, np.uint8)
    time.sleep(3600)
    return held.size


class Gate:
    """The test's side of `enter` and `hold`."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.name = str(folder)

    @property
    def visitors(self):
        return {int(path.stem) for path in self.folder.glob("*.pid")}

    def open(self):
        (self.folder / "open").touch()
