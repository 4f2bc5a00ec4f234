"""Views of tensors, and the ways between tensors and script numbers."""

from functools import partial
from typing import Any

from ....ir import dtypes
from ....ir import types as script
from ....ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, is_floating
from ....ir.objects import Device
from ....ir.refusal import require
from ....ops.promotion import can_cast
from ....prims.lower.calls import mapped
from ..machine.values import F64, I64, Value, select
from ..translation.formulas import conversion
from . import layout
from .code import Code, Object
from .heap import new_sequence
from .numbers import range_length
from .pointwise import NUMBER_DTYPES, assign
from .rules import TENSOR, Known, compiles, known
from .sequences import bound_or, clamped, position_in
from .strided import Strided

_LITERAL_DTYPES = {**NUMBER_DTYPES, F64: FLOAT32}
_LIST_ITEMS = {INT64: script.INT, FLOAT64: script.FLOAT, BOOL: script.BOOL}
_HAS_OPTIONS = "script code does not take its options"


def _known_int(code: Code, number: int) -> Known:
    return Known(code.integer(number), number)


def widest(dtype: DType) -> DType:
    return FLOAT64 if is_floating(dtype) else BOOL if dtype == BOOL else INT64


def as_number(x: Strided) -> Value:
    """Its first element."""
    return conversion(x.dtype, widest(x.dtype))(x.load())


compiles("dim", TENSOR)(lambda code, x: _known_int(code, x.rank))
compiles("len", TENSOR)(lambda code, x: x.sizes[x.axis(0)])
compiles("numel", TENSOR)(lambda code, x: x.numel)
compiles("prim::dtype", TENSOR)(lambda code, x: _known_int(code, dtypes.code_of_dtype(x.dtype)))
compiles("prim::device", TENSOR)(lambda code, x: Device.parse("cpu"))
compiles("detach", TENSOR)(lambda code, x: x.viewed(0, x.axes))


@compiles("size", TENSOR)
def _size(code: Code, x: Strided, dim: Value | None = None) -> Value:
    if dim is not None:
        return x.sizes[x.axis(known(dim))]
    result = new_sequence(code, script.ListType(script.INT), x.rank)
    for place, size in enumerate(x.sizes):
        result.put(place, size)
    return result


@compiles("select", TENSOR)
def _select(code: Code, x: Strided, dim: Value, index: Value) -> Strided:
    axis = x.axis(known(dim))
    return x.selected(axis, position_in(code, index, x.sizes[axis]))


@compiles("slice", TENSOR)
def _slice(code: Code, x: Strided, dim: Value, start: Any, end: Any, step: Value) -> Strided:
    axes, axis = list(x.axes), x.axis(known(dim))
    size, stride = axes[axis]
    start, end = clamped(bound_or(start, code.integer(0)), size), clamped(bound_or(end, size), size)
    code.require(step > 0)
    count = range_length(code, start, end, step)
    axes[axis] = count, stride * select(count > 1, step, 1)
    return x.viewed(select(count > 0, start * stride, 0), axes)


@compiles("unsqueeze", TENSOR)
def _unsqueeze(code: Code, x: Strided, dim: Value) -> Strided:
    axis, added = x.axis(known(dim), extra=1), (code.integer(1), code.integer(x.dtype.itemsize))
    return x.viewed(0, [*x.axes[:axis], added, *x.axes[axis:]])


@compiles("squeeze", TENSOR)
def _squeeze(code: Code, x: Strided, dim: Value) -> Strided:
    require(isinstance(dim, Known), _HAS_OPTIONS)
    axis = x.axis(known(dim))
    code.require(x.sizes[axis].equals(1), "it squeezes an axis that is longer than one")
    return x.selected(axis, code.integer(0))


@compiles("view reshape prim::StrictView flatten", TENSOR)
def _as_one_axis(code: Code, x: Strided, *options: Any) -> Strided:
    """Only of a tensor whose other axes have one element, as that of `nonzero`."""
    require(mapped(known, options) in (([-1],), (0, -1)), _HAS_OPTIONS)
    x = x if x.rank else _unsqueeze(code, x, _known_int(code, 0))
    code.require(x.numel.equals(x.sizes[0]), "it flattens a tensor with several long axes")
    return x.viewed(0, x.axes[:1])


@compiles("transpose", TENSOR)
def _transpose(code: Code, x: Strided, first: Value, second: Value) -> Strided:
    axes, a, b = list(x.axes), x.axis(known(first)), x.axis(known(second))
    axes[a], axes[b] = axes[b], axes[a]
    return x.viewed(0, axes)


@compiles("item ScalarImplicit", TENSOR)
def _item(code: Code, x: Strided) -> Value:
    code.require(x.numel.equals(1))
    return as_number(x)


@compiles("Int", TENSOR)
def _to_int(code: Code, x: Strided) -> Value:
    number = _item(code, x)
    if number.type != F64:
        return number.to(I64)
    code.require(abs(number) < 2.0**63)
    return number.cast("fptosi", I64)


@compiles("IntImplicit", TENSOR)
def _as_index(code: Code, x: Strided) -> Value:
    require(x.rank == 0 and x.dtype.kind in "iu", "it is no single integer")
    return as_number(x)


