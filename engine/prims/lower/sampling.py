"""`grid_sample`: each point gathers one window of the image, or of a frame around it."""

from math import prod

from ...ir.dtypes import INT64
from ...ir.sizes import Size, require_same
from ..elementwise import (
    Convert,
    checked,
    clamp,
    convert,
    floor,
    is_finite,
    minimum,
    rint,
    select,
    widen,
)
from ..indexing import gather, take
from ..joins import pad
from ..reductions import total
from ..sources import iota
from ..term import Term
from ..views import Unfold, along, move_axes, positions, reshape, selected, without_axes
from .registry import lowers
from .resampling import keys_cubic

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_TAPS = {_LINEAR: 2, _NEAREST: 1, _CUBIC: 4}


def _reflected(place: Term, size: Size, corners: bool) -> Term:
    if (span := size - corners) < 1:
        return place
    low, period = 0 if corners else -0.5, place.like(2 * span)
    distance = abs(place - low)
    distance = checked(distance, distance < 2.0**22, "a point of the grid lies far outside")
    cycle = abs(distance - floor(distance / period) * period)
    return minimum(cycle, period - cycle) + low


def _framed(x: Term, mode: int, padding: int, corners: bool) -> Term:
    """Only a cubic filter reads the frame of an image that is not padded with zeros."""
    width = _TAPS[mode]
    if mode != _CUBIC or padding == _ZEROS:
        return pad(x, [(width, width)] * (x.ndim - 2))
    for axis, size in enumerate(x.shape[2:], 2):
        places = convert(iota(size + 2 * width) - width, x.dtype)
        places = _reflected(places, size, corners) if padding == _REFLECTION else places
        x = take(x, axis, Convert(INT64)(clamp(places, 0, size - 1)))
    return x


def _place(point: Term, size: Size, mode: int, padding: int, corners: bool) -> Term:
    """In pixels, along one axis."""
    place = checked(point, is_finite(point), "a point of the grid is not finite") + 1
    place = place * (place.like(size - 1) / 2) if corners else place * (place.like(size) / 2) - 0.5
    place = _reflected(place, size, corners) if padding == _REFLECTION else place
    return place if padding == _ZEROS or mode == _CUBIC else clamp(place, 0, size - 1)


@lowers("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Term, grid: Term, mode: int, padding: int, corners: bool) -> Term:
    last, rank, taps = x.ndim - 1, x.ndim - 2, _TAPS[mode]
    require_same(grid.shape[0], x.shape[0])
    require_same(grid.shape[last], rank)
    windows = move_axes(_framed(widen(x), mode, padding, corners), [1], last)
    starts, weights = [positions(grid.shape[:last], 0)], []
    for axis, size in enumerate(x.shape[2:], 1):
        windows = Unfold(axis, taps, 1)(windows)
        place = _place(selected(widen(grid), last, rank - axis), size, mode, padding, corners)
        first = rint(place) if mode == _NEAREST else floor(place) - (taps // 2 - 1)
        starts.append(Convert(INT64)(clamp(first, -taps, size)) + taps)
        offset = reshape(place - first, (*place.shape, *[1] * (rank + 1)))
        tap = along(convert(iota(taps), place.dtype), axis - 1, rank)
        linear = select(tap < 1, 1 - offset, offset)  # with torch's gradient on a pixel's centre
        weights.append(keys_cubic(abs(tap - offset)) if mode == _CUBIC else linear)
    pixels, summed = gather(windows, *starts), range(x.ndim, x.ndim + rank)
    sums = pixels if mode == _NEAREST else total(prod(weights, start=pixels), summed)
    return convert(move_axes(without_axes(sums, summed), [last], 1), x.dtype)
