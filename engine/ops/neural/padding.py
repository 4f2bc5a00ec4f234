"""Padding. Amounts come in (before, after) pairs from the last axis on; negative ones crop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Scalar, Tensor
from ..checks import check_allocation
from ..dispatch import Aten
from ..laying_out import in_order
from ..layouts import format_of_first, like_first
from ..registry import composite, op
from .arrays import allocate, check_rank_among, trailing

_MODE_PREFIXES = {"reflect": "reflection", "replicate": "replication"}


def _amounts(x: Tensor, pad: list[int]) -> list[tuple[int, int]]:
    """A pair for each axis of `x`, in order."""
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ExecutionError(f"padding {pad} does not fit an input of size {list(x.shape)}")
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


def _padded_shape(x: Tensor, amounts: list[tuple[int, int]]) -> list[int]:
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    if min(shape, default=0) < 0:
        raise ExecutionError(f"padding leaves the negative size {shape}")
    return shape


def _cropped(x: Tensor, amounts: list[tuple[int, int]]) -> Tensor:
    kept = []
    for size, (before, after) in zip(x.shape, amounts, strict=True):
        start, stop = max(-before, 0), size - max(-after, 0)
        if start > stop:
            raise ExecutionError(f"padding by {before} and {after} crops more than {size} elements")
        kept.append(slice(start, stop))
    return trailing(x, *kept)


@op("aten::constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor", layout=None)
def constant_pad(x: Tensor, pad: list[int], value: Scalar) -> Tensor:
    amounts = _amounts(x, pad)
    result = allocate(_padded_shape(x, amounts), x.dtype, value)
    interior = _cropped(result, [(-before, -after) for before, after in amounts])
    interior[...] = _cropped(x, amounts)
    layout = format_of_first if max(pad, default=0) > 0 else like_first
    return in_order(result, layout(result.shape, [x]))


def _reflected(size: int, before: int, after: int) -> Tensor:
    if max(before, after) >= size:
        raise ExecutionError(
            f"padding ({before}, {after}) should be less than the input dimension {size}"
        )
    sources: Tensor = size - 1 - abs(size - 1 - abs(np.arange(-before, size + after)))
    return sources


def _replicated(size: int, before: int, after: int) -> Tensor:
    return np.arange(-before, size + after).clip(0, size - 1)


def _wrapped(size: int, before: int, after: int) -> Tensor:
    if max(before, after) > size:
        raise ExecutionError("padding value causes wrapping around more than once")
    start, stop = max(-before, 0), size - max(-after, 0)
    return start + (np.arange(-before, size + after) - start) % (stop - start)


def _pad_from(sources: Callable[[int, int, int], Tensor], x: Tensor, pad: list[int]) -> Tensor:
    """Pad with the tensor's own elements: `sources` lists where each position reads."""
    rank = len(pad) // 2
    check_rank_among(f"padding by {pad}", x, rank + 1, rank + 2)
    amounts = _amounts(x, pad)
    check_allocation(_padded_shape(x, amounts), x.dtype)
    result = x if rank else x.copy()
    for axis in range(-1, -rank - 1, -1):
        result = result.take(sources(x.shape[axis], *amounts[axis]), axis)
    return result


op("aten::_pad_circular(Tensor self, int[] pad) -> Tensor")(partial(_pad_from, _wrapped))
for _rank in (1, 2, 3):
    _signature = f"pad{_rank}d(Tensor self, int[{2 * _rank}] padding) -> Tensor"
    op(f"aten::reflection_{_signature}", layout=format_of_first)(partial(_pad_from, _reflected))
    op(f"aten::replication_{_signature}", layout=format_of_first)(partial(_pad_from, _replicated))


@composite('aten::pad(Tensor self, int[] pad, str mode="constant", float? value=None) -> Tensor')
def pad(aten: Aten, x: Any, amounts: list[int], mode: str, value: float | None) -> Any:
    if mode == "constant":
        return aten.constant_pad_nd(x, amounts, 0 if value is None else value)
    if value:
        raise ExecutionError(f"padding mode {mode!r} doesn't take a value")
    if mode == "circular":
        return aten._pad_circular(x, amounts)
    if mode not in _MODE_PREFIXES:
        raise ExecutionError(f"unrecognised padding mode {mode!r}")
    if len(amounts) not in (2, 4, 6):
        raise ExecutionError(f"padding mode {mode!r} takes 2, 4 or 6 amounts, not {len(amounts)}")
    return getattr(aten, f"{_MODE_PREFIXES[mode]}_pad{len(amounts) // 2}d")(x, amounts)