compiles("Float", TENSOR)(lambda code, x: _item(code, x).to(F64))
compiles("Bool is_nonzero", TENSOR)(lambda code, x: _item(code, x).differs(0))


@compiles("prim::tolist", TENSOR)
def _to_list(code: Code, x: Strided, rank: Value, element_code: Value) -> Value:
    place = list(_LIST_ITEMS).index(widest(x.dtype))
    require((known(rank), known(element_code)) == (x.rank, place), "its annotation does not fit")
    return _nested_list(code, x)


def _nested_list(code: Code, x: Strided) -> Value:
    if x.rank == 0:
        return as_number(x)
    kind: script.Type = _LIST_ITEMS[widest(x.dtype)]
    for _ in x.axes:
        kind = script.ListType(kind)
    result = new_sequence(code, kind, x.sizes[0])
    with code.each(result.length) as index:
        result.put(index, _nested_list(code, x.selected(0, index)))
    return result


def _is_finite(number: Value) -> Value:
    return abs(number.to(F64)) < float("inf")


def _exactly(code: Code, number: Value, own: DType, dtype: DType) -> Value:
    """A conversion that declines where it loses more than precision."""
    require(dtype in layout.DTYPES, f"there is no compiled arithmetic on {dtype}")
    element = conversion(own, dtype)(number)
    if is_floating(dtype):
        before = conversion(own, FLOAT64)(number)
        fits = _is_finite(conversion(dtype, FLOAT64)(element)) | ~_is_finite(before)
    elif is_floating(own) and dtype == INT64:
        fits = abs(conversion(own, FLOAT64)(number)) < 2.0**63
    else:
        fits = conversion(dtype, own)(element).equals(number) | code.flag(dtype == BOOL)
    code.require(fits, "a number does not fit the dtype of its tensor")
    return element


def _of_number(code: Code, number: Value, dtype: DType) -> Strided:
    require(number.type in NUMBER_DTYPES, "it makes a tensor of something else")
    return Strided(code, dtype, None, _exactly(code, number, NUMBER_DTYPES[number.type], dtype))


def _dtype_or(code: Any, default: DType, *placement: Any) -> DType:
    require(all(str(known(x) or "cpu") == "cpu" for x in placement), _HAS_OPTIONS)
    return default if code is None else dtypes.dtype_of_code(known(code))


@compiles("tensor", TENSOR)
def _tensor(code: Code, data: Any, dtype: Any, *placement: Any) -> Strided:
    require(isinstance(data, Value), "it makes a tensor of a constant list")
    if not isinstance(data, Object):
        return _of_number(code, data, _dtype_or(dtype, _LITERAL_DTYPES[data.type], *placement))
    require(layout.is_number(data.element), "it makes a tensor of nested lists")
    own = FLOAT32 if data.element is script.FLOAT else INT64 if data.element is script.INT else BOOL
    chosen = _dtype_or(dtype, own, *placement)
    return Strided.computed(
        code, chosen, [data.length], lambda at: _of_number(code, data.get(at[0]), chosen).load()
    )


compiles("prim::NumToTensor", TENSOR)(lambda code, x: _of_number(code, x, NUMBER_DTYPES[x.type]))


@compiles("full", TENSOR)
def _full(code: Code, sizes: Any, number: Value, dtype: Any, *placement: Any) -> Strided:
    require(isinstance(sizes, list), "its rank is known only at run time")
    filler = _of_number(code, number, _dtype_or(dtype, _LITERAL_DTYPES[number.type], *placement))
    return Strided.computed(code, filler.dtype, list(map(code.integer, sizes)), filler.at)


def _filled_with(number: float, code: Code, sizes: Any, *options: Any) -> Strided:
    return _full(code, sizes, code.constant(F64, number), *options)


compiles("zeros", TENSOR)(partial(_filled_with, 0))
compiles("ones", TENSOR)(partial(_filled_with, 1))


@compiles("to", TENSOR)
def _to(code: Code, x: Strided, dtype: Any, *options: Any) -> Strided:
    require(isinstance(dtype, Known) and len(options) == 3, _HAS_OPTIONS)
    if (chosen := _dtype_or(dtype, x.dtype, *options)) == x.dtype:
        return x
    return Strided.computed(
        code, chosen, x.sizes, lambda at: _exactly(code, x.element(at).load(), x.dtype, chosen)
    )


@compiles("clone", TENSOR)
def _clone(code: Code, x: Strided, memory_format: Any) -> Strided:
    require(memory_format is None, _HAS_OPTIONS)
    return x.cloned()


@compiles("copy_", TENSOR)
def _copy(code: Code, target: Strided, source: Any, non_blocking: Any = None) -> Strided:
    require(isinstance(source, Strided), "its source is no tensor")
    return assign(target, source.cloned())


@compiles("prim::AsInPlace", TENSOR)
def _as_in_place(code: Code, result: Strided, target: Strided) -> Strided:
    require(can_cast(result.dtype, target.dtype), "the result cannot be stored in place")
    return assign(Strided.empty(code, target.dtype, target.sizes), result)


@compiles("fill_", TENSOR)
def _fill(code: Code, target: Strided, value: Any) -> Strided:
    require(not isinstance(value, Strided), "it fills with a tensor")
    return assign(target, _of_number(code, value, target.dtype))
