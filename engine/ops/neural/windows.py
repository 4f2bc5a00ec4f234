"""The geometry of a window that slides over the last axes, for convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from .arrays import allocate, trailing


def per_axis(name: str, values: Sequence[int], rank: int, minimum: int) -> list[int]:
    """One value for each spatial axis. A lone value stands for all of them."""
    if len(values) not in (1, rank):
        raise ExecutionError(f"{name} must have 1 or {rank} values, but got {list(values)}")
    if min(values) < minimum:
        raise ExecutionError(f"{name} must be at least {minimum}, but got {list(values)}")
    return list(values) * (rank // len(values))


@dataclass(slots=True)
class Slide:
    """How a window moves along one axis."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def extent(self, count: int) -> int:
        """The length that `count` windows cover."""
        return (count - 1) * self.stride + self.span

    def count(self, size: int, ceil_mode: bool = False) -> int:
        """How many windows fit. With `ceil_mode` the last may overhang, if it starts inside."""
        room = size + 2 * self.padding - self.span
        count = (room + (self.stride - 1) * ceil_mode) // self.stride + 1
        if ceil_mode and (count - 1) * self.stride >= size + self.padding:
            count -= 1
        if count < 1:
            raise ExecutionError(
                f"kernel size {self.span} can't be greater than "
                f"the padded input size {size + 2 * self.padding}"
            )
        return count


def slides_of(
    rank: int,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Slide]:
    return list(
        map(
            Slide,
            per_axis("kernel_size", kernel, rank, 1),
            per_axis("stride", stride, rank, 1),
            per_axis("padding", padding, rank, 0),
            per_axis("dilation", dilation, rank, 1),
        )
    )


def window_counts(shape: Sequence[int], slides: list[Slide], ceil_mode: bool = False) -> list[int]:
    sizes = shape[-len(slides) :]
    return [slide.count(size, ceil_mode) for slide, size in zip(slides, sizes, strict=True)]


def padded(x: Tensor, slides: list[Slide], counts: list[int], fill: Any = 0) -> Tensor:
    """`x` with enough of `fill` around it to hold every window."""
    rank = len(slides)
    sizes, interior = [], []
    for slide, count, size in zip(slides, counts, x.shape[-rank:], strict=True):
        sizes.append(max(slide.extent(count), slide.padding + size))
        interior.append(slice(slide.padding, slide.padding + size))
    shape = (*x.shape[:-rank], *sizes)
    if shape == x.shape:
        return x
    result = allocate(shape, x.dtype, fill)
    trailing(result, *interior)[...] = x
    return result


def windows(x: Tensor, slides: list[Slide], counts: list[int]) -> Tensor:
    """A view of an already padded `x`, with the axes (*leading, *kernel, *positions)."""
    rank = len(slides)
    steps = list(zip(slides, x.strides[-rank:], strict=True))
    within = [slide.dilation * step for slide, step in steps]
    between = [slide.stride * step for slide, step in steps]
    shape = (*x.shape[:-rank], *(slide.kernel for slide in slides), *counts)
    return as_strided(x, shape, (*x.strides[:-rank], *within, *between))


def overlap_add(patches: Tensor, slides: list[Slide], sizes: list[int]) -> Tensor:
    """The transpose of `windows`: sum (N, C, *kernel, *positions) into (N, C, *sizes)."""
    rank = len(slides)
    kernel, counts = patches.shape[2:-rank], list(patches.shape[-rank:])
    total = padded(allocate((*patches.shape[:2], *sizes), patches.dtype), slides, counts)
    targets = windows(total, slides, counts)
    # Targets overlap, but not those of one kernel offset, nor those of one position.
    if math.prod(kernel) <= math.prod(counts):
        for offset in np.ndindex(*kernel):
            targets[:, :, *offset] += patches[:, :, *offset]
    else:
        for position in np.ndindex(*counts):
            targets[..., *position] += patches[..., *position]
    interior = [slice(s.padding, s.padding + size) for s, size in zip(slides, sizes, strict=True)]
    return trailing(total, *interior)
