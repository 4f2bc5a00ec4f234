"""Reductions of small tensors along one axis or all, and their orderings."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....ir.dtypes import BOOL, INT64, DType, is_floating
from ....ir.refusal import require
from ..machine.values import F64, I64, Value
from ..translation.formulas import conversion
from .code import Code
from .rules import TENSOR, compiles, known
from .sequences import precedes
from .strided import Strided, each_index
from .tensors import as_number, widest

_MOST_MOVES = 1 << 24  # of a sort by insertion


def _reduced(
    x: Strided, dims: Any, keepdim: Any, dtypes: Sequence[DType], of_row: Callable[[Strided], Any]
) -> tuple[Strided, ...]:
    """`of_row` takes a tensor with one axis, and gives an element of each dtype."""
    code, dims = x.code, list(map(known, dims)) if isinstance(dims, list) else [known(dims)]
    require(len(dims) == 1 and not (dims == [None] and known(keepdim)), "it reduces several axes")
    x, axis = (x.flattened(), 0) if dims == [None] else (x, x.axis(dims[0]))
    rest = [*x.axes[:axis], *x.axes[axis + 1 :]]
    if not rest and not known(keepdim):
        return tuple(Strided(code, d, None, n) for d, n in zip(dtypes, of_row(x), strict=True))
    rows, sizes = x.viewed(0, [*rest, x.axes[axis]]), [size for size, _ in rest]
    results = [Strided.empty(code, dtype, sizes) for dtype in dtypes]
    with each_index(code, sizes) as at:
        for result, element in zip(results, of_row(rows.element(at)), strict=True):
            result.element(at).store(element)
    kept = [(code.integer(1), code.integer(x.dtype.itemsize))] * bool(known(keepdim))
    return tuple(y.viewed(0, [*y.axes[:axis], *kept, *y.axes[axis:]]) for y in results)


def _first_extreme(is_least: bool, row: Strided) -> tuple[Value, Value]:
    code = row.code
    code.require(row.sizes[0] > 0)
    place, best = code.variable(0), code.variable(as_number(row))
    with code.each(row.sizes[0]) as index:
        pair = as_number(row.selected(0, index)), best.get()
        with code.when(precedes(code, *(pair if is_least else pair[::-1]))):
            place.set(index)
            best.set(pair[0])
    return row.selected(0, place.get()).load(), place.get()


def _register_extreme(name: str, of_row: Callable[[Strided], Any]) -> None:
    @compiles(name, TENSOR)
    def value(code: Code, x: Strided, *dim_and_keepdim: Any) -> Any:
        code.require(x.numel > 0, "a tensor is empty")
        dim, keepdim = dim_and_keepdim or (None, None)
        results = _reduced(x, dim, keepdim, [x.dtype, INT64], of_row)
        return results if dim_and_keepdim else results[0]

    @compiles(f"arg{name}", TENSOR)
    def index(code: Code, x: Strided, dim: Any, keepdim: Any) -> Any:
        require(x.dtype != BOOL, "it is not defined for bools")
        return value(code, x, dim, keepdim)[1]


_register_extreme("min", partial(_first_extreme, True))
_register_extreme("max", partial(_first_extreme, False))


def _total(row: Strided) -> Value:
    code, wide = row.code, F64 if is_floating(row.dtype) else I64
    total = code.variable(code.constant(wide, 0))
    with code.each(row.sizes[0]) as index:
        total.add(as_number(row.selected(0, index)).to(wide))
    return total.get()


def _sum(is_mean: bool, code: Code, x: Strided, *options: Any) -> Strided:
    dim, keepdim = options[:-1] or (None, None)
    require(options[-1] is None and (is_floating(x.dtype) or not is_mean), "it converts")
    dtype = x.dtype if is_floating(x.dtype) else INT64

    def of_row(row: Strided) -> list[Value]:
        total = _total(row) / row.sizes[0].to(F64) if is_mean else _total(row)
        return [conversion(widest(dtype), dtype)(total)]

    return _reduced(x, dim, keepdim, [dtype], of_row)[0]


compiles("sum", TENSOR)(partial(_sum, False))
compiles("mean", TENSOR)(partial(_sum, True))


def _holds(is_all: bool, code: Code, x: Strided, dim: Any = None, keepdim: Any = None) -> Strided:
    def of_row(row: Strided) -> list[Value]:
        return [_total(row).equals(row.sizes[0]) if is_all else _total(row) > 0]

    require(x.dtype == BOOL, "it is compiled only for bools")
    return _reduced(x, dim, keepdim, [BOOL], of_row)[0]


compiles("any", TENSOR)(partial(_holds, False))
compiles("all", TENSOR)(partial(_holds, True))


@compiles("topk", TENSOR)
def _first_few(
    code: Code, x: Strided, count: Value, dim: Value, largest: Value, is_sorted: Any = None
) -> tuple[Strided, Strided]:
    """By insertion, which is quick for few and keeps equal elements in their order."""
    require(x.rank == 1 and x.axis(known(dim)) == 0 and x.dtype != BOOL, "it orders rows, or bools")
    code.require(count.is_below_unsigned(x.sizes[0] + 1))
    code.require(count < code.integer(_MOST_MOVES) // (x.sizes[0] + 1), "it orders many elements")
    places = Strided.empty(code, INT64, [count + 1])  # the last takes what drops out

    def number_at(index: Value) -> Value:
        return as_number(x.selected(0, index))

    with code.each(x.sizes[0]) as index:
        hole = code.variable(index.intrinsic("smin", count))

        def goes_earlier() -> Value:
            pair = number_at(index), number_at(places.selected(0, hole.get() - 1).load())
            return precedes(code, *(pair[::-1] if known(largest) else pair))

        with code.as_long_as(
            lambda: code.replace_if(hole.get() > 0, code.flag(False), goes_earlier)
        ):
            places.selected(0, hole.get()).store(places.selected(0, hole.get() - 1).load())
            hole.add(-1)
        places.selected(0, hole.get()).store(index)
    order = places.viewed(0, [(count, places.axes[0][1])])
    values = Strided.computed(code, x.dtype, [count], lambda at: x.selected(0, order.at(at)).load())
    return values, order


@compiles("sort", TENSOR)
def _sort(code: Code, x: Strided, dim: Value, descending: Value) -> tuple[Strided, Strided]:
    return _first_few(code, x, x.numel, dim, descending)


compiles("argsort", TENSOR)(lambda code, x, dim, descending: _sort(code, x, dim, descending)[1])
