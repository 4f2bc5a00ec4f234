"""Views of tensors, reads and writes of their elements, and reductions of one axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir import dtypes
from ....ir import types as script
from ....ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, is_floating
from ....ir.objects import Device
from ....ir.refusal import require
from ..machine.values import F64, I64, Value, select
from ..translation.formulas import conversion
from . import layout
from .code import Code
from .heap import new_sequence
from .numbers import range_length
from .pointwise import NUMBER_DTYPES, assign
from .rules import TENSOR, Known, compiles, known
from .sequences import bound_or, clamped, position_in, precedes
from .strided import Strided

_LITERAL_DTYPES = {**NUMBER_DTYPES, F64: FLOAT32}


def _axis(x: Strided, dim: Value) -> int:
    require(-x.rank <= known(dim) < x.rank, "a dimension is out of range")
    return int(known(dim) % x.rank)


def _known_int(code: Code, number: int) -> Known:
    return Known(code.integer(number), number)


def _as(dtype: DType, x: Strided, element: Value) -> Value:
    return conversion(x.dtype, dtype)(element)


def _widest(dtype: DType) -> DType:
    return FLOAT64 if is_floating(dtype) else BOOL if dtype == BOOL else INT64


compiles("dim", TENSOR)(lambda code, x: _known_int(code, x.rank))
compiles("prim::dtype", TENSOR)(lambda code, x: _known_int(code, dtypes.code_of_dtype(x.dtype)))
compiles("prim::device", TENSOR)(lambda code, x: Device.parse("cpu"))
compiles("detach", TENSOR)(lambda code, x: x.viewed(0, x.axes))


@compiles("size", TENSOR)
def _size(code: Code, x: Strided, dim: Value | None = None) -> Value:
    if dim is not None:
        return x.axes[_axis(x, dim)][0]
    result = new_sequence(code, script.ListType(script.INT), x.rank)
    for place, (size, _) in enumerate(x.axes):
        result.put(place, size)
    return result


compiles("len", TENSOR)(lambda code, x: _size(code, x, _known_int(code, 0)))


@compiles("numel", TENSOR)
def _numel(code: Code, x: Strided) -> Value:
    count = code.integer(1)
    for size, _ in x.axes:
        count *= size
    return count


@compiles("select", TENSOR)
def _select(code: Code, x: Strided, dim: Value, index: Value) -> Strided:
    axis = _axis(x, dim)
    return x.selected(axis, position_in(code, index, x.axes[axis][0]))


@compiles("slice", TENSOR)
def _slice(code: Code, x: Strided, dim: Value, start: Any, end: Any, step: Value) -> Strided:
    axes = list(x.axes)
    size, stride = axes[axis := _axis(x, dim)]
    start, end = clamped(bound_or(start, code.integer(0)), size), clamped(bound_or(end, size), size)
    code.require(step > 0)
    count = range_length(code, start, end, step)
    axes[axis] = count, stride * select(count > 1, step, 1)
    return x.viewed(select(count > 0, start * stride, 0), axes)


@compiles("item ScalarImplicit", TENSOR)
def _item(code: Code, x: Strided) -> Value:
    code.require(_numel(code, x).equals(1))
    return _as(_widest(x.dtype), x, x.load())


@compiles("Int", TENSOR)
def _to_int(code: Code, x: Strided) -> Value:
    number = _item(code, x)
    if number.type != F64:
        return number.to(I64)
    code.require(abs(number) < 2.0**63)
    return number.cast("fptosi", I64)


compiles("Float", TENSOR)(lambda code, x: _item(code, x).to(F64))
compiles("Bool is_nonzero", TENSOR)(lambda code, x: _item(code, x).differs(0))


@compiles("prim::tolist", TENSOR)
def _to_list(code: Code, x: Strided, rank: Value, element_code: Value) -> Value:
    place = [INT64, FLOAT64, BOOL].index(_widest(x.dtype))
    require((known(rank), known(element_code)) == (x.rank, place), "its annotation does not fit")
    if x.rank == 0:
        return _item(code, x)
    kind: script.Type = [script.INT, script.FLOAT, script.BOOL][place]
    for _ in x.axes:
        kind = script.ListType(kind)
    result = new_sequence(code, kind, x.axes[0][0])
    with code.each(result.length) as index:
        result.put(
            index, _to_list(code, x.selected(0, index), _known_int(code, x.rank - 1), element_code)
        )
    return result


def _is_finite(number: Value) -> Value:
    return abs(number.to(F64)) < float("inf")


def _of_number(code: Code, number: Value, dtype: DType) -> Strided:
    """Only conversions that cannot fail."""
    own = NUMBER_DTYPES.get(number.type)
    require(own is not None and dtype in layout.DTYPES, "it makes a tensor of something else")
    element = conversion(own, dtype)(number)
    if is_floating(dtype):
        fits = _is_finite(conversion(dtype, FLOAT64)(element)) | ~_is_finite(number)
    else:
        fits = conversion(dtype, own)(element).equals(number)
    code.require(fits, "a number does not fit the dtype of its tensor")
    return Strided(code, dtype, None, element)


@compiles("tensor", TENSOR)
def _tensor(code: Code, number: Value, dtype: Any, device: Any, requires_grad: Value) -> Strided:
    require(str(known(device) or "cpu") == "cpu" and not known(requires_grad), "it has options")
    own = _LITERAL_DTYPES.get(number.type, INT64)
    return _of_number(code, number, own if dtype is None else dtypes.dtype_of_code(known(dtype)))


compiles("prim::NumToTensor", TENSOR)(lambda code, x: _of_number(code, x, NUMBER_DTYPES[x.type]))


def _cloned(x: Strided) -> Strided:
    return Strided.computed(x.code, x.dtype, x.length, x.at)


@compiles("clone", TENSOR)
def _clone(code: Code, x: Strided, memory_format: Any) -> Strided:
    require(memory_format is None, "it has options")
    return _cloned(x)


@compiles("copy_", TENSOR)
def _copy(code: Code, target: Strided, source: Any, non_blocking: Any = None) -> Strided:
    require(isinstance(source, Strided) and source.rank <= target.rank, "its source does not fit")
    return assign(target, _cloned(source))


@compiles("fill_", TENSOR)
def _fill(code: Code, target: Strided, value: Any) -> Strided:
    require(not isinstance(value, Strided), "it fills with a tensor")
    return assign(target, _of_number(code, value, target.dtype))


def _indexed(x: Strided, indices: Any) -> Strided:
    """The view that indices without axes pick."""
    require(isinstance(indices, list) and len(indices) <= x.rank, "its indices are not at hand")
    for axis, index in reversed(list(enumerate(indices))):
        if index is not None:
            require(index.rank == 0 and index.dtype == INT64, "an index is no single int64")
            x = x.selected(axis, position_in(x.code, index.load(), x.axes[axis][0]))
    return x


@compiles("index", TENSOR)
def _index(code: Code, x: Strided, indices: Any) -> Strided:
    index = indices[0] if isinstance(indices, list) and len(indices) == 1 else None
    if index is None or index.rank != 1 or x.rank != 1:
        return _cloned(_indexed(x, indices))
    size = x.axes[0][0]
    if index.dtype == BOOL:
        return _masked(code, x, index, size)
    require(index.dtype == INT64, "its index is neither of int64 nor a mask")
    return Strided.computed(
        code, x.dtype, index.length, lambda i: x.at(position_in(code, index.at(i), size))
    )


def _masked(code: Code, x: Strided, mask: Strided, size: Value) -> Strided:
    code.require(mask.axes[0][0].equals(size))
    kept, count = Strided.empty(code, x.dtype, size), code.variable(0)
    with code.each(size) as index:
        kept.selected(0, count.get()).store(x.at(index))
        count.add(mask.at(index).to(I64))
    return kept.viewed(0, [(count.get(), kept.axes[0][1])])


@compiles("index_put_", TENSOR)
def _index_put(code: Code, x: Strided, indices: Any, values: Strided, accumulate: Value) -> Strided:
    require(not known(accumulate) and values.dtype == x.dtype, "it accumulates or converts")
    _copy(code, _indexed(x, indices), values)
    return x


def _reduced_length(x: Strided, dim: Any, keepdim: Any) -> Value:
    dims = known(dim)
    is_whole = dims in (None, 0, -1, [0], [-1]) and not known(keepdim)
    require(is_whole and x.length is not None, "script code reduces only one axis, to no axes")
    return x.axes[0][0]


def _extreme(
    is_least: bool, code: Code, x: Strided, dim: Any = None, keepdim: Any = None
) -> tuple[Strided, Strided]:
    """The first such element, and its index."""
    length, wide = _reduced_length(x, dim, keepdim), _widest(x.dtype)
    code.require(length > 0)
    place, best = code.variable(0), code.variable(_as(wide, x, x.load()))
    with code.each(length) as index:
        pair = _as(wide, x, x.selected(0, index).load()), best.get()
        with code.when(precedes(code, *(pair if is_least else pair[::-1]))):
            place.set(index)
            best.set(pair[0])
    return _cloned(x.selected(0, place.get())), Strided(code, INT64, None, place.get())


def _register_extreme(name: str, find: Callable[..., tuple[Strided, Strided]]) -> None:
    @compiles(name, TENSOR)
    def value(code: Code, x: Strided, *options: Any) -> Any:
        return find(code, x, *options) if options else find(code, x)[0]

    @compiles(f"arg{name}", TENSOR)
    def index(code: Code, x: Strided, dim: Any, keepdim: Any) -> Strided:
        require(x.dtype != BOOL, "it is not defined for bools")
        return find(code, x, dim, keepdim)[1]


_register_extreme("min", partial(_extreme, True))
_register_extreme("max", partial(_extreme, False))


def _total(x: Strided, length: Value, dtype: DType, count: Callable[[Value], Value]) -> Value:
    total = x.code.variable(conversion(INT64, dtype)(x.code.integer(0)))
    with x.code.each(length) as index:
        total.add(count(x.selected(0, index).load()))
    return total.get()


@compiles("sum", TENSOR)
def _sum(code: Code, x: Strided, *options: Any) -> Strided:
    *dim_and_keepdim, dtype = options
    require(dtype is None, "it has options")
    length = _reduced_length(x, *(dim_and_keepdim or [None, None]))
    wide, result = (FLOAT64, x.dtype) if is_floating(x.dtype) else (INT64, INT64)
    total = _total(x, length, wide, partial(_as, wide, x))
    return Strided(code, result, None, conversion(wide, result)(total))


def _count_true(x: Strided) -> Value:
    require(x.dtype == BOOL, "it is compiled only for bools")
    return _total(x, _reduced_length(x, None, None), INT64, lambda flag: flag.to(I64))


compiles("any", TENSOR)(lambda code, x: Strided(code, BOOL, None, _count_true(x) > 0))
compiles("all", TENSOR)(lambda code, x: Strided(code, BOOL, None, _count_true(x).equals(x.length)))
