"""Tensors that stay on a device from one group to the next."""

from collections.abc import Callable, Collection
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..ir.dtypes import DType, Tensor
from .protocol import CompiledGroup


class ResidentTensor:
    """It moves to the host at most once. From then on the array is the value, since NumPy may
    write to it. It never leaves the plan that made it, so only one thread has it at a time."""

    __slots__ = ("_download", "dtype", "held", "ndim", "shape")

    def __init__(self, held: Any, dtype: DType | None, download: Callable[[Any], Tensor]) -> None:
        self.held = held  # the backend's own kind of tensor, or the array
        self.dtype, self.shape, self.ndim = dtype, tuple(held.shape), held.ndim
        self._download = download

    def array(self) -> Tensor:
        if not isinstance(self.held, np.ndarray):
            self.held = self._download(self.held)
        return self.held


def to_host(value: Any) -> Any:
    return value.array() if isinstance(value, ResidentTensor) else value


@runtime_checkable
class DeviceGroup(Protocol):
    """A compiled group that also takes resident tensors, and can give them."""

    def keeping(self, outputs: Collection[int]) -> CompiledGroup:
        """The same group, but its outputs at these positions are resident."""
