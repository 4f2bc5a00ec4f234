"""Checks of values that stay on the device.

A kernel that meets a bad index asserts, which ruins the CUDA context for the whole process, and
reading the index back first would break a capture. So indexes are clamped, and a flag that comes
back with the results says whether any had to be.
"""

from collections.abc import Mapping

import torch


class Checks:
    """Of one run. `extremes` has the lowest and highest item of constant indexes, by their id."""

    def __init__(self, extremes: Mapping[int, tuple[int, int]]) -> None:
        self.failed: torch.Tensor | None = None
        self._extremes = extremes

    def fail_if(self, flag: torch.Tensor) -> None:
        self.failed = flag if self.failed is None else self.failed | flag

    def bounded(self, index: torch.Tensor, size: int, wraps: bool = False) -> torch.Tensor:
        """An index that is safe for an axis of `size`. If it `wraps`, it may be negative."""
        lowest, highest = -size if wraps else 0, size - 1
        if size == 0:
            raise IndexError("an empty axis has no valid index")
        known = self._extremes.get(id(index))
        if known is not None and lowest <= known[0] and known[1] <= highest:
            return index
        clamped = index.clamp(lowest, highest)
        self.fail_if((clamped != index).any())
        return clamped
