"""What the backend needs of a device: one queue of work, transfers, and captures."""

import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import DeviceError
from ...ir.dtypes import Tensor
from ...limits import check_limit
from .arrays import array_of, tensor_of, torch_dtype
from .formulas import Formula, Recipe
from .sweeps import room_for


class Recording(NamedTuple):
    results: list[Any]  # each replay writes the tensors among them anew
    replay: Callable[[], None]


class Accelerator(ABC):
    """Work runs in the order in which it was queued, and one thread queues at a time.

    So a run that fills a capture's inputs, replays it and copies its results in one `queueing`
    block has those buffers to itself. Runs wait outside the block, while others queue.
    """

    def __init__(self, device: torch.device, has_fast_bfloat16: bool) -> None:
        self.device = device
        self.has_fast_bfloat16 = has_fast_bfloat16  # six such products beat one of float32
        self._lock = threading.Lock()

    @abstractmethod
    def selected(self) -> AbstractContextManager[object]:
        """Sends this thread's kernels to the queue."""

    @abstractmethod
    def host_buffer(self, like: torch.Tensor) -> torch.Tensor:
        """Memory with the same strides, for one transfer. It is not reused before that is over."""

    @abstractmethod
    def mark(self) -> Callable[[], None]:
        """A function that waits for all that has been queued by now."""

    @abstractmethod
    def capture(self, work: Callable[[], list[Any]]) -> Recording:
        """Record the kernels of `work`, which must not read device memory from the host."""

    @abstractmethod
    def launch(self, recipe: Recipe, tensors: Sequence[torch.Tensor]) -> None:
        """Queues one kernel. The tensors are its operands, and then room for each result."""

    def compute(self, formula: Formula, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        recipe, parts = formula.recipe, len(formula.recipe.results)
        room = room_for(operands, formula.shape, formula.axis, parts, torch_dtype(recipe.dtype))
        results = room.chunk(parts, formula.axis) if parts > 1 else (room,)
        self.launch(recipe, [*operands, *results])
        return room

    @contextmanager
    def queueing(self) -> Iterator[None]:
        with self._lock, self._reporting_failures(), self.selected():
            yield

    def wait(self, mark: Callable[[], None]) -> None:
        with self._reporting_failures():
            mark()

    def stage(self, array: Tensor) -> torch.Tensor:
        """A copy that the device can read while the caller changes the array."""
        tensor = tensor_of(array)
        return self.host_buffer(tensor).copy_(tensor)

    def place(self, weight: Tensor) -> torch.Tensor:
        return tensor_of(weight).to(self.device, copy=True)

    def place_filters(self, filters: Tensor) -> torch.Tensor:
        """Channels-last, as tensor cores want them. Activations then follow."""
        return self.place(np.moveaxis(filters, 1, -1)).movedim(-1, 1)

    def start_download(self, tensor: torch.Tensor) -> torch.Tensor:
        """The buffer that will hold a dense tensor once a later mark is reached."""
        check_limit("allocation_bytes", tensor.nbytes)
        return self.host_buffer(tensor).copy_(tensor, non_blocking=True)

    def download(self, tensor: torch.Tensor) -> Tensor:
        with self.queueing():
            buffer, mark = self.start_download(tensor), self.mark()
        self.wait(mark)
        return array_of(buffer)

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            traceback.clear_frames(error.__traceback__)  # or a stored error would hold tensors
            problem = "is out of memory" if isinstance(error, torch.OutOfMemoryError) else "failed"
            raise DeviceError(f"{self.device} {problem}: {error}") from error


class PrecisionSettings(NamedTuple):
    products: str
    convolutions: str


def precision_settings() -> PrecisionSettings:
    """torch's TF32 switches. A capture keeps the kernels that they chose when it was made."""
    backends: Any = torch.backends
    return PrecisionSettings(
        backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision
    )
