"""Convolutions whose last two axes have 3 taps, by Winograd's F(4, 3).

In three dimensions, the taps along the first axis count as further channels.
"""

from dataclasses import dataclass

import numpy as np

from ....ir.dtypes import FLOAT32
from ....ir.sizes import example_of, product
from ....machine import MACHINE
from ....prims.products import Convolution, matmul
from ....prims.sources import constant
from ....prims.term import Signature, Term
from ....prims.views import reshape, transpose
from ..program.heads import (
    WINOGRAD_INPUTS,
    WINOGRAD_OUTPUTS,
    WINOGRAD_POINTS,
    WINOGRAD_SKEW,
    Axis,
    Winograd,
)
from ..program.views import View
from .placement import channels_last
from .products import image_of, panels_of
from .translator import Translator, translates

WINOGRAD_SPARE = (
    WINOGRAD_OUTPUTS - 1
)  # more rows and columns than are needed; enough for whole tiles
_TILES = 24, 48  # the least and the most in one block
_PLACES = WINOGRAD_INPUTS**2


@dataclass(frozen=True)
class WinogradConvolution(Convolution):
    """Of an image that is padded, and has its spare rows and columns."""

    def infer(self, x: Term, filters: Term) -> Signature:
        dtype, shape = super().infer(x, filters)
        return dtype, (*shape[:-2], *(size - WINOGRAD_SPARE for size in shape[-2:]))


def _filter_transform() -> Term:
    """From the 9 taps of a filter to the 36 places of a tile."""
    a, b = WINOGRAD_POINTS
    points = 0, a, -a, b, -b
    rows = [[p**k / np.prod([p - q for q in points if q != p]) for k in range(3)] for p in points]
    side = np.array([*rows, [0, 0, 1]])
    return constant(np.kron(side, side).astype(FLOAT32))


_FILTER_TRANSFORM = _filter_transform()


@translates(WinogradConvolution)
def _winograd(t: Translator, term: Term, op: WinogradConvolution) -> View:
    x, filters = term.operands
    rank, dtype = x.ndim, term.dtype
    image = image_of(t, x, dtype).with_axes(channels_last(rank))
    outputs, channels = map(example_of, filters.shape[:2])
    planes = Axis(product(filters.shape[2:-2]), image.strides[1] * op.dilation[0])
    depth = example_of(planes.length) * channels
    taps = transpose(filters, (rank - 2, rank - 1, *range(2, rank - 2), 1, 0))
    transformed = matmul(_FILTER_TRANSFORM, reshape(taps, (9, depth * outputs)))
    right, panels = panels_of(t, reshape(transformed, (_PLACES * depth, outputs)), dtype)

    shape = (term.shape[0], *term.shape[2:], outputs)
    steps = (stride * step for stride, step in zip(image.strides, (1, *op.stride, 0), strict=True))
    per_tile = _PLACES * (depth + panels.width)
    tiles = _TILES[MACHINE.cache_bytes // (per_tile * dtype.itemsize) >= _TILES[1]]
    operands = (
        View(image.buffer, shape, tuple(steps), image.offset),
        right.sliced(0, 0, 1).broadcast_to(shape),
        t.builder.room(dtype, tiles * per_tile + 2 * _PLACES * WINOGRAD_SKEW, shape),
    )
    result = t.builder.allocate(dtype, shape)
    reason = t.builder.number_of("a convolution met a value that is not finite")
    statement = Winograd(result, operands, frozenset(), planes, channels, panels, tiles, reason)
    t.builder.append(statement, [a for a in range(rank) if shape[a] != 1 or a >= rank - 3])
    return result.with_axes([0, rank - 1, *range(1, rank - 1)])
