"""`grid_sample` of images: a gather for each of the pixels around a point."""

from typing import Any

from ...ir.dtypes import INT64
from ...ir.refusal import require
from ...ir.sizes import Size, require_same
from ..elementwise import Convert, checked, clamp, convert, floor, is_finite, rint, select, widen
from ..indexing import gather
from ..term import Term
from ..views import move_axes, new_axis, positions, selected
from .registry import lowers

_LINEAR, _NEAREST = range(2)
_ZEROS, _BORDER = range(2)


def _taps(place: Term, size: Size, mode: int, padding: int, corners: bool) -> list[tuple[Any, ...]]:
    """Along one axis, each pixel's index, whether it lies in the image, and its weight."""
    place = checked(place, is_finite(place), "a point of the grid is not finite") + 1
    place = place * (place.like(size - 1) / 2) if corners else place * (place.like(size) / 2) - 0.5
    place = clamp(place, 0, size - 1) if padding == _BORDER else place
    low = rint(place) if mode == _NEAREST else floor(place)
    pairs = [(low, low.like(1))]
    if mode == _LINEAR:
        pairs = [(low, 1 - (place - low)), (low + 1, place - low)]
    return [
        (Convert(INT64)(clamp(at, 0, size - 1)), (at >= 0) & (at < size), weight)
        for at, weight in pairs
    ]


@lowers("grid_sampler grid_sampler_2d")
def grid_sample(x: Term, grid: Term, mode: int, padding: int, corners: bool) -> Term:
    require(x.ndim == 4 and mode in (_LINEAR, _NEAREST), "this form has no lowering")
    require(padding in (_ZEROS, _BORDER), "reflection has no lowering")
    require_same(grid.shape[0], x.shape[0])
    require_same(grid.shape[3], 2)
    pixels, batch = move_axes(widen(x), [1], 3), positions(grid.shape[:3], 0)
    columns, rows = (
        _taps(selected(widen(grid), 3, axis), x.shape[3 - axis], mode, padding, corners)
        for axis in (0, 1)
    )
    first, *rest = (
        select(new_axis(has_row & has_column, 3), gather(pixels, batch, row, column), 0)
        * new_axis(share * weight, -1)
        for row, has_row, share in rows
        for column, has_column, weight in columns
    )
    return convert(move_axes(sum(rest, first), [3], 1), x.dtype)
