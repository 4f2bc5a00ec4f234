"""Convolutions by Winograd's method, in tiles of 6 by 6. A side with n taps has 7 - n outputs.

In three dimensions, the taps along the first axis count as further channels. With dilation, the
pixels that lie so far apart count as an image of their own. A signal is folded into an image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ....ir.dtypes import FLOAT32, INT32, UINT8, Tensor
from ....ir.sizes import Shape, divide_up, example_of, product, round_up
from ....machine import MACHINE
from ....prims.elementwise import Convert, convert, widen
from ....prims.joins import concat, pad
from ....prims.products import Convolution, Matmul
from ....prims.sources import constant
from ....prims.term import Signature, Term
from ....prims.views import Unfold, new_axis, reshape, sliced, transpose
from ....prims.weights import evaluated
from ..machine.arithmetic import arithmetic_for
from ..machine.jit import host
from ..program.heads import (
    WINOGRAD_INPUTS,
    WINOGRAD_SCHEMES,
    WINOGRAD_SKEW,
    WINOGRAD_SUM_BITS,
    Axis,
    Winograd,
    WinogradScheme,
    panel_width,
)
from ..program.views import View
from .placement import channels_last
from .products import has_many_zeros, image_of, packed
from .translator import Translator, translates

_TAPS = {1: range(5, 17), 2: (3, 5)}  # of a signal, and along each side of an image
_FOLD = 3  # outputs in a row of a signal's image
_TILES = 24, 48  # the least and the most in one block
_PLACES = WINOGRAD_INPUTS**2
_FEWEST_BYTES = 32  # of a pixel's channels, which then fill at least half a vector
_FEWEST_TILES = 8  # with fewer, reading filters that are so much larger costs more
_TRANSFORM_STEPS = 120  # that a vector of a tile takes, on its way in or out
_LEAST_GAIN = 1.25
_BULKY_BYTES = 8 << 20  # of transformed filters
_UNSHARED_COLUMNS = 512


@dataclass(frozen=True)
class WinogradConvolution(Convolution):
    """Of an image that is padded, and has its spare rows and columns."""

    def infer(self, x: Term, filters: Term) -> Signature:
        dtype, (*others, height, width) = super().infer(x, filters)
        rows, columns = _spare(filters, self.dilation)
        return dtype, (*others, height - rows, width - columns)


def _sides(filters: Term) -> tuple[int, int]:
    """Of the result of a tile."""
    height, width = (WINOGRAD_INPUTS + 1 - example_of(taps) for taps in filters.shape[-2:])
    return height, width


def _spare(filters: Term, dilation: Sequence[int]) -> list[int]:
    """More rows and columns, so that the last tiles are whole."""
    return [side * gap - 1 for side, gap in zip(_sides(filters), dilation[-2:], strict=True)]


@dataclass(frozen=True)
class _FilterProduct(Matmul):
    """In pieces too small for BLAS to share, since its rounding depends on its threads."""

    def evaluate(self, left: Tensor, right: Tensor, *needed: Tensor) -> Tensor:
        result = np.empty((len(left), right.shape[1]), FLOAT32)
        for start in range(0, right.shape[1], _UNSHARED_COLUMNS):
            piece = np.s_[:, start : start + _UNSHARED_COLUMNS]
            np.matmul(left, right[piece], out=result[piece])
        return result


def by_winograd(term: Term, op: Convolution) -> Term | None:
    """The same convolution, if it is as exact and faster this way."""
    x, filters = term.operands
    if op.groups != 1 or not filters.is_known or set(op.stride[-2:]) != {1}:
        return None
    if arithmetic_for(filters.dtype, has_pairs=True).left == FLOAT32:  # as half precision may be
        x, filters = widen(x), widen(filters)
    taps = filters.shape[2:][-2:]
    if x.dtype == UINT8:
        is_supported = taps == (3, 3)
    else:
        is_supported = x.dtype == FLOAT32 and all(n in _TAPS[len(taps)] for n in taps)
    if not is_supported:
        return None
    if x.ndim == 3:
        return _of_signal(term, op, x, filters)
    if not _is_faster(term, x, filters, term.shape[-2:], op.dilation[-2:]):
        return None
    if x.dtype == UINT8 and not _sums_fit(filters):  # last, since it reads all the weights
        return None
    margins = zip(op.padding[-2:], _spare(filters, op.dilation), strict=True)
    tiled = ((before, after + spare) for (before, after), spare in margins)
    winograd = WinogradConvolution(op.stride, ((0, 0),) * len(op.stride), op.dilation)
    return winograd(pad(x, [*op.padding[:-2], *tiled]), filters)


def _of_signal(term: Term, op: Convolution, x: Term, filters: Term) -> Term | None:
    """Sample `3 * row + column` becomes that pixel, so the rows overlap, and each has 3 outputs.

    The taps go likewise into rows of 4, in which the first is zero if the row before has it.
    """
    outputs, inputs, taps = filters.shape
    ((before, after),), (gap,), length = op.padding, op.dilation, term.shape[2]
    rows, step = divide_up(taps - 1, _FOLD), _FOLD * gap
    first = pad(new_axis(sliced(filters, 2, 0, 1), 3), [(0, rows - 1), (0, 0)])
    others = pad(sliced(filters, 2, 1, taps - 1), [(0, (1 - taps) % _FOLD)])
    folded = concat([first, reshape(others, (outputs, inputs, rows, _FOLD))], 3)
    if not _is_faster(term, x, folded, (divide_up(length, step), step), (1, gap)):
        return None
    spare_rows, spare_columns = _spare(folded, (1, gap))
    width = 2 * step + spare_columns
    # So many more zeros after the signal give the image just the rows that it needs.
    spare = (rows - 1 + spare_rows) * step + width - (taps - 1) * gap - 1
    image = Unfold(2, width, step, 1)(pad(x, [(before, after + spare)]))
    sums = WinogradConvolution((1, 1), ((0, 0),) * 2, (1, gap))(image, folded)
    return sliced(reshape(sums, (*sums.shape[:2], sums.shape[2] * step)), 2, 0, length)


def _is_faster(direct: Term, x: Term, filters: Term, sizes: Shape, gaps: Sequence[int]) -> bool:
    """`sizes` are the height and width of each image's result."""
    if x.dtype == UINT8 and host().is_intel_with_vnni:
        return False  # Half the steps of a product of bytes do not pay for the transforms there.
    outputs, inputs = map(example_of, filters.shape[:2])
    places = WINOGRAD_SCHEMES[x.dtype].places
    group = arithmetic_for(places).group
    if min(outputs, inputs) * places.itemsize < _FEWEST_BYTES or inputs % group:
        return False
    axes = zip(sizes, _sides(filters), gaps, strict=True)
    each = product(gap * divide_up(size, side * gap) for size, side, gap in axes)
    tiles = example_of(direct.shape[0] * product(direct.shape[2:-2]) * each)
    is_bulky = _PLACES * inputs * outputs * places.itemsize > _BULKY_BYTES
    if is_bulky and filters.shape[-2:] != (3, 3):
        return False  # They gain less for their memory.
    if is_bulky and tiles < _TILES[0] and x.dtype == FLOAT32 and has_many_zeros(x):
        return False  # Skipping the zeros is about as fast, and needs a quarter of the memory.
    taps = product(direct.operands[1].shape[2:][-2:])
    steps = example_of(direct.numel * taps) / outputs / arithmetic_for(filters.dtype).group
    per_tile = _PLACES / group + _TRANSFORM_STEPS * (1 / inputs + 1 / outputs)
    return tiles >= _FEWEST_TILES and steps > _LEAST_GAIN * tiles * per_tile


