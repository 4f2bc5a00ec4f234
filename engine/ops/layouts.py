"""How torch lays out a fresh result, as pure functions of sizes and strides.

A model can tell: the layout decides whether `view` is refused and whether `reshape` aliases. A rule
takes the result's sizes and the operator's tensor arguments, lists flattened, and gives the order
of the result's axes in memory. Strides may count bytes or elements.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ..ir.operators import Order, Strided

Sizes = Sequence[int]


class Geometry(NamedTuple):
    """Stands in for a tensor that does not exist yet."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


def dense_strides(sizes: Sizes, order: Order) -> tuple[int, ...]:
    """In elements."""
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(sizes[axis], 1)
    return tuple(strides)


@cache
def row_major(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def looks_channels_last(tensor: Strided) -> bool:
    """Torch's guess at a memory format, for which the tensor need not be dense."""
    shape, strides = tensor.shape, tensor.strides
    if len(shape) not in (4, 5) or strides[1] == 0 or 0 in shape:
        return False
    least = 0
    for axis in reversed(channels_last(len(shape))):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def contiguous(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    return row_major(len(sizes))


def elementwise(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """Of two axes, the first operand that is broadcast along neither says which lies inside."""
    rank = len(sizes)
    all_strides = [_broadcast_strides(x, sizes) for x in operands if len(x.shape) <= rank]

    def lies_outside(a: int, b: int) -> bool | None:
        for strides in all_strides:
            if strides[a] and strides[b]:
                if strides[a] != strides[b]:
                    return strides[a] > strides[b]
                if sizes[a] > sizes[b]:
                    return True
        return None

    # An insertion sort that steps over the pairs on which nobody has a view, as torch's does.
    inside_out = list(reversed(range(rank)))
    for start in range(1, rank):
        moving = start
        for place in reversed(range(start)):
            swaps = lies_outside(inside_out[place], inside_out[moving])
            if swaps:
                inside_out[place], inside_out[moving] = inside_out[moving], inside_out[place]
                moving = place
            elif swaps is not None:
                break
    return tuple(reversed(inside_out))


def _broadcast_strides(tensor: Strided, sizes: Sizes) -> list[int]:
    added = len(sizes) - len(tensor.shape)
    axes = zip(tensor.shape, tensor.strides, sizes[added:], strict=True)
    return [0] * added + [0 if size == 1 != wanted else abs(step) for size, step, wanted in axes]


def elementwise_reversed(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """For an operator that torch computes with its operands swapped."""
    return elementwise(sizes, operands[::-1])


def like_first(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """As `empty_like` of the first operand."""
    is_comparable = len(operands[0].shape) == len(sizes)
    return elementwise(operands[0].shape, operands[:1]) if is_comparable else row_major(len(sizes))


def format_of_first(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """Channels last if the first operand is, and else contiguous."""
    return format_of_all(sizes, operands[:1])


def format_of_sequences(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """For what torch computes in one dimension by taking each sequence as an image of one row."""
    if len(sizes) != 3:
        return row_major(len(sizes))
    (count, depth, width), (outer, middle, inner) = operands[0].shape, operands[0].strides
    images = Geometry((count, depth, 1, width), (outer, middle, inner * width, inner))
    return channels_last(3) if looks_channels_last(images) else row_major(3)


def format_of_volumes(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """With four axes, it is one volume and no batch of images."""
    return format_of_first(sizes, operands) if len(sizes) == 5 else row_major(len(sizes))


def format_of_all(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    rank = len(sizes)
    agree = operands and all(len(x.shape) == rank and looks_channels_last(x) for x in operands)
    return channels_last(rank) if agree else row_major(rank)


def convolved(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """Channels last if the input or the weight is. In one dimension, only the weight counts."""
    rank = len(sizes)
    if rank == 3:
        return format_of_sequences(sizes, operands[1:])
    found = any(len(x.shape) == rank and looks_channels_last(x) for x in operands)
    return channels_last(rank) if found else row_major(rank)


def column_major(sizes: Sizes, operands: Sequence[Strided]) -> Order:
    """Each matrix as LAPACK leaves it. A batch of vectors is contiguous."""
    rank = len(sizes)
    is_matrix = rank >= max(2, len(operands[0].shape))
    return (*range(rank - 2), rank - 1, rank - 2) if is_matrix else row_major(rank)


# These two depend on more than tensors, so their kernels call them.


def indexed(sizes: Sizes, tensor: Strided, indices: Sequence[Strided | None]) -> Order:
    """Elementwise over the axes that are kept whole, and then over the integer indices."""
    picked = {axis: index for axis, index in enumerate(indices) if index is not None}
    kept = [step for axis, step in enumerate(tensor.strides) if axis not in picked]
    are_adjacent = bool(picked) and max(picked) - min(picked) < len(picked)
    before = min(picked) if are_adjacent else 0
    after = len(kept) - before
    source = Geometry(
        tuple(sizes), (*kept[:before], *[0] * (len(sizes) - len(kept)), *kept[before:])
    )
    aligned = [Geometry(x.shape + (1,) * after, x.strides + (0,) * after) for x in picked.values()]
    return elementwise(sizes, [source, *aligned])


def transformed(tensor: Strided, axes: Sequence[int], is_real: bool) -> Order:
    """A Fourier transform's: its axes lie innermost, and a halved one inside the others."""

    def place(axis: int) -> tuple[bool, bool, int]:
        return axis in axes, is_real and axis == axes[-1], -tensor.strides[axis]

    return tuple(sorted(range(len(tensor.shape)), key=place))
