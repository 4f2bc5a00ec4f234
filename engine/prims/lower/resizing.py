"""Upsampling, one axis at a time, with coordinates rounded as torch rounds them."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from ...ir.dtypes import FLOAT32, INT64, DType
from ...ir.refusal import require
from ...ir.sizes import Size, example_of, fixed, same
from ..elementwise import Convert, checked, convert, floor, is_finite, maximum, minimum, widen
from ..indexing import take
from ..sources import iota
from ..term import Term, literal
from ..views import along, broadcast, reshape
from .registry import lowers


def resized_axes(x: Term, sizes: Any, scales: tuple[Any, ...]) -> Iterator[tuple[int, Size, Any]]:
    """Each axis with its new size and its scale, from either overload. The last comes first."""
    given = scales[0] if isinstance(scales[0], list) else scales
    factors: list[Any] = [*given, *[None] * (x.ndim - 2 - len(given))]
    if sizes is None:
        sizes = [_scaled_size(*pair) for pair in zip(x.shape[2:], factors, strict=True)]
    require(all(size >= 1 for size in sizes), "a tensor is empty")
    yield from reversed(list(zip(range(2, x.ndim), sizes, factors, strict=True)))


def _scaled_size(size: Size, factor: float) -> Size:
    """Torch rounds `size * factor` down, in floats."""
    ratio = Fraction(factor).limit_denominator(1024)
    if isinstance(size, int) or float(ratio) != factor:
        return int(fixed(size) * factor)
    # The float 1.7 is less than 17/10, which can show only where the product should be whole.
    if Fraction(factor) < ratio and same(size % ratio.denominator, 0):
        return int(fixed(size) * factor)
    return size * ratio.numerator // ratio.denominator


def _step(size: Size, wanted: Size, factor: float | None, dtype: DType) -> Term:
    """How far the source moves for each element of the result."""
    if not factor:
        return literal(size, dtype) / wanted
    for times in (1, 2):  # torch has shortcuts for these, which ignore the scale
        require(factor == times or not same(wanted, times * size), "torch's kernels disagree on it")
    return literal(1 / factor, dtype)


@lowers("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def upsample_nearest(x: Term, sizes: list[Size] | None, *scales: Any) -> Term:
    repeats = [1] * x.ndim
    for axis, wanted, factor in resized_axes(x, sizes, scales):
        size = x.shape[axis]
        times = example_of(wanted) // example_of(size)
        if times in (1, 2, 4, 8) and factor in (None, times) and wanted == size * times:
            repeats[axis] = times
        else:
            source = convert(iota(wanted), FLOAT32) * _step(size, wanted, factor, FLOAT32)
            x = take(x, axis, minimum(Convert(INT64)(source), size - 1))
    pairs = list(zip(x.shape, repeats, strict=True))
    spaced = reshape(x, (n for size in x.shape for n in (size, 1)))
    repeated = broadcast(spaced, (n for pair in pairs for n in pair))
    return reshape(repeated, (size * times for size, times in pairs))


@lowers("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def upsample_nearest_exact(x: Term, sizes: list[Size] | None, *scales: Any) -> Term:
    for axis, wanted, factor in resized_axes(x, sizes, scales):
        size = x.shape[axis]
        source = (convert(iota(wanted), FLOAT32) + 0.5) * _step(size, wanted, factor, FLOAT32)
        x = take(x, axis, minimum(Convert(INT64)(source), size - 1))
    return x


@lowers("upsample_linear1d upsample_trilinear3d")
def upsample_linear(x: Term, sizes: list[Size] | None, align_corners: bool, *scales: Any) -> Term:
    result = widen(x)
    # Which neighbours get a weight of 0, and so spread a NaN, is torch's own affair.
    result = checked(result, is_finite(result), "the input of a linear resize is not finite")
    for axis, wanted, factor in resized_axes(x, sizes, scales):
        size, places = x.shape[axis], convert(iota(wanted), result.dtype)
        if align_corners:
            source = places * (places.like(size - 1) / maximum(places.like(wanted - 1), 1))
        else:
            source = maximum(0, (places + 0.5) * _step(size, wanted, factor, result.dtype) - 0.5)
        below = minimum(floor(source), size - 1)
        weight, index = along(minimum(source - below, 1), axis, x.ndim), Convert(INT64)(below)
        low, high = (take(result, axis, i) for i in (index, minimum(index + 1, size - 1)))
        result = low * (1 - weight) + high * weight
    return convert(result, x.dtype)
