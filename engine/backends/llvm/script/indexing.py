"""Reads and writes of tensors at indices and under masks."""

from collections.abc import Callable
from typing import Any

from ....ir import types as script
from ....ir.dtypes import BOOL, INT64
from ....ir.refusal import require
from ..machine.values import I64, Value
from .code import Code, Object
from .heap import new_sequence
from .pointwise import assign
from .rules import TENSOR, compiles, known
from .sequences import position_in
from .strided import Indices, Strided, each_index
from .tensors import as_number


def _true_places(code: Code, flags: Strided) -> Strided:
    require(flags.rank == 1, "script code takes only masks with one axis")
    places, count = Strided.empty(code, INT64, flags.sizes), code.variable(0)
    with code.each(flags.sizes[0]) as index:
        places.selected(0, count.get()).store(index)
        count.add(as_number(flags.selected(0, index)).differs(0).to(I64))
    return places.viewed(0, [(count.get(), places.axes[0][1])])


@compiles("nonzero", TENSOR)
def _nonzero(code: Code, flags: Strided) -> Strided:
    places = _true_places(code, flags)
    return places.viewed(0, [*places.axes, (code.integer(1), places.axes[0][1])])


@compiles("where nonzero_numpy", TENSOR)
def _where(code: Code, flags: Strided) -> Object:
    result = new_sequence(code, script.ListType(script.TENSOR), 1)
    result.put(0, _true_places(code, flags).boxed())
    return result


def _indexed(x: Strided, indices: Any) -> tuple[list[Value], Callable[[Indices], Strided]]:
    """The sizes of `x[indices]`, and the element of `x` at each place in that."""
    code = x.code
    require(isinstance(indices, list) and len(indices) <= x.rank, "its indices are not at hand")
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    are_plain = all(i.dtype == INT64 or (i.dtype == BOOL and i.rank) for _, i in given)
    require(are_plain, "an index is neither of int64 nor a mask")
    if not any(index.rank for _, index in given):
        for axis, index in reversed(given):
            x = x.selected(axis, position_in(code, index.load(), x.sizes[axis]))
        return x.sizes, x.element
    require(len(given) == 1 and given[0][1].rank == 1, "script code takes only one list of indices")
    axis, index = given[0]
    if index.dtype == BOOL:
        code.require(index.sizes[0].equals(x.sizes[axis]))
        index = _true_places(code, index)

    def element(at: Indices) -> Strided:
        place = position_in(code, index.selected(0, at[axis]).load(), x.sizes[axis])
        return x.element([*at[:axis], place, *at[axis + 1 :]])

    return [*x.sizes[:axis], *index.sizes, *x.sizes[axis + 1 :]], element


@compiles("index", TENSOR)
def _index(code: Code, x: Strided, indices: Any) -> Strided:
    sizes, element = _indexed(x, indices)
    return Strided.computed(code, x.dtype, sizes, lambda at: element(at).load())


@compiles("index_select", TENSOR)
def _index_select(code: Code, x: Strided, dim: Value, index: Strided) -> Strided:
    require(index.dtype == INT64, "its index is not of int64")
    index = index.flattened() if index.rank == 0 else index
    with each_index(code, index.sizes) as at:
        code.require(index.element(at).load() >= 0)
    return _index(code, x, [*[None] * x.axis(known(dim)), index])


@compiles("index_put_", TENSOR)
def _index_put(code: Code, x: Strided, indices: Any, values: Strided, accumulate: Value) -> Strided:
    require(not known(accumulate) and values.dtype == x.dtype, "it accumulates or converts")
    require(isinstance(indices, list), "its indices are not at hand")
    sizes, element = _indexed(x.writable(), [index and index.cloned() for index in indices])
    source = assign(Strided.empty(code, x.dtype, sizes), values) if sizes or values.rank else values
    with each_index(code, sizes) as at:
        element(at).store(source.element(at).load())
    return x
