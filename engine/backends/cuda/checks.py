"""Checks of values that stay on the device.

A kernel that meets a bad index asserts, which ruins the CUDA context for the whole process, and
reading the index back first would break a capture. So indexes are clamped, and a flag that comes
back with the results says whether any had to be.
"""

import torch

from ...prims.indexing import OUT_OF_RANGE


class Checks:
    """Of one run on a device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.passed: dict[str, torch.Tensor] = {}  # by the reason to decline

    def require(self, holds: torch.Tensor, reason: str) -> None:
        flag = holds.all() if holds.ndim else holds
        self.passed[reason] = self.passed[reason] & flag if reason in self.passed else flag

    def bounded(self, index: torch.Tensor, size: int) -> torch.Tensor:
        """An index that is safe for an axis of `size`."""
        clamped = index.clamp(0, size - 1)
        self.require(clamped == index, OUT_OF_RANGE)
        return clamped