def _sums_fit(filters: Term) -> bool:
    steps = evaluated(filters).reshape(example_of(filters.shape[0]), -1)
    extremes = (np.abs(part.sum(1, INT32)).max() for part in (steps.clip(min=0), steps.clip(max=0)))
    return bool(255 * int(max(extremes)) < 1 << WINOGRAD_SUM_BITS - 1)


@cache
def _filter_transform(scheme: WinogradScheme, height: int, width: int) -> Term:
    """From the taps of a filter to the 36 places of a tile."""
    a, b = scheme.points
    points = 0, a, -a, b, -b

    def along_one_side(taps: int) -> Tensor:
        rows = [
            [scheme.gain * p**k / np.prod([p - q for q in points if q != p]) for k in range(taps)]
            for p in points
        ]
        return np.array([*rows, [*[0] * (taps - 1), scheme.last_gain]])

    return constant(np.kron(along_one_side(height), along_one_side(width)).astype(FLOAT32))


@translates(WinogradConvolution)
def _winograd(t: Translator, term: Term, op: WinogradConvolution) -> View:
    x, filters = term.operands
    rank, dtype, scheme = x.ndim, term.dtype, WINOGRAD_SCHEMES[x.dtype]
    image = image_of(t, x, x.dtype).with_axes(channels_last(rank))
    outputs, channels = map(example_of, filters.shape[:2])
    planes = Axis(product(filters.shape[2:-2]), image.strides[1] * op.dilation[0])
    depth = example_of(planes.length) * channels
    taps = transpose(filters, (rank - 2, rank - 1, *range(2, rank - 2), 1, 0))
    taps = convert(reshape(taps, (product(filters.shape[-2:]), depth * outputs)), FLOAT32)
    transformed = _FilterProduct()(_filter_transform(scheme, *filters.shape[-2:]), taps)
    transformed = reshape(transformed, (_PLACES * depth, outputs))
    if scheme.places != FLOAT32:
        transformed = Convert(scheme.places)(transformed)
    group = arithmetic_for(scheme.places).group
    right, panels = packed(transformed, panel_width(outputs, dtype), group)

    *others, height, width = term.shape[0], *term.shape[2:]
    gaps = op.dilation[-2:]
    sizes = *others, round_up(height, gaps[0]), round_up(width, gaps[1]), outputs
    steps = (stride * step for stride, step in zip(image.strides, (1, *op.stride, 0), strict=True))
    result = t.builder.allocate(dtype, sizes)
    source, target = (
        _by_phase(view, gaps)
        for view in (View(image.buffer, sizes, tuple(steps), image.offset), result)
    )
    shape = target.shape
    per_tile = _PLACES * (depth // panels.group + panels.width)
    tiles = _TILES[MACHINE.cache_bytes // (per_tile * dtype.itemsize) >= _TILES[1]]
    operands = (
        source,
        right.sliced(0, 0, 1).broadcast_to(shape),
        t.builder.room(dtype, tiles * per_tile + 2 * _PLACES * WINOGRAD_SKEW, shape),
    )
    reason = t.builder.number_of("a convolution met a value that is not finite")
    statement = Winograd(
        target, operands, frozenset(), _sides(filters), planes, channels, panels, tiles, reason
    )
    t.builder.append(statement, [a for a, n in enumerate(shape) if n != 1 or a >= len(shape) - 3])
    result = result.sliced(rank - 3, 0, height).sliced(rank - 2, 0, width)
    return result.with_axes([0, rank - 1, *range(1, rank - 1)])


def _by_phase(pixels: View, gaps: Sequence[int]) -> View:
    """[..., height, width, channels] gains axes for the first row and column of each image."""
    first = pixels.rank - 3
    for axis, gap in zip((-3, -2), gaps, strict=True):
        own, stride = pixels.rank + axis, pixels.strides[axis]
        pixels = pixels.sliced(own, 0, pixels.shape[axis] // gap, gap)
        pixels = pixels.with_new_axis(first, gap, stride)
    return pixels
