"""Reductions, and the normalisations that are made of them."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import FLOAT64, INT64, DType
from ..machine.elementary import exp, log, maximum, minimum, sqrt
from ..machine.values import Value, select
from ..program.builder import Builder
from ..program.sizes import Size, product
from ..program.statements import Reducer
from ..program.views import Storage, View
from .pointwise import square
from .registry import axes_of, axis_of, lowers, require, require_kind


def _lowest(dtype: DType) -> float:
    return {"f": -math.inf, "b": False}.get(dtype.kind, np.iinfo(np.int64).min)


def _highest(dtype: DType) -> float:
    return {"f": math.inf, "b": True}.get(dtype.kind, np.iinfo(np.int64).max)


SUM = Reducer(operator.add, lambda _: 0, widens=True)
_MAXIMUM = Reducer(maximum, _lowest)
_MINIMUM = Reducer(minimum, _highest)


def _reduced_axes(x: View, dim: Any) -> list[int]:
    return list(range(x.rank)) if dim in (None, []) else axes_of(dim, x.rank)


def _count(x: View, axes: list[int]) -> Size:
    return product(x.shape[axis] for axis in axes)


def _shaped(result: View, axes: list[int], keepdim: bool) -> View:
    return result if keepdim else result.without_axes(axes)


def _mean(builder: Builder, x: View, axes: list[int]) -> View:
    total = builder.reduce(SUM, x, axes)
    return builder.apply(operator.truediv, total, _count(x, axes), dtype=x.dtype)


def _reduce(
    reducer: Reducer,
    builder: Builder,
    x: View,
    dim: Any = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> View:
    axes = _reduced_axes(x, dim)
    return _shaped(builder.reduce(reducer, builder.cast(x, builder.dtype), axes), axes, keepdim)


lowers("aten::amax", by_name=True)(partial(_reduce, _MAXIMUM))
lowers("aten::amin", by_name=True)(partial(_reduce, _MINIMUM))


@lowers("aten::sum", by_name=True)
def total(builder: Builder, x: View, **options: Any) -> View:
    require_kind(builder.dtype, "fi")
    return _reduce(SUM, builder, x, **options)


def _any_or_all(reducer: Reducer, builder: Builder, x: View, **options: Any) -> View:
    require(options.get("dim") != [], "an empty list of dimensions has no lowering")
    return _reduce(reducer, builder, x, **options)


lowers("aten::any", by_name=True)(partial(_any_or_all, _MAXIMUM))
lowers("aten::all", by_name=True)(partial(_any_or_all, _MINIMUM))


def _position_if_found(x: Value, extreme: Value, position: Value) -> Value:
    return select(x.equals(extreme) | x.is_nan(), position, _highest(INT64))


def _extreme_and_index(
    reducer: Reducer, builder: Builder, x: View, dim: int | None, keepdim: bool = False
) -> tuple[View, View]:
    """The first index wins, and a NaN beats any number. An unused index is never computed."""
    require_kind(x.dtype, "fi")
    axis = axis_of(dim, x.rank)
    extreme = builder.reduce(reducer, x, [axis])
    shape = tuple(size if other == axis else 1 for other, size in enumerate(x.shape))
    positions = View.of_new_buffer(INT64, shape, Storage.POSITIONS)
    found = builder.map(_position_if_found, [x, extreme, positions], INT64)
    index = builder.reduce(_MINIMUM, found, [axis])
    return _shaped(extreme, [axis], keepdim), _shaped(index, [axis], keepdim)


def _extreme(
    reducer: Reducer, builder: Builder, x: View, other: View | None = None, **options: Any
) -> View | tuple[View, View]:
    """Along one dimension, of a whole tensor, or of two tensors element by element."""
    if options:
        return _extreme_and_index(reducer, builder, x, **options)
    if other is None:
        return _reduce(reducer, builder, x)
    return builder.apply(reducer.combine, x, other)


def _index_of_extreme(reducer: Reducer, *arguments: Any) -> View:
    return _extreme_and_index(reducer, *arguments)[1]


for _name, _reducer in (("max", _MAXIMUM), ("min", _MINIMUM)):
    lowers(f"aten::{_name}", by_name=True)(partial(_extreme, _reducer))
    lowers(f"aten::arg{_name}")(partial(_index_of_extreme, _reducer))


@lowers("aten::mean", by_name=True)
def mean(
    builder: Builder, x: View, dim: Any = None, keepdim: bool = False, dtype: int | None = None
) -> View:
    require_kind(builder.dtype, "f")
    axes = _reduced_axes(x, dim)
    return _shaped(_mean(builder, builder.cast(x, builder.dtype), axes), axes, keepdim)


def _squared_distance(x: Value, y: Value) -> Value:
    return square(x - y)


def _spread(
    is_deviation: bool,
    builder: Builder,
    x: View,
    dim: Any = None,
    unbiased: bool = True,
    correction: Any = None,
    keepdim: bool = False,
) -> View:
    """The variance or its root. Like torch it works in float64, where squares cannot overflow."""
    require_kind(x.dtype, "f")
    correction = int(unbiased) if correction is None else correction
    require(isinstance(correction, int), "the correction is not a constant int")
    axes, wide = _reduced_axes(x, dim), builder.cast(x, FLOAT64)
    freedom = _count(x, axes) - correction
    builder.assume.require_ordered(1, freedom)
    squares = builder.apply(_squared_distance, wide, _mean(builder, wide, axes), dtype=FLOAT64)
    sums = builder.reduce(SUM, squares, axes)
    variance = builder.apply(operator.truediv, sums, freedom, dtype=FLOAT64)
    result = builder.apply(sqrt, variance, dtype=FLOAT64) if is_deviation else variance
    return _shaped(builder.cast(result, x.dtype), axes, keepdim)


lowers("aten::var", by_name=True)(partial(_spread, False))
lowers("aten::std", by_name=True)(partial(_spread, True))


@lowers("aten::norm", "aten::linalg_vector_norm", by_name=True)
def norm(
    builder: Builder,
    x: View,
    dim: Any = None,
    keepdim: bool = False,
    dtype: int | None = None,
    **order: Any,
) -> View:
    """The two operators have different names for the order."""
    (exponent,) = order.values()
    require(exponent in (None, 1, 2, math.inf), "only the norms 1, 2 and inf have a lowering")
    axes = _reduced_axes(x, dim)
    if exponent in (None, 2):
        result = builder.apply(sqrt, builder.reduce(SUM, builder.apply(square, x), axes))
    else:
        reducer = SUM if exponent == 1 else _MAXIMUM
        result = builder.reduce(reducer, builder.apply(operator.abs, x), axes)
    return _shaped(result, axes, keepdim)


def _exp_of_difference(x: Value, y: Value) -> Value:
    return exp(x - y)


def _exponentials(builder: Builder, x: View, shift: View, axes: list[int]) -> tuple[View, View]:
    """exp(x - shift), and its sum."""
    terms = builder.apply(_exp_of_difference, x, shift)
    return terms, builder.reduce(SUM, terms, axes)


@lowers("aten::softmax", "aten::_softmax")
def softmax(builder: Builder, x: View, dim: int, dtype: Any = None) -> View:
    axes, x = axes_of(dim, x.rank), builder.cast(x, builder.dtype)
    terms, sums = _exponentials(builder, x, builder.reduce(_MAXIMUM, x, axes), axes)
    return builder.apply(operator.mul, terms, builder.apply(operator.truediv, 1, sums))


@lowers("aten::log_softmax", "aten::_log_softmax")
def log_softmax(builder: Builder, x: View, dim: int, dtype: Any = None) -> View:
    axes, x = axes_of(dim, x.rank), builder.cast(x, builder.dtype)
    peak = builder.reduce(_MAXIMUM, x, axes)
    _, sums = _exponentials(builder, x, peak, axes)
    shifted = builder.apply(operator.sub, x, peak)
    return builder.apply(operator.sub, shifted, builder.apply(log, sums))


def _zero_if_infinite(x: Value) -> Value:
    return select(abs(x).equals(math.inf), 0, x)


@lowers("aten::logsumexp")
def logsumexp(builder: Builder, x: View, dim: list[int], keepdim: bool) -> View:
    axes, x = _reduced_axes(x, dim), builder.cast(x, builder.dtype)
    shift = builder.apply(_zero_if_infinite, builder.reduce(_MAXIMUM, x, axes))
    _, sums = _exponentials(builder, x, shift, axes)
    return _shaped(builder.apply(operator.add, builder.apply(log, sums), shift), axes, keepdim)


def _inverse_deviation(variance: Value, eps: Value) -> Value:
    return 1 / sqrt(variance + eps)


def _standardized(x: Value, centre: Value, scale: Value) -> Value:
    return (x - centre) * scale


@lowers("aten::layer_norm")
def layer_norm(
    builder: Builder,
    x: View,
    shape: list[Size],
    weight: View | None,
    bias: View | None,
    eps: float,
    cudnn_enable: bool,
) -> View:
    axes = axes_of(list(range(-len(shape), 0)), x.rank)
    builder.assume.require_shape([x.shape[axis] for axis in axes], shape)
    centre = _mean(builder, x, axes)
    variance = _mean(builder, builder.apply(_squared_distance, x, centre), axes)
    scale = builder.apply(_inverse_deviation, variance, eps)
    result = builder.apply(_standardized, x, centre, scale)
    for formula, parameter in ((operator.mul, weight), (operator.add, bias)):
        if parameter is not None:
            builder.assume.require_shape(parameter.shape, shape)
            result = builder.apply(formula, result, parameter)
    return result
