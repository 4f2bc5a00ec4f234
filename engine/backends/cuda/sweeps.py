"""How the threads of a formula's kernel are spread over tensors with any strides."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

_LANES = 4  # elements for a thread, where they are neighbours in every tensor that is not repeated


class Form(NamedTuple):
    """All of a sweep that the kernel's text depends on."""

    rank: int
    widths: tuple[int, ...]  # how many elements a thread moves in each tensor
    is_huge: bool  # its offsets need 64 bits

    @property
    def lanes(self) -> int:
        return self.widths[-1]


class Sweep(NamedTuple):
    form: Form
    threads: int
    geometry: tuple[int, ...]  # the sizes, and then the strides of each tensor


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in each tensor


def room_for(
    operands: Sequence[torch.Tensor],
    shape: Sequence[int],
    axis: int,
    parts: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    """For `parts` results side by side. It lies as the first whole operand does."""
    whole = (x.stride() for x in operands if x.shape == shape and all(x.stride()))
    strides = next(whole, [0] * len(shape))
    order = sorted(range(len(shape)), key=lambda place: -strides[place])
    joined = [size * parts if place == axis else size for place, size in enumerate(shape)]
    return torch.empty_permuted(joined, order, dtype=dtype, device=operands[0].device)


def sweep_of(tensors: Sequence[torch.Tensor]) -> Sweep:
    """The last is a result, to whose shape the others broadcast."""
    shape = tensors[-1].shape
    is_aligned = (x.data_ptr() % (_LANES * x.itemsize) == 0 for x in tensors)
    return _sweep(shape, tuple(x.expand(shape).stride() for x in tensors), tuple(is_aligned))


@lru_cache(maxsize=4096)
def _sweep(
    shape: Sequence[int], strides: tuple[tuple[int, ...], ...], is_aligned: tuple[bool, ...]
) -> Sweep:
    *outer, inner = _joined_axes(shape, strides)
    reach = (sum((a.size - 1) * a.strides[n] for a in (*outer, inner)) for n in range(len(strides)))
    has_lanes = inner.size % _LANES == 0 and all(
        step == 0
        or (step == 1 and is_aligned[n] and all(a.strides[n] % _LANES == 0 for a in outer))
        for n, step in enumerate(inner.strides)
    )
    lanes = _LANES if has_lanes else 1
    widths = tuple(lanes if step else 1 for step in inner.strides)
    form = Form(len(outer) + 1, widths, max(reach) >= 2**31)
    axes = [*outer, _Axis(inner.size // lanes, tuple(step * lanes for step in inner.strides))]
    sizes = [axis.size for axis in axes]
    steps = (axis.strides[n] for n in range(len(strides)) for axis in axes)
    return Sweep(form, math.prod(sizes), (*sizes, *steps))


def _joined_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[_Axis]:
    """In the result's order. Each axis costs a thread a division, so they are as few as can be."""
    long = (
        _Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True) if axis[0] > 1
    )
    axes: list[_Axis] = []
    for axis in sorted(long, key=lambda axis: -axis.strides[-1]):
        if axes and axes[-1].strides == tuple(axis.size * step for step in axis.strides):
            axis = _Axis(axes.pop().size * axis.size, axis.strides)
        axes.append(axis)
    return axes or [_Axis(1, (0,) * len(strides))]
