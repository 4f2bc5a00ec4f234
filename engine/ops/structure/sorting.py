"""Sorting and order statistics. NaN counts as the largest value, and ties keep their order."""

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import FLOAT32, FLOAT64, INT64, Tensor, is_complex
from ..checks import check_allocation, check_same_dtype, require, widened, wrap_dim
from ..layouts import like_first
from ..registry import op
from .views import contiguous

Picked = tuple[Tensor, Tensor]

_RESULTS = ("values", "indices")
_PICKED = "(Tensor values, Tensor indices)"
_WORTH_PARTITIONING, _PARTS_FOR_EACH_PICK = 256, 8


def _rows(x: Tensor, dim: int) -> Tensor:
    """The tensor with `dim` last, in a dtype that NumPy orders well."""
    require(not is_complex(x.dtype), "complex numbers have no order")
    return widened(np.atleast_1d(x).swapaxes(wrap_dim(dim, x.ndim), -1))


def _filled_rows(x: Tensor, dim: int) -> Tensor:
    rows = _rows(x, dim)
    if not rows.shape[-1]:
        raise ExecutionError(f"Expected reduction dim {dim} to have non-zero size")
    return rows


def _pick(x: Tensor, dim: int, positions: Tensor, keepdim: bool = True) -> Picked:
    """The values and indices for positions within the `_rows` of `x`."""
    indices = contiguous(positions.swapaxes(dim, -1))
    values = contiguous(np.take_along_axis(np.atleast_1d(x), indices, dim))
    if keepdim and x.ndim:
        return values, indices
    return values.squeeze(dim), indices.squeeze(dim)


def _order(rows: Tensor, descending: bool = False) -> Tensor:
    if not descending:
        return rows.argsort(kind="stable")
    from_the_end = rows[..., ::-1].argsort(kind="stable")[..., ::-1]
    return np.asarray(rows.shape[-1] - 1 - from_the_end)


@op(
    f"aten::sort(Tensor self, int dim=-1, bool descending=False) -> {_PICKED}",
    out=_RESULTS,
    layout=like_first,
)
def sort(x: Tensor, dim: int, descending: bool) -> Picked:
    return _pick(x, dim, _order(_rows(x, dim), descending))


@op(
    "aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)"
    f" -> {_PICKED}",
    out=_RESULTS,
    layout=like_first,
)
def stable_sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> Picked:
    return sort(x, dim, descending)


@op("aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor", layout=like_first)
def argsort(x: Tensor, dim: int, descending: bool) -> Tensor:
    return contiguous(_order(_rows(x, dim), descending).swapaxes(dim, -1)).reshape(x.shape)


@op(
    "aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)"
    " -> Tensor",
    layout=like_first,
)
def stable_argsort(x: Tensor, stable: bool, dim: int, descending: bool) -> Tensor:
    return argsort(x, dim, descending)


@op("aten::msort(Tensor self) -> Tensor", out=True, layout=like_first)
def msort(x: Tensor) -> Tensor:
    return sort(x, 0, descending=False)[0]


