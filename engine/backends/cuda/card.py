"""An NVIDIA GPU: streams, pinned memory and CUDA graphs."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ...errors import DeviceError
from .accelerator import Accelerator, Recording
from .formulas import Recipe

# By compute capability. The others multiply bfloat16 at most four times as fast as float32.
_DATA_CENTRE_CARDS = {(8, 0), (9, 0), (10, 0), (10, 3)}

_cards: dict[int, "Card"] = {}
_opening = threading.Lock()
_capturing = threading.Lock()  # torch allows one capture at a time in a process


def open_card(index: int) -> "Card":
    """All the modules on one GPU share its queue."""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise DeviceError(f"no GPU can be used: torch {torch.__version__} was built without CUDA")
    if not torch.cuda.is_available():
        raise DeviceError("no GPU was found; check the NVIDIA driver and CUDA_VISIBLE_DEVICES")
    if index >= (count := torch.cuda.device_count()):
        raise DeviceError(f"there is no cuda:{index}; the last GPU is cuda:{count - 1}")
    with _opening:
        if index not in _cards:
            try:
                _cards[index] = Card(torch.device("cuda", index))
            except (ImportError, RuntimeError) as error:
                raise DeviceError(f"cannot open cuda:{index}: {error}") from error
        return _cards[index]


class Card(Accelerator):
    def __init__(self, device: torch.device) -> None:
        from .launching import Launcher  # NVIDIA's bindings come only with a torch built for CUDA

        super().__init__(device, torch.cuda.get_device_capability(device) in _DATA_CENTRE_CARDS)
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        # Other threads wait on the queue during a capture, so the queue is never what is captured.
        self._capture_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._launcher = Launcher(device)
        self._retired: list[torch.cuda.CUDAGraph] = []

    @contextmanager
    def selected(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            self._retired.clear()
            yield

    def host_buffer(self, like: torch.Tensor) -> torch.Tensor:
        """torch pools pinned memory, and tracks the transfers that use each block."""
        return torch.empty_strided(
            like.shape, like.stride(), dtype=like.dtype, device="cpu", pin_memory=True
        )

    def mark(self) -> Callable[[], None]:
        event: torch.cuda.Event = self._stream.record_event()
        return event.synchronize

    def launch(self, recipe: Recipe, tensors: Sequence[torch.Tensor]) -> None:
        self._launcher.launch(recipe, tensors)

    def capture(self, work: Callable[[], list[Any]]) -> Recording:
        self._warm_up(work)
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets other threads allocate and wait in the meantime.
        recorder = torch.cuda.graph(
            graph, stream=self._capture_stream, capture_error_mode="thread_local"
        )
        # The outer stream context restores the queue even if ending the capture fails.
        with _capturing, torch.cuda.stream(self._capture_stream), _own_workspace(), recorder:
            results = work()

        def replay() -> None:
            graph.replay()

        # The collector may run inside a later capture, where destroying a graph is an error.
        weakref.finalize(replay, self._retired.append, graph)
        return Recording(results, replay)

    def _warm_up(self, work: Callable[[], list[Any]]) -> None:
        """cuBLAS and cuDNN set themselves up for each thread, which a capture cannot record."""
        self._capture_stream.wait_stream(self._stream)
        try:
            with torch.cuda.stream(self._capture_stream):
                work()
        finally:
            self._capture_stream.synchronize()


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Makes cuBLAS take its workspace from the memory of the graph that is being captured.

    Otherwise all graphs of a stream share one, and destroying any of them frees it.
    """
    internals: Any = torch._C
    internals._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        internals._cuda_clearCublasWorkspaces()
