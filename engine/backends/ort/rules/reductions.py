"""Sums, extremes and norms along axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ....ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8
from ..builder import OnnxBuilder, Operand
from ..sizes import Size, compute, product, require, typical_of
from ..table import lowers
from ..tensors import ARITHMETIC, reduce, reduced_shape, require_dtype, reshape, take
from .arithmetic import floating, maximum, minimum, promoted

SHORT_SUM = 1024  # float32 holds this many terms; longer sums drift, so they use float64

Dims = Sequence[int] | int | None


def _axes(x: Operand, dims: Dims) -> list[int]:
    require(x.rank > 0, "a tensor must have an axis")
    if isinstance(dims, int):
        return [x.axis(dims)]
    return sorted(x.axis(dim) for dim in dims) if dims else list(range(x.rank))


def _count(x: Operand, axes: Sequence[int]) -> Size:
    return product(x.shape[axis] for axis in axes)


def float_sum(x: Operand, axes: Sequence[int], keepdim: bool, op: str = "ReduceSum") -> Operand:
    count = _count(x, axes)
    is_short = isinstance(count, int) and count <= SHORT_SUM
    return reduce(op, x if is_short else x.to(FLOAT64), axes, keepdim).to(FLOAT32)


def float_mean(x: Operand, axes: Sequence[int], keepdim: bool) -> Operand:
    sides = x.shape[2:]
    if x.rank == 4 and list(axes) == [2, 3] and max(map(typical_of, sides)) <= SHORT_SUM:
        # This operator has a blocked form. A rewrite has it sum one side at a time.
        require(compute(max, *sides) <= 8 * SHORT_SUM, "the image is too long")
        pooled = x.builder.emit("GlobalAveragePool", x, shape=(*x.shape[:2], 1, 1))
        return reshape(pooled, reduced_shape(x.shape, axes, keepdim))
    return float_sum(x, axes, keepdim) / _count(x, axes)


def _running_sum(x: Operand, axis: int) -> Operand:
    return x.builder.emit("CumSum", x, x.builder.tensor(axis, INT64), shape=x.shape)


def _dims_and_keepdim(options: tuple[Any, ...]) -> tuple[Dims, bool]:
    """From either `(dtype)` or `(dims, keepdim, dtype)`."""
    return (options[0], options[1]) if len(options) == 3 else (None, False)


@lowers("aten::sum")
def total(onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    dims, keepdim = _dims_and_keepdim(options)
    x, axes = promoted(onnx, x), _axes(x, dims)
    if x.dtype == FLOAT32:
        return float_sum(x, axes, keepdim)
    shape = reduced_shape(x.shape, axes, keepdim)
    for axis in reversed(axes):  # ReduceSum adds integers as float64, which rounds past 2**53
        x = take(_running_sum(x, axis), axis, onnx.tensor(-1, INT64))
    return reshape(x, shape)


@lowers("aten::mean")
def mean(onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    dims, keepdim = _dims_and_keepdim(options)
    return float_mean(floating(onnx, x), _axes(x, dims), keepdim)


@lowers("aten::cumsum")
def cumsum(onnx: OnnxBuilder, x: Operand, dim: int, dtype: Any) -> Operand:
    x = promoted(onnx, x)
    return _running_sum(x.to(FLOAT64) if x.dtype == FLOAT32 else x, x.axis(dim)).to(x.dtype)


@lowers("aten::var")
def variance(onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    dims, correction, keepdim = options if len(options) == 3 else (None, options[0], False)
    correction = 1 if correction is None else correction
    wide, axes = floating(onnx, x).to(FLOAT64), _axes(x, dims)
    count = _count(x, axes)
    require(count > correction, "there are too few elements")
    centred = wide - reduce("ReduceSum", wide, axes, True) / count
    return (reduce("ReduceSumSquare", centred, axes, keepdim) / (count - correction)).to(FLOAT32)


@lowers("aten::std")
def deviation(onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    return variance(onnx, x, *options).apply("Sqrt")


@lowers("aten::linalg_vector_norm", "aten::norm")
def norm(
    onnx: OnnxBuilder, x: Operand, order: Any, dims: Dims, keepdim: bool, dtype: Any = None
) -> Operand:
    require(order in (1, 2), "only the 1-norm and the 2-norm are supported")
    x, axes = floating(onnx, x), _axes(x, dims)
    count = _count(x, axes)
    require(count > 1, "torch does not square a lone element")
    if order == 1:
        return float_sum(x, axes, keepdim, "ReduceL1")
    return float_sum(x * x, axes, keepdim).apply("Sqrt")


def _comparable(onnx: OnnxBuilder, x: Operand) -> Operand:
    """`x` in a form whose extremes ONNX Runtime finds: it skips NaN, and slips on large int64."""
    if require_dtype(x.dtype, ARITHMETIC) == FLOAT32:
        onnx.decline_if_nan(x)
        return x
    wide = x.to(FLOAT64)
    onnx.decline_unless(wide.apply("Abs") < 2.0**53)
    return wide


def extreme(op: str, onnx: OnnxBuilder, x: Operand, dims: Dims, keepdim: bool) -> Operand:
    axes = _axes(x, dims)
    return reduce(f"Reduce{op}", _comparable(onnx, x), axes, keepdim).to(x.dtype)


def position(op: str, onnx: OnnxBuilder, x: Operand, dim: int | None, keepdim: bool) -> Operand:
    axes = _axes(x, dim)
    shape = reduced_shape(x.shape, axes, keepdim)
    x = reshape(x, [product(x.shape)]) if dim is None else x
    kept = reduced_shape(x.shape, axes[:1], True)
    found = onnx.emit(f"Arg{op}", _comparable(onnx, x), shape=kept, dtype=INT64, axis=axes[0])
    return reshape(found, shape)


def max_or_min(op: str, onnx: OnnxBuilder, x: Operand, *options: Any) -> Any:
    match options:
        case ():
            return extreme(op, onnx, x, None, False)
        case (other,):
            return (maximum if op == "Max" else minimum)(onnx, x, other)
    return extreme(op, onnx, x, *options), position(op, onnx, x, *options)


def any_or_all(
    op: str, onnx: OnnxBuilder, x: Operand, dim: int | None = None, keepdim: bool = False
) -> Operand:
    require(isinstance(x, Operand) and not isinstance(dim, list), "this overload has no lowering")
    flags = x.to(BOOL).to(UINT8)
    return reduce(f"Reduce{op}", flags, _axes(x, dim), keepdim).to(onnx.dtype)


for _name, _op in (("max", "Max"), ("min", "Min")):
    lowers(f"aten::{_name}")(partial(max_or_min, _op))
    lowers(f"aten::a{_name}")(partial(extreme, _op))
    lowers(f"aten::arg{_name}")(partial(position, _op))
lowers("aten::any")(partial(any_or_all, "Max"))
lowers("aten::all")(partial(any_or_all, "Min"))
