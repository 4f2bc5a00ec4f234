"""Sums, extremes, moments, norms and running totals."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import BOOL, FLOAT64, INT64, UINT8, DType, is_floating
from ...ir.refusal import require
from ...ir.sizes import product
from .. import elementwise as ew
from ..composites import Softmax
from ..elementwise import convert, equal, is_nan, maximum, minimum, select, widen
from ..reductions import Scan, highest, mean, reduce, total
from ..term import Elementwise, Term, add, multiply
from ..views import positions, reshape, without_axes
from .operands import as_term, as_wide, axes_of, axis_of, dtype_or, promoted
from .registry import lowers


def _reduced_axes(x: Term, dim: Any) -> list[int]:
    return list(range(x.ndim)) if dim in (None, []) or not x.ndim else axes_of(dim, x.ndim)


def _finished(result: Term, axes: list[int], keepdim: bool, dtype: DType) -> Term:
    result = convert(result, dtype)
    return result if keepdim else without_axes(result, axes)


def _reduce(combiner: Elementwise, dtype: DType, x: Term, dim: Any, keepdim: bool) -> Term:
    axes = _reduced_axes(x, dim)
    return _finished(reduce(combiner, as_wide(x, dtype), axes), axes, keepdim, dtype)


def _sum_dtype(x: Term, code: int | None) -> DType:
    return dtype_or(code, x.dtype if is_floating(x.dtype) else INT64)


def _accumulate(
    combiner: Elementwise, x: Term, dim: Any = None, keepdim: bool = False, dtype: int | None = None
) -> Term:
    return _reduce(combiner, _sum_dtype(x, dtype), x, dim, keepdim)


def _running(combiner: Elementwise, x: Term, dim: int, dtype: int | None) -> Term:
    result = _sum_dtype(x, dtype)
    return convert(Scan(combiner, axis_of(dim, x.ndim))(as_wide(x, result)), result)


def _any_or_all(combiner: Elementwise, x: Term, dim: Any = None, keepdim: bool = False) -> Term:
    require(dim != [], "an empty list of dimensions has no lowering")
    return convert(_reduce(combiner, BOOL, x, dim, keepdim), UINT8 if x.dtype == UINT8 else BOOL)


lowers("sum", by_name=True)(partial(_accumulate, add))
lowers("prod", by_name=True)(partial(_accumulate, multiply))
lowers("cumsum")(partial(_running, add))
lowers("cumprod")(partial(_running, multiply))
lowers("amax")(lambda x, dim, keepdim: _reduce(maximum, x.dtype, x, dim, keepdim))
lowers("amin")(lambda x, dim, keepdim: _reduce(minimum, x.dtype, x, dim, keepdim))
lowers("count_nonzero")(lambda x, dim: _accumulate(add, convert(x, BOOL), dim))
lowers("any", by_name=True)(partial(_any_or_all, maximum))
lowers("all", by_name=True)(partial(_any_or_all, minimum))


@lowers("aminmax")
def aminmax(x: Term, dim: int | None, keepdim: bool) -> tuple[Term, ...]:
    return tuple(_reduce(combiner, x.dtype, x, dim, keepdim) for combiner in (minimum, maximum))


def _extreme_and_index(
    combiner: Elementwise, x: Term, dim: int, keepdim: bool
) -> tuple[Term, Term]:
    """The first index wins, and a NaN beats any number."""
    axis, wide = axis_of(dim, x.ndim), widen(x)
    extreme = reduce(combiner, wide, [axis])
    is_found = equal(wide, extreme) | is_nan(wide)
    places = select(is_found, positions(x.shape, axis), np.iinfo(INT64).max)
    index = reduce(minimum, places, [axis])
    return _finished(extreme, [axis], keepdim, x.dtype), _finished(index, [axis], keepdim, INT64)


def _extreme(combiner: Elementwise, x: Term, other: Term | None = None, **along: Any) -> Any:
    """Along one dimension, of a whole tensor, or of two tensors element by element."""
    if along:
        return _extreme_and_index(combiner, x, **along)
    if other is None:
        return _reduce(combiner, x.dtype, x, None, False)
    dtype = promoted(x, other)
    return convert(combiner(as_wide(x, dtype), as_wide(other, dtype)), dtype)


def _index_of_extreme(combiner: Elementwise, x: Term, dim: int | None, keepdim: bool) -> Term:
    if dim is not None:
        return _extreme_and_index(combiner, x, dim, keepdim)[1]
    index = _extreme_and_index(combiner, reshape(x, [x.numel]), 0, False)[1]
    return reshape(index, [1] * x.ndim) if keepdim else index


for _name, _combiner in (("max", maximum), ("min", minimum)):
    lowers(_name, by_name=True)(partial(_extreme, _combiner))
    lowers(f"arg{_name}")(partial(_index_of_extreme, _combiner))


@lowers("mean", by_name=True)
def average(x: Term, dim: Any = None, keepdim: bool = False, dtype: int | None = None) -> Term:
    axes, result = _reduced_axes(x, dim), dtype_or(dtype, x.dtype)
    return _finished(mean(as_wide(x, result), axes), axes, keepdim, result)


def _spread(
    is_deviation: bool,
    x: Term,
    dim: Any = None,
    unbiased: bool = True,
    correction: Any = None,
    keepdim: bool = False,
) -> Term:
    """The variance or its root. Like torch it works in float64, where squares cannot overflow."""
    correction = int(unbiased) if correction is None else correction
    correction = int(correction) if correction in (0, 1) else correction
    require(isinstance(correction, int), "the correction is not a constant int")
    axes, wide = _reduced_axes(x, dim), convert(x, FLOAT64)
    freedom = product(x.shape[axis] for axis in axes) - correction
    require(freedom >= 1, "it has no degree of freedom")
    centred = wide - mean(wide, axes)
    variance = total(centred * centred, axes) / freedom
    return _finished(ew.sqrt(variance) if is_deviation else variance, axes, keepdim, x.dtype)


lowers("var", by_name=True)(partial(_spread, False))
lowers("std", by_name=True)(partial(_spread, True))


def _spread_and_mean(is_deviation: bool, x: Term, **options: Any) -> tuple[Term, Term]:
    centre = average(x, options.get("dim"), options.get("keepdim", False))
    return _spread(is_deviation, x, **options), centre


lowers("var_mean", by_name=True)(partial(_spread_and_mean, False))
lowers("std_mean", by_name=True)(partial(_spread_and_mean, True))


@lowers("norm linalg_vector_norm", by_name=True)
def norm(
    x: Term, dim: Any = None, keepdim: bool = False, dtype: int | None = None, **order: Any
) -> Term:
    """The two operators have different names for the order."""
    (exponent,) = order.values()
    require(exponent is None or isinstance(exponent, int | float), "its order is no constant")
    axes, result = _reduced_axes(x, dim), dtype_or(dtype, x.dtype)
    wide = as_wide(x, result)
    if exponent not in (None, 1, 2, math.inf):
        require(0 < exponent < math.inf, "only norms of a positive order have a lowering")
        powers = total(ew.power(abs(wide), exponent), axes)
        return _finished(ew.power(powers, 1 / exponent), axes, keepdim, result)
    if exponent in (None, 2) and any(x.shape[axis] != 1 for axis in axes):
        return _finished(ew.sqrt(total(wide * wide, axes)), axes, keepdim, result)
    return _finished(
        reduce(add if exponent == 1 else maximum, abs(wide), axes), axes, keepdim, result
    )


@lowers("linalg_norm")
def linalg_norm(
    x: Term, order: Any, dim: list[int] | None, keepdim: bool, dtype: int | None
) -> Term:
    is_vector = x.ndim == 1 if dim is None else len(dim) == 1
    require(order is None or is_vector, "the norms of matrices have no lowering")
    return norm(x, dim, keepdim, dtype, order=order)


def _softmax(
    is_log: bool, x: Term, dim: int, dtype: Any = None, half_to_float: bool = False
) -> Term:
    result = dtype_or(dtype, x.dtype)
    return convert(Softmax(axis_of(dim, x.ndim), is_log)(as_wide(x, result)), result)


lowers("softmax _softmax", by_name=True)(partial(_softmax, False))
lowers("log_softmax _log_softmax", by_name=True)(partial(_softmax, True))


@lowers("_safe_softmax")
def safe_softmax(x: Term, dim: int, dtype: int | None) -> Term:
    """A row that is all masked gives zeros."""
    result = _softmax(False, x, dim, dtype)
    is_masked = equal(highest(widen(x), [axis_of(dim, x.ndim)]), -math.inf)
    return select(is_masked, as_term(0, result.dtype), result)


@lowers("logsumexp")
def logsumexp(x: Term, dim: list[int], keepdim: bool) -> Term:
    axes, wide = _reduced_axes(x, dim), widen(x)
    peak = highest(wide, axes)
    shift = select(equal(abs(peak), math.inf), 0, peak)
    return _finished(ew.log(total(ew.exp(wide - shift), axes)) + shift, axes, keepdim, x.dtype)
