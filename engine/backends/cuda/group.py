"""One call of a group: its inputs go up, its kernels are replayed or launched, results return."""

import time
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import DeviceError
from ..resident import ResidentTensor
from .accelerator import Accelerator, Recording, precision_settings
from .arrays import array_of
from .captures import CaptureCache
from .operators import dtype_of
from .program import Program, Steps, run_to_end

MAX_CAPTURED_ITERATIONS = 1024  # a capture unrolls loops, and a replay cannot be cancelled
_SLICE_SECONDS = 1e-3


class _Capture(NamedTuple):
    inputs: list[Any]  # the buffers that a replay reads
    recording: Recording


class _Delivery(NamedTuple):
    results: list[Any]  # as `Program.run` gives them, but its tensors are host buffers
    mark: Callable[[], None] | None  # when those are filled


class Runner:
    def __init__(self, program: Program, accelerator: Accelerator) -> None:
        self.has_loop = bool(program.graph.find_all("prim::Loop"))
        self._program, self._accelerator = program, accelerator
        self._dtypes = [dtype_of(value) for value in program.graph.outputs]
        self._captures: CaptureCache[_Capture] = CaptureCache()

    def run(self, arguments: Sequence[Any], kept: Collection[int]) -> Steps[list[Any] | None]:
        """The outputs at the positions in `kept` stay on the device."""
        arguments = [x.held if isinstance(x, ResidentTensor) else x for x in arguments]
        if any(0 in getattr(x, "shape", ()) for x in arguments):
            return None
        try:
            delivery = yield from self._queue(arguments, kept)
            return self._receive(delivery)
        except DeviceError:
            with self._accelerator.queueing():
                self._captures.clear()  # leaves their memory to the next request
            raise
        except Exception:  # NumPy will meet the same fault, if it is one, and report it in full
            return None

    def _queue(self, arguments: Sequence[Any], kept: Collection[int]) -> Steps[_Delivery]:
        signature = precision_settings(), *map(_signature, arguments)
        with self._accelerator.queueing():
            sources = [self._staged(argument) for argument in arguments]
            if (capture := self._captures.find(signature)) is not None:
                return self._send(_replay(capture, sources), kept)
            inputs = [self._uploaded(source) for source in sources]
        results, iterations = yield from self._launch(inputs)
        with self._accelerator.queueing():
            delivery = self._send(results, kept)
            if iterations <= MAX_CAPTURED_ITERATIONS and self._captures.wants(signature):
                self._captures.add(signature, self._capture(inputs))
        return delivery

    def _staged(self, argument: Any) -> Any:
        return self._accelerator.stage(argument) if isinstance(argument, np.ndarray) else argument

    def _uploaded(self, source: Any) -> Any:
        is_tensor = isinstance(source, torch.Tensor)
        return source.to(self._accelerator.device, non_blocking=True) if is_tensor else source

    def _launch(self, inputs: Sequence[Any]) -> Steps[tuple[list[Any], int]]:
        """Runs uncaptured. A long loop pauses, to be cancelled or to let other runs queue."""
        steps, iterations = self._program.run(inputs), 0
        while True:
            with self._accelerator.queueing():
                deadline = time.monotonic() + _SLICE_SECONDS
                try:
                    while time.monotonic() < deadline:
                        next(steps)
                        iterations += 1
                except StopIteration as stop:
                    return stop.value, iterations
            yield

    def _capture(self, inputs: Sequence[Any]) -> _Capture | None:
        try:
            buffers = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
            recording = self._accelerator.capture(lambda: run_to_end(self._program.run(buffers)))
        except RuntimeError as error:  # out of memory too: this call has its answer already
            warnings.warn(f"a GPU group runs uncaptured: {error}", RuntimeWarning, stacklevel=1)
            return None
        return _Capture(buffers, recording)

    def _send(self, results: Sequence[Any], kept: Collection[int]) -> _Delivery:
        """Copies every tensor, since the next replay overwrites it."""
        accelerator, sent = self._accelerator, list(results)
        for position, result in enumerate(results):
            if position in kept:
                copy = result.clone(memory_format=torch.contiguous_format)
                sent[position] = ResidentTensor(copy, self._dtypes[position], accelerator.download)
            elif isinstance(result, torch.Tensor):
                sent[position] = accelerator.start_download(result)
        has_downloads = any(isinstance(result, torch.Tensor) for result in sent)
        return _Delivery(sent, accelerator.mark() if has_downloads else None)

    def _receive(self, delivery: _Delivery) -> list[Any] | None:
        if delivery.mark is not None:
            self._accelerator.wait(delivery.mark)
        *outputs, has_failed = delivery.results
        if has_failed:
            return None
        return [array_of(x) if isinstance(x, torch.Tensor) else x for x in outputs]


@dataclass(frozen=True)
class CudaGroup:
    """The callable that the runtime gets. It is a `DeviceGroup`."""

    runner: Runner
    kept: Collection[int] = ()

    def __call__(self, *arguments: Any) -> Any:
        steps = self.runner.run(arguments, self.kept)
        return steps if self.runner.has_loop else run_to_end(steps)

    def keeping(self, outputs: Collection[int]) -> "CudaGroup":
        return replace(self, kept=outputs)


def _signature(argument: Any) -> Hashable:
    """A capture fixes sizes and numbers. The guard has fixed the dtypes."""
    if isinstance(argument, np.ndarray | torch.Tensor):
        return tuple(argument.shape)
    return repr(argument)  # which tells 0.0 from -0.0


def _replay(capture: _Capture, sources: Sequence[Any]) -> list[Any]:
    for buffer, source in zip(capture.inputs, sources, strict=True):
        if isinstance(buffer, torch.Tensor):
            buffer.copy_(source, non_blocking=True)
    capture.recording.replay()
    return capture.recording.results
