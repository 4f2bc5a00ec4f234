"""One call of a group: its inputs go up, its kernels are replayed or launched, results return."""

import time
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import DeviceError
from ...ir.refusal import Refusal
from ...prims.computation import FloatPort, Input, TensorPort
from ..protocol import MISFIT, Declined
from ..resident import ResidentTensor
from .accelerator import Accelerator, Recording, precision_settings
from .arrays import array_of
from .captures import CaptureCache
from .program import Program, Sizes, Steps, run_to_end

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
        self.computation = program.computation
        self._program, self._accelerator = program, accelerator
        self._captures: CaptureCache[_Capture] = CaptureCache()

    def run(self, arguments: Sequence[Any], kept: Collection[int]) -> Steps[Any]:
        """The results at the positions in `kept` stay on the device."""
        try:
            delivery = yield from self._queue(self._as_tensors(arguments), kept)
            return MISFIT if delivery is None else self._receive(delivery)
        except DeviceError:
            with self._accelerator.queueing():
                self._captures.clear()  # leaves their memory to the next request
            raise
        except Exception as error:  # NumPy will meet the same fault, if it is one, and report it
            return Declined(str(error) if isinstance(error, Refusal) else f"it failed: {error!r}")

    def _as_tensors(self, arguments: Sequence[Any]) -> list[Any]:
        """A float is data too, so one capture serves all its values."""
        held = (x.held if isinstance(x, ResidentTensor) else x for x in arguments)
        pairs = zip(self.computation.inputs, held, strict=True)
        return [np.array(x, float) if isinstance(port, FloatPort) else x for port, x in pairs]

    def _queue(self, arguments: Sequence[Any], kept: Collection[int]) -> Steps[_Delivery | None]:
        signature = precision_settings(), *map(_signature, arguments)
        with self._accelerator.queueing():
            if (capture := self._captures.find(signature)) is not None:
                return self._send(_replay(capture, list(map(self._staged, arguments))), kept)
            sizes = self.computation.bind(arguments)
            if sizes is None or not all(map(_has_layout, arguments, self.computation.inputs)):
                return None
            inputs = [self._uploaded(self._staged(argument)) for argument in arguments]
        results, iterations = yield from self._launch(self._program.run(inputs, sizes))
        with self._accelerator.queueing():
            delivery = self._send(results, kept)
            if iterations <= MAX_CAPTURED_ITERATIONS and self._captures.wants(signature):
                self._captures.add(signature, self._capture(inputs, sizes))
        return delivery

    def _staged(self, argument: Any) -> Any:
        return self._accelerator.stage(argument) if isinstance(argument, np.ndarray) else argument

    def _uploaded(self, source: Any) -> Any:
        is_tensor = isinstance(source, torch.Tensor)
        return source.to(self._accelerator.device, non_blocking=True) if is_tensor else source

    def _launch(self, steps: Steps[list[Any]]) -> Steps[tuple[list[Any], int]]:
        """Runs uncaptured. A long loop pauses, to be cancelled or to let other runs queue."""
        iterations = 0
        while True:
            with self._accelerator.queueing(), self._without_autocast():
                deadline = time.monotonic() + _SLICE_SECONDS
                try:
                    while time.monotonic() < deadline:
                        next(steps)
                        iterations += 1
                except StopIteration as stop:
                    return stop.value, iterations
            yield

    def _capture(self, inputs: Sequence[Any], sizes: Sizes) -> _Capture | None:
        def work() -> list[Any]:
            with self._without_autocast():
                return run_to_end(self._program.run(buffers, sizes))

        try:
            buffers = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
            recording = self._accelerator.capture(work)
        except RuntimeError as error:  # out of memory too: this call has its answer already
            warnings.warn(f"a GPU group runs uncaptured: {error}", RuntimeWarning, stacklevel=1)
            return None
        return _Capture(buffers, recording)

    def _without_autocast(self) -> torch.autocast:
        """The caller's would change the dtypes that formulas were compiled for."""
        return torch.autocast(self._accelerator.device.type, enabled=False)

    def _send(self, results: Sequence[Any], kept: Collection[int]) -> _Delivery:
        """Copies every tensor, since the next replay overwrites it."""
        accelerator, sent = self._accelerator, list(results)
        for position, result in enumerate(results):
            if position in kept:
                port = self.computation.results[position]
                assert isinstance(port, TensorPort)
                sent[position] = ResidentTensor(
                    result.clone(), port.term.dtype, accelerator.download
                )
            elif isinstance(result, torch.Tensor):
                sent[position] = accelerator.start_download(result)
        has_downloads = any(isinstance(result, torch.Tensor) for result in sent)
        return _Delivery(sent, accelerator.mark() if has_downloads else None)

    def _receive(self, delivery: _Delivery) -> tuple[Any, ...] | Declined:
        if delivery.mark is not None:
            self._accelerator.wait(delivery.mark)
        count = len(self.computation.results)
        results, verdicts = delivery.results[:count], delivery.results[count:]
        for reason, has_passed in zip(verdicts[::2], verdicts[1::2], strict=True):
            if not has_passed:
                return Declined(reason)
        return tuple(array_of(x) if isinstance(x, torch.Tensor) else x for x in results)


@dataclass(frozen=True)
class CudaGroup:
    """The callable that the runtime gets. It is a `DeviceGroup`."""

    runner: Runner
    kept: Collection[int] = ()

    def __call__(self, *arguments: Any) -> Any:
        steps = self.runner.run(arguments, self.kept)
        return steps if self.runner.computation.may_pause else run_to_end(steps)

    def keeping(self, outputs: Collection[int]) -> "CudaGroup":
        return replace(self, kept=outputs)


def _signature(argument: Any) -> Hashable:
    """All that the group's conditions can ask about. The guard has fixed the dtypes."""
    if isinstance(argument, np.ndarray):
        return argument.shape, argument.strides
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), "resident"
    return int(argument)


def _has_layout(argument: Any, port: Input) -> bool:
    """For resident tensors, as `Layout.admits` is for arrays."""
    if not (isinstance(argument, torch.Tensor) and isinstance(port, TensorPort)):
        return True
    return not port.layout.is_dense or argument.permute(port.layout.order).is_contiguous()


def _replay(capture: _Capture, sources: Sequence[Any]) -> list[Any]:
    for buffer, source in zip(capture.inputs, sources, strict=True):
        if isinstance(buffer, torch.Tensor):
            buffer.copy_(source, non_blocking=True)
    capture.recording.replay()
    return capture.recording.results
