"""Concatenation, repetition, and padding, which concatenates a tensor with its borders."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..program.builder import Builder
from ..program.sizes import Size
from ..program.views import View
from .layout import window
from .registry import axis_of, lowers, require

# Gives the border of a tensor along an axis: of this length, before it or else after it.
Border = Callable[[Builder, View, int, Size, bool], View]


@lowers("aten::cat")
def cat(builder: Builder, tensors: list[View], dim: int) -> View:
    require(bool(tensors), "there is nothing to join")
    return builder.concatenate(tensors, axis_of(dim, tensors[0].rank), builder.dtype)


@lowers("aten::stack")
def stack(builder: Builder, tensors: list[View], dim: int) -> View:
    return cat(builder, [x.with_new_axis(axis_of(dim, x.rank + 1)) for x in tensors], dim)


@lowers("aten::repeat")
def repeat(builder: Builder, x: View, repeats: list[Size]) -> View:
    builder.assume.require_ordered(x.rank, len(repeats))
    tiles = x.broadcast_to((*[1] * (len(repeats) - x.rank), *x.shape))
    shape = tuple(size * count for size, count in zip(tiles.shape, repeats, strict=True))
    for axis, count in enumerate(repeats):
        builder.assume.require_ordered(1, count)
        tiles = tiles.with_new_axis(2 * axis, count)
    return builder.reshape(tiles, shape)


def pad_axis(
    builder: Builder, x: View, axis: int, before: Size, after: Size, border: Border
) -> View:
    """A negative amount crops."""
    grows_before, grows_after = (builder.assume.is_ordered(1, size) for size in (before, after))
    start = 0 if grows_before else -before
    stop = x.shape[axis] + (0 if grows_after else after)
    pieces = [window(builder, x, axis, start, stop - start)]
    if grows_before:
        pieces.insert(0, border(builder, x, axis, before, True))
    if grows_after:
        pieces.append(border(builder, x, axis, after, False))
    return builder.concatenate(pieces, axis, x.dtype) if len(pieces) > 1 else pieces[0]


def constant_border(
    value: Any, builder: Builder, x: View, axis: int, length: Size, is_before: bool
) -> View:
    return builder.fill(x.sliced(axis, 0, length).shape, value, x.dtype)


def _reflected_border(builder: Builder, x: View, axis: int, length: Size, is_before: bool) -> View:
    builder.assume.require_ordered(length + 1, x.shape[axis])
    return x.sliced(axis, length if is_before else x.shape[axis] - 2, length, -1)


def _replicated_border(builder: Builder, x: View, axis: int, length: Size, is_before: bool) -> View:
    return x.sliced(axis, 0 if is_before else x.shape[axis] - 1, length, 0)


def _pad(border: Border, builder: Builder, x: View, amounts: list[Size]) -> View:
    """Amounts come in pairs, from the last axis on."""
    builder.assume.require_equal(len(amounts) % 2, 0)
    for pair, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        x = pad_axis(builder, x, axis_of(-1 - pair, x.rank), before, after, border)
    return x


@lowers("aten::constant_pad_nd")
def constant_pad(builder: Builder, x: View, amounts: list[Size], value: Any) -> View:
    return _pad(partial(constant_border, value), builder, x, amounts)


lowers("aten::reflection_pad1d", "aten::reflection_pad2d")(partial(_pad, _reflected_border))
lowers("aten::replication_pad1d", "aten::replication_pad2d")(partial(_pad, _replicated_border))
