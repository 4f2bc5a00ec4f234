"""ONNX Runtime sessions over one shared thread pool and shared weights."""

import os
import threading
import weakref
from collections.abc import Iterable
from ctypes import c_char_p, c_int64, c_size_t, c_void_p, c_wchar_p
from functools import cache
from typing import Any

from ...ir.dtypes import Tensor
from ...threads import get_num_threads
from .builder import ELEMENT_TYPES, Operand
from .native import c_array, load_api
from .weights import Weight

_FATAL_ONLY = 4  # a failed run is an ordinary way to decline, and must print nothing
_NO_REWRITES = 0  # ONNX Runtime's own do not all preserve values; `rewrites` has ours


class _Environment:
    """What sessions share. ONNX Runtime allows one, so its pool cannot be resized.

    Its threads spin briefly before they sleep: waking them for each operator is much slower.
    """

    def __init__(self) -> None:
        api = self.api = load_api()
        self.threads, self.process = get_num_threads(), os.getpid()
        options = api.create("CreateThreadingOptions")
        api.call("SetGlobalIntraOpNumThreads", options, self.threads)
        api.call("SetGlobalInterOpNumThreads", options, 1)
        self.handle = api.create(
            "CreateEnvWithGlobalThreadPools", _FATAL_ONLY, b"jitserve", options
        )
        api.ReleaseThreadingOptions(options)
        api.call("DisableTelemetryEvents", self.handle)
        self.memory = api.create("CreateCpuMemoryInfo", 0, 0)  # plain memory, not an arena's


_create_environment = cache(_Environment)
_lock = threading.Lock()


def _environment() -> _Environment:
    with _lock:
        return _create_environment()


class _Owned:
    """A native object that is released along with this one."""

    def __init__(self, kind: str, handle: int | None, *needs: Any) -> None:
        self.handle = handle
        release = getattr(load_api(), f"Release{kind}")
        # At exit another thread may still be running it. `needs` must outlive it.
        weakref.finalize(self, lambda _: release(handle), needs).atexit = False


class Borrowed(_Owned):
    """An ONNX Runtime value over the memory of a contiguous array."""

    def __init__(self, array: Tensor) -> None:
        api, memory = load_api(), _environment().memory
        shape = c_array(c_int64, list(array.shape))
        layout = array.ctypes.data, array.nbytes, shape, array.ndim, ELEMENT_TYPES[array.dtype]
        super().__init__("Value", api.create("CreateTensorWithDataAsOrtValue", memory, *layout))
        self.array = array


class Session:
    """A compiled model, with its external initializers, inputs and outputs by name."""

    def __init__(
        self,
        model: bytes,
        weights: dict[str, Weight],
        feeds: dict[str, Operand],
        results: dict[str, Operand],
    ) -> None:
        self.feeds, self.results = list(feeds.values()), list(results.values())
        environment = _environment()
        api = self._api = environment.api
        options = _options(environment)
        values = _add_weights(options, weights)
        packed = _packed_store(list(weights.values()))
        arguments = environment.handle, model, len(model), options.handle, packed.handle
        handle = api.create("CreateSessionFromArrayWithPrepackedWeightsContainer", *arguments)
        self._owned = _Owned("Session", handle, weights, values, packed)
        self._feed_names = _c_names(feeds)
        self._result_names = _c_names(results)

    def run(self, inputs: Any, outputs: Any) -> bool:
        """Fill the outputs, and tell whether that worked. Both are C arrays of values."""
        handle, feeds, results = self._owned.handle, self._feed_names, self._result_names
        status = self._api.Run(
            handle, None, feeds, inputs, len(feeds), results, len(results), outputs
        )
        if status is not None:
            self._api.ReleaseStatus(status)
        return status is None


def _c_names(names: Iterable[str]) -> Any:
    return c_array(c_char_p, [name.encode() for name in names])


def _options(environment: _Environment) -> _Owned:
    api = environment.api
    options = _Owned("SessionOptions", api.create("CreateSessionOptions"))
    api.call("SetSessionLogSeverityLevel", options.handle, _FATAL_ONLY)
    api.call("SetSessionGraphOptimizationLevel", options.handle, _NO_REWRITES)
    api.call("DisableMemPattern", options.handle)  # it would keep a plan for every shape seen
    switches = [b"session.use_external_initializer_file_buffers_directly"]
    if (get_num_threads(), os.getpid()) == (environment.threads, environment.process):
        api.call("DisablePerSessionThreads", options.handle)
    else:  # the budget has changed, or a fork has left the pool's threads behind
        api.call("SetIntraOpNumThreads", options.handle, get_num_threads())
        switches.append(b"session.force_spinning_stop")
    for switch in switches:
        api.call("AddSessionConfigEntry", options.handle, switch, b"1")
    return options


def _add_weights(options: _Owned, weights: dict[str, Weight]) -> list[Borrowed]:
    """Offer each weight as a file in memory, which avoids a copy, and as a shared initializer,
    which lets sessions share its packed form."""
    api = load_api()
    arrays = [weight.array for weight in weights.values()]
    api.call(
        "AddExternalInitializersFromFilesInMemory",
        options.handle,
        c_array(c_wchar_p, list(weights)) if os.name == "nt" else _c_names(weights),
        c_array(c_void_p, [array.ctypes.data for array in arrays]),
        c_array(c_size_t, [array.nbytes for array in arrays]),
        len(arrays),
    )
    values = [Borrowed(array) for array in arrays]
    for name, value in zip(weights, values, strict=True):
        api.call("AddInitializer", options.handle, name.encode(), value.handle)
    return values


def _packed_store(weights: list[Weight]) -> _Owned:
    """The store of a live session with some of the same weights, or a new one."""
    by_size = sorted(weights, key=lambda weight: -weight.array.nbytes)
    store = next((weight.packed for weight in by_size if weight.packed), None)
    if store is None:
        kind = "PrepackedWeightsContainer"
        store = _Owned(kind, load_api().create(f"Create{kind}"))
    for weight in weights:
        weight.packed = weight.packed or store
    return store