def _places_of_best(rows: Tensor, k: int, largest: bool) -> Tensor:
    """Only those are sorted that reach the k-th best among the winners of a row's parts."""
    count, length = rows.shape
    parts = min(_PARTS_FOR_EACH_PICK * max(k, 16), length)
    folded = rows[:, : length - length % parts].reshape(count, length // parts, parts)
    rank = -k if largest else k - 1
    bound = np.partition(folded.max(1) if largest else folded.min(1), rank)[:, rank, None]
    row, place = np.divmod(np.flatnonzero(~(rows < bound if largest else rows > bound)), length)
    step = -1 if largest else 1  # Turned round twice, equal elements keep their order.
    order = np.lexsort((rows[row, place][::step], step * row[::step]))
    firsts = np.searchsorted(row, np.arange(count))
    return np.take(place[::step][order][::step], firsts[:, None] + np.arange(k))


@op(
    f"aten::topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) -> {_PICKED}",
    out=_RESULTS,
)
def topk(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> Picked:
    rows = _rows(x, dim)
    length = rows.shape[-1]
    require(0 <= k <= length, "selected index k out of range")
    if not x.ndim:
        return sort(x, dim, largest)
    if length < _WORTH_PARTITIONING or not k:
        return _pick(x, dim, _order(rows, largest)[..., :k])
    best = _places_of_best(rows.reshape(-1, length), k, largest)
    return _pick(x, dim, best.reshape(*rows.shape[:-1], k))


@op(
    f"aten::kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> {_PICKED}", out=_RESULTS
)
def kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> Picked:
    rows = _filled_rows(x, dim)
    require(1 <= k <= rows.shape[-1], "kthvalue(): selected number k out of range")
    return _pick(x, dim, _order(rows)[..., k - 1 : k], keepdim)


def _count_numbers(rows: Tensor) -> Tensor:
    counts: Tensor = (~np.isnan(rows)).sum(-1, keepdims=True)
    return counts


def _define_median(name: str, skips_nan: bool) -> None:
    @op(f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) -> {_PICKED}", out=_RESULTS)
    def median(x: Tensor, dim: int, keepdim: bool) -> Picked:
        rows = _filled_rows(x, dim)
        numbers = _count_numbers(rows)
        rank = np.maximum(numbers - 1, 0) // 2
        if not skips_nan:
            rank = np.where(numbers < rows.shape[-1], numbers, rank)  # the first NaN
        return _pick(x, dim, np.take_along_axis(_order(rows), rank, -1), keepdim)

    @op(f"aten::{name}(Tensor self) -> Tensor")
    def median_of_all(x: Tensor) -> Tensor:
        if not x.size:
            return np.array(np.nan).astype(x.dtype)
        return median(x.reshape(-1), 0, keepdim=False)[0]


_define_median("median", skips_nan=False)
_define_median("nanmedian", skips_nan=True)


@op(f"aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> {_PICKED}", out=_RESULTS)
def mode(x: Tensor, dim: int, keepdim: bool) -> Picked:
    """The last occurrence of the smallest of the most frequent values."""
    rows = _filled_rows(x, dim)
    order = _order(rows)
    ordered = np.take_along_axis(rows, order, -1)
    ranks = np.arange(rows.shape[-1])
    starts_run = ordered != np.roll(ordered, 1, -1)
    run_start = np.maximum.accumulate(np.where(starts_run, ranks, 0), -1)
    end_of_longest = (ranks - run_start).argmax(-1, keepdims=True)
    return _pick(x, dim, np.take_along_axis(order, end_of_longest, -1), keepdim)


def _values_at(ordered: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    def at(positions: Tensor) -> Tensor:
        return np.take_along_axis(ordered, positions.astype(INT64), -1)

    roundings = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
    if interpolation in roundings:
        return at(roundings[interpolation](ranks))
    require(interpolation in ("linear", "midpoint"), f"unknown interpolation {interpolation!r}")
    below, above = at(np.floor(ranks)), at(np.ceil(ranks))
    weight = ranks - np.floor(ranks) if interpolation == "linear" else np.full_like(ranks, 0.5)
    gap = above - below
    values: Tensor = np.where(weight < 0.5, below + weight * gap, above - gap * (1 - weight))
    return values


def _define_quantile(name: str, skips_nan: bool) -> None:
    options = 'int? dim=None, bool keepdim=False, *, str interpolation="linear"'

    @op(
        f"aten::{name}(Tensor self, Tensor q, {options}) -> Tensor",
        f"aten::{name}.scalar(Tensor self, float q, {options}) -> Tensor",
        out=True,
    )
    def quantile(
        x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
    ) -> Tensor:
        require(
            x.size and x.dtype in (FLOAT32, FLOAT64), f"{name}() needs a non-empty float tensor"
        )
        levels = q if isinstance(q, np.ndarray) else np.array(q, x.dtype)
        check_same_dtype(x, levels)
        require(levels.ndim <= 1, f"{name}() q must be a scalar or 1D tensor")
        require(((levels >= 0) & (levels <= 1)).all(), f"{name}() q must be in the range [0, 1]")
        reduced = range(x.ndim) if dim is None else [wrap_dim(dim, x.ndim)]
        shape = [1 if at in reduced else size for at, size in enumerate(x.shape)]
        check_allocation((levels.size, *shape), x.dtype)
        ordered = np.sort(x.reshape(-1) if dim is None else np.moveaxis(np.atleast_1d(x), dim, -1))
        numbers, length = _count_numbers(ordered), ordered.shape[-1]
        ranks = levels.reshape(-1) * np.maximum(numbers - 1, 0).astype(x.dtype)
        if not skips_nan:
            ranks = np.where(numbers < length, length - 1, ranks)
        if not keepdim:
            shape = [size for at, size in enumerate(x.shape) if at not in reduced]
        values = np.moveaxis(_values_at(ordered, ranks, interpolation), -1, 0)
        return np.asarray(values.reshape([*levels.shape, *shape]), order="C")


_define_quantile("quantile", skips_nan=False)
_define_quantile("nanquantile", skips_nan=True)
