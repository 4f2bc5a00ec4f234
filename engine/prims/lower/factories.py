"""Tensors made from numbers."""

from typing import Any

from ...ir.dtypes import FLOAT32, DType
from ...ir.refusal import require
from ...ir.sizes import Size, divide_up
from ..elementwise import convert, equal, select
from ..joins import concat
from ..sources import iota
from ..term import Term
from ..views import broadcast, new_axis, positions
from .operands import as_own_term, as_term, dtype_or, promoted
from .registry import lowers


def _filled(shape: Any, value: Any, code: int | None, default: DType) -> Term:
    return broadcast(as_term(value, dtype_or(code, default)), shape)


def _register_filled(name: str, value: int) -> None:
    lowers(name)(lambda shape, dtype, *_: _filled(shape, value, dtype, FLOAT32))
    lowers(f"{name}_like")(lambda x, dtype, *_: _filled(x.shape, value, dtype, x.dtype))
    lowers(f"new_{name}")(lambda x, shape, dtype, *_: _filled(shape, value, dtype, x.dtype))


_register_filled("zeros", 0)
_register_filled("empty", 0)
_register_filled("ones", 1)
lowers("full")(lambda shape, value, dtype, *_: _filled(shape, value, dtype, promoted(value)))
lowers("full_like")(lambda x, value, dtype, *_: _filled(x.shape, value, dtype, x.dtype))
lowers("new_full")(lambda x, shape, value, dtype, *_: _filled(shape, value, dtype, x.dtype))
lowers("fill")(lambda x, value: _filled(x.shape, value, None, x.dtype))
lowers("zero")(lambda x: _filled(x.shape, 0, None, x.dtype))
lowers("scalar_tensor")(lambda value, dtype, *_: _filled((), value, dtype, FLOAT32))
lowers("prim::NumToTensor")(as_own_term)


@lowers("tensor as_tensor", may_return_argument=True)
def tensor(data: Any, dtype: int | None, *options: Any) -> Term:
    """Torch builds it in the items' own dtype, so floats pass through float32."""
    if isinstance(data, list):
        require(data, "a tensor is empty")
        whole = concat([new_axis(tensor(item, None), 0) for item in data], 0)
    else:
        whole = as_term(data, promoted(data))
    return convert(whole, dtype_or(dtype, whole.dtype))


@lowers("arange")
def arange(*arguments: Any) -> Term:
    *bounds, dtype, _layout, _device, _pin_memory = arguments
    default = promoted(*bounds)
    bounds = [int(x) if isinstance(x, float) and x.is_integer() else x for x in bounds]
    require(all(isinstance(bound, Size) for bound in bounds), "a bound is not a whole number")
    start, end, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    require(step, "its step is zero")
    count = divide_up(end - start, step) if step > 0 else divide_up(start - end, -step)
    steps = iota(count) if step == 1 else iota(count) * step
    return convert(steps if start == 0 else steps + start, dtype_or(dtype, default))


@lowers("eye", by_name=True)
def eye(n: Size, m: Size | None = None, dtype: int | None = None, **options: Any) -> Term:
    shape = n, n if m is None else m
    return convert(equal(positions(shape, 0), positions(shape, 1)), dtype_or(dtype, FLOAT32))


def _above_diagonal(x: Term) -> Term:
    """How far each element of a matrix is."""
    return positions(x.shape, -1) - positions(x.shape, -2)


lowers("tril")(lambda x, k: select(_above_diagonal(x) <= k, x, as_term(0, x.dtype)))
lowers("triu")(lambda x, k: select(_above_diagonal(x) >= k, x, as_term(0, x.dtype)))
