"""Convolutions. Every other spelling decomposes to `aten::convolution`."""

from collections.abc import Iterator

import numpy as np

from ...ir.refusal import require
from ...ir.sizes import Size, divide_up, fixed, product, require_same
from ..elementwise import checked, convert, is_finite, widen
from ..joins import concat, pad
from ..products import Convolution
from ..term import Term
from ..views import along, broadcast, flipped, new_axis, reshape, sliced, transpose, with_size
from .operands import per_axis
from .registry import lowers

Ints = tuple[int, ...]

_MOST_PHASES = 16  # each becomes a kernel
_FEWEST_OUTPUTS_OF_A_PHASE = 8  # fewer fill a vector only together with the other phases


@lowers("convolution")
def convolution(
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    output_padding: list[Size],
    groups: Size,
) -> Term:
    count, groups = weight.ndim - 2, fixed(groups)
    steps, margins, gaps = (per_axis(option, count) for option in (stride, padding, dilation))
    batched = x if x.ndim == weight.ndim else new_axis(x, 0)
    if transposed:
        filters = _dilated(_finite(weight), gaps)
        has_fillers = _is_uneven(filters, steps) and not _goes_by_phase(filters, steps, groups)
        if filters.shape != weight.shape or has_fillers:
            batched = _finite(batched)
        extra = per_axis(output_padding, count)
        result = _transposed(batched, filters, bias, steps, margins, extra, groups)
    else:
        window = Convolution(steps, tuple((n, n) for n in margins), gaps, groups)
        result = _with_bias(window(batched, weight), bias, x)
    return result if x.ndim == weight.ndim else reshape(result, result.shape[1:])


def _with_bias(sums: Term, bias: Term | None, like: Term) -> Term:
    if bias is not None:
        require_same(bias.numel, sums.shape[1])
        sums = sums + along(widen(bias), 1, sums.ndim)
    return convert(sums, like.dtype)


def _finite(x: Term) -> Term:
    """The other operand gets zeros added, which would spread a NaN further than torch does."""
    return checked(x, is_finite(widen(x)), "an operand of a transposed convolution is not finite")


def _dilated(filters: Term, gaps: Ints) -> Term:
    for axis, gap in enumerate(gaps, 2):
        if gap > 1 and (taps := filters.shape[axis]) != 1:
            spaced = new_axis(filters, axis + 1)
            spaced = pad(spaced, [(0, gap - 1), *[(0, 0)] * (filters.ndim - axis - 1)])
            joined = reshape(spaced, with_size(filters.shape, axis, taps * gap))
            filters = sliced(joined, axis, 0, (taps - 1) * gap + 1)
    return filters


def _is_uneven(filters: Term, steps: Ints) -> bool:
    """Whether some phases of the stride have fewer taps than others."""
    return any(taps % step for taps, step in zip(filters.shape[2:], steps, strict=True))


def _goes_by_phase(filters: Term, steps: Ints, groups: int) -> bool:
    has_taps = all(taps >= step for taps, step in zip(filters.shape[2:], steps, strict=True))
    is_wide = groups == 1 and filters.shape[1] >= _FEWEST_OUTPUTS_OF_A_PHASE
    return _is_uneven(filters, steps) and has_taps and is_wide and product(steps) <= _MOST_PHASES


def _transposed(
    x: Term, filters: Term, bias: Term | None, steps: Ints, margins: Ints, extra: Ints, groups: int
) -> Term:
    """A plain convolution for each phase of the stride, whose results are then interleaved."""
    count, outputs, phases = len(steps), filters.shape[1], product(steps)
    padding, crops = [], []
    for size, taps, step, margin, more in zip(
        x.shape[2:], filters.shape[2:], steps, margins, extra, strict=True
    ):
        reach, excess = divide_up(taps, step) - 1, taps - step - 2 * margin + more
        skipped = min(margin // step, reach)  # whole steps that would be cropped anyway
        padding.append((reach - skipped, max(divide_up(margin + excess, step), 0)))
        crops.append((margin - skipped * step, size * step + excess))
    window = Convolution((1,) * count, ((0, 0),) * count, (1,) * count, groups)
    padded = pad(x, padding)
    if _goes_by_phase(filters, steps, groups):
        parts = (window(*operands) for operands in _each_phase(padded, filters, steps))
        result = concat([_with_bias(part, bias, x) for part in parts], 1)
    else:
        if bias is not None:
            bias = broadcast(reshape(bias, (groups, 1, outputs)), (groups, phases, outputs))
        result = _with_bias(window(padded, _by_phase(filters, steps, groups)), bias, x)

    batch, _, *sizes = result.shape
    result = reshape(result, (batch, groups, *steps, outputs, *sizes))
    pairs = (axis for n in range(count) for axis in (3 + count + n, 2 + n))
    result = transpose(result, (0, 1, 2 + count, *pairs))
    sizes = [size * step for size, step in zip(sizes, steps, strict=True)]
    result = reshape(result, (batch, groups * outputs, *sizes))
    for axis, (start, length) in enumerate(crops, 2):
        require(length >= 1, "a tensor is empty")
        result = sliced(result, axis, start, length)
    return result


def _each_phase(x: Term, filters: Term, steps: Ints) -> Iterator[tuple[Term, Term]]:
    """The image and the filters of each, without the zeros that fill up the shorter ones."""
    together, outputs = _by_phase(filters, steps, 1), filters.shape[1]
    for number, phase in enumerate(np.ndindex(steps)):
        image, own = x, sliced(together, 0, number * outputs, outputs)
        for axis, (place, step) in enumerate(zip(phase, steps, strict=True), 2):
            if 0 < filters.shape[axis] % step <= place:
                image, own = (sliced(y, axis, 1, y.shape[axis] - 1) for y in (image, own))
        yield image, own


def _by_phase(filters: Term, steps: Ints, groups: int) -> Term:
    """[inputs, outputs of a group, *taps] as [(group, *phases, output), input, *taps]."""
    inputs, outputs, *taps = filters.shape
    axes, count = list(zip(taps, steps, strict=True)), len(steps)
    whole = pad(filters, [(0, -size % step) for size, step in axes])
    split = (n for size, step in axes for n in (divide_up(size, step), step))
    grouped = reshape(whole, (groups, inputs // groups, outputs, *split))
    result = transpose(grouped, (0, *range(4, 4 + 2 * count, 2), 2, 1, *range(3, 3 + 2 * count, 2)))
    rows = groups * product(steps) * outputs
    result = reshape(result, (rows, *result.shape[-count - 1 :]))
    for axis in range(2, 2 + count):
        result = flipped(result, axis)
    return result
