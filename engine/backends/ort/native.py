"""The few functions of ONNX Runtime's C API that the backend calls.

The `onnxruntime` wheel ships this library beside its Python binding. The binding cannot share
packed weights between sessions, holds the GIL while it builds one, and has a global thread pool
that, once on, breaks every other user of it in the process. The library has none of these limits.
"""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

_API_VERSION = 23  # the table only grows, so an older version will do
_P, _TEXT, _INT, _SIZE = c_void_p, c_char_p, c_int, c_size_t

# Each function's place in the `OrtApi` table, and its parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "GetErrorMessage": (2, _P),
    "DisableTelemetryEvents": (6, _P),
    "Run": (9, _P, _P, _P, _P, _SIZE, _P, _SIZE, _P),
    "CreateSessionOptions": (10, _P),
    "DisableMemPattern": (17, _P),
    "SetSessionLogSeverityLevel": (22, _P, _INT),
    "SetSessionGraphOptimizationLevel": (23, _P, _INT),
    "SetIntraOpNumThreads": (24, _P, _INT),
    "CreateTensorWithDataAsOrtValue": (49, _P, _P, _SIZE, _P, _SIZE, _INT, _P),
    "CreateCpuMemoryInfo": (69, _INT, _INT, _P),
    "ReleaseStatus": (93, _P),
    "ReleaseSession": (95, _P),
    "ReleaseValue": (96, _P),
    "ReleaseSessionOptions": (100, _P),
    "CreateEnvWithGlobalThreadPools": (119, _INT, _TEXT, _P, _P),
    "DisablePerSessionThreads": (120, _P),
    "CreateThreadingOptions": (121, _P),
    "ReleaseThreadingOptions": (122, _P),
    "AddSessionConfigEntry": (130, _P, _TEXT, _TEXT),
    "SetGlobalIntraOpNumThreads": (147, _P, _INT),
    "SetGlobalInterOpNumThreads": (148, _P, _INT),
    "AddInitializer": (150, _P, _TEXT, _P),
    "CreatePrepackedWeightsContainer": (166, _P),
    "ReleasePrepackedWeightsContainer": (167, _P),
    "CreateSessionFromArrayWithPrepackedWeightsContainer": (169, _P, _TEXT, _SIZE, _P, _P, _P),
    "AddExternalInitializersFromFilesInMemory": (279, _P, _P, _P, _P, _SIZE),
}
# Only these let go of the GIL. Taking it back can cost milliseconds on a busy server.
_SLOW = {"Run", "CreateSessionFromArrayWithPrepackedWeightsContainer", "ReleaseSession"}


class NativeError(Exception):
    """ONNX Runtime turned down a model, or the inputs of a run."""


class Api:
    """The functions as attributes. Most return a status, which is None or goes to `check`."""

    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        library.OrtGetApiBase.restype = ctypes.POINTER(c_void_p)
        get_api = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_int)(library.OrtGetApiBase()[0])
        table = get_api(_API_VERSION)
        for name, (place, *parameters) in _FUNCTIONS.items():
            prototype = ctypes.CFUNCTYPE if name in _SLOW else ctypes.PYFUNCTYPE
            result = None if name.startswith("Release") else c_void_p
            setattr(self, name, prototype(result, *parameters)(table[place]))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def check(self, status: int | None) -> None:
        if status is not None:
            message = ctypes.string_at(self.GetErrorMessage(status)).decode(errors="replace")
            self.ReleaseStatus(status)
            raise NativeError(message)

    def call(self, name: str, *arguments: Any) -> None:
        self.check(getattr(self, name)(*arguments))

    def create(self, name: str, *arguments: Any) -> int | None:
        """Call a function whose last parameter receives a new object."""
        created = c_void_p()
        self.call(name, *arguments, ctypes.byref(created))
        return created.value


@cache
def load_api() -> Api:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and read as the library loads
    package = importlib.util.find_spec("onnxruntime")
    folder = Path(package.origin).with_name("capi") if package and package.origin else None
    for pattern in ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll"):
        for path in folder.glob(pattern) if folder else ():
            return Api(path)
    raise NativeError("the onnxruntime package is not installed, or holds no library")


def c_array(element: Any, items: list[Any]) -> Any:
    return (element * len(items))(*items)
