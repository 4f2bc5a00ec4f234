"""Pooling: a reduction over the windows of a padded tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...ir.refusal import require
from ...ir.sizes import Size, fixed, same
from ..elementwise import convert, maximum, minimum, quotient, select, widen
from ..indexing import gather
from ..joins import pad
from ..reductions import mean, neutral, reduce
from ..sources import iota
from ..term import Elementwise, Term, add
from ..views import Unfold, along, move_axes, new_axis, reshape, window_count, with_size
from .operands import UNCOMPUTED, per_axis
from .registry import lowers

Option = Size | list[Size]


class _Windows(NamedTuple):
    """Along one axis."""

    axis: int
    size: Size
    taps: Size
    step: Size
    margin: int
    gap: int
    rounds_up: bool

    @property
    def overhang(self) -> int:
        """The padding after the axis. With `ceil_mode`, a window must not start in it."""
        return (
            min(self.margin + fixed(self.step) - 1, (fixed(self.taps) - 1) * self.gap)
            if self.rounds_up
            else self.margin
        )

    def inside(self, low: Size, high: Size, ndim: int) -> Term:
        """How many taps of each window lie in a range."""
        count = window_count(self.size + self.margin + self.overhang, self.taps, self.step, 1)
        starts = iota(count) * self.step - self.margin
        return along(minimum(starts + self.taps, high) - maximum(starts, low), self.axis, ndim)


def _windows(
    x: Term, count: int, kernel: Option, stride: Option, padding: Option, gap: Option, ceil: bool
) -> list[_Windows]:
    taps = _sizes(kernel, count)
    options = taps, _sizes(stride, count) or taps, per_axis(padding, count), per_axis(gap, count)
    axes = range(x.ndim - count, x.ndim)
    rows = zip(axes, x.shape[-count:], *options, [bool(ceil)] * count, strict=True)
    windows = list(map(_Windows._make, rows))
    require(all(w.taps >= 2 * w.margin for w in windows), "it pads by more than half a window")
    return windows


def _sizes(option: Option, count: int) -> list[Size]:
    sizes = option if isinstance(option, list) else [option]
    return sizes * count if len(sizes) == 1 else sizes


def _pooled(combiner: Elementwise, x: Term, windows: list[_Windows]) -> Term:
    rank = x.ndim
    x = pad(x, [(w.margin, w.overhang) for w in windows], neutral(combiner, x.dtype))
    for w in windows:
        x = Unfold(w.axis, w.taps, w.step, w.gap)(x)
    return reshape(reduce(combiner, x, range(rank, x.ndim)), x.shape[:rank])


def max_pool(
    count: int, x: Term, kernel: Option, stride: Option, padding: Option, gap: Option, ceil: bool
) -> Term:
    windows = _windows(x, count, kernel, stride, padding, gap, ceil)
    return convert(_pooled(maximum, widen(x), windows), x.dtype)


def avg_pool(
    count: int,
    x: Term,
    kernel: Option,
    stride: Option,
    padding: Option,
    ceil: bool,
    counts_padding: bool,
    divisor: Size | None = None,
) -> Term:
    windows = _windows(x, count, kernel, stride, padding, 1, ceil)
    if count == 3:
        require(all(w.size >= w.taps for w in windows), "the window is larger than the tensor")
    sums = _pooled(add, widen(x), windows)
    if divisor is not None:
        require(divisor, "its divisor is zero")
        return convert(sums / divisor, x.dtype)
    counts = sums.like(1)
    for w in windows:
        margin = w.margin if counts_padding else 0
        is_whole = w.overhang == w.margin == margin
        inside = (
            w.taps if is_whole else convert(w.inside(-margin, w.size + margin, x.ndim), sums.dtype)
        )
        counts = counts * inside
    return convert(sums / counts, x.dtype)


def _adaptive(combiner: Elementwise, x: Term, axis: int, wanted: Size) -> tuple[Term, Term | Size]:
    """Each window's total and length.

    Window `i` reaches from floor(i * size / wanted) to ceil((i + 1) * size / wanted).
    """
    size, shape = x.shape[axis], with_size(x.shape, axis, wanted)
    require(wanted >= 1, "a tensor is empty")
    if size % wanted == 0:
        windows = reshape(x, with_size(x.shape, axis, wanted, size // wanted))
        return reshape(reduce(combiner, windows, [axis + 1]), shape), size // wanted
    starts = quotient(iota(wanted) * size, wanted)
    ends = quotient(iota(wanted) * size + (size + wanted - 1), wanted)
    places = new_axis(starts, 1) + iota(size // wanted + 2)
    windows = gather(move_axes(x, [axis], 0), minimum(places, size - 1))
    is_inside = reshape(places < new_axis(ends, 1), (*places.shape, *[1] * (x.ndim - 1)))
    result = reduce(combiner, select(is_inside, windows, neutral(combiner, x.dtype)), [1])
    result = move_axes(reshape(result, with_size(result.shape, 1)), [0], axis)
    return result, along(convert(ends - starts, x.dtype), axis, x.ndim)


def adaptive_avg_pool(count: int, x: Term, output_size: Option) -> Term:
    axes, wanted, result = range(x.ndim - count, x.ndim), _sizes(output_size, count), widen(x)
    if all(size == 1 for size in wanted):
        return convert(mean(result, axes), x.dtype)
    for axis, size in zip(axes, wanted, strict=True):
        sums, lengths = _adaptive(add, result, axis, size)
        result = sums / lengths
    return convert(result, x.dtype)


def adaptive_max_pool(count: int, x: Term, output_size: Option) -> Term:
    pairs = list(zip(x.shape[-count:], _sizes(output_size, count), strict=True))
    if all(n >= 1 and same(size % n, 0) for size, n in pairs):
        return max_pool(count, x, [size // n for size, n in pairs], [], 0, 1, False)
    result = widen(x)
    # From the last axis on, so that a gradient goes to the same one of equal values as in torch.
    for axis, (_, wanted) in reversed(list(enumerate(pairs, x.ndim - count))):
        result = _adaptive(maximum, result, axis, wanted)[0]
    return convert(result, x.dtype)


def _without_indices(pool: Callable[..., Term], *arguments: Any) -> tuple[Term, object]:
    return pool(*arguments), UNCOMPUTED


for _count in (1, 2, 3):
    lowers(f"max_pool{_count}d_with_indices")(partial(_without_indices, max_pool, _count))
    lowers(f"adaptive_max_pool{_count}d")(partial(_without_indices, adaptive_max_pool, _count))
    lowers(f"max_pool{_count}d")(partial(max_pool, _count))
    lowers(f"avg_pool{_count}d")(partial(avg_pool, _count))
    lowers(f"adaptive_avg_pool{_count}d _adaptive_avg_pool{_count}d")(
        partial(adaptive_avg_pool, _count)
    )
