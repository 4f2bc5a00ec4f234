"""Operators on lists."""

import operator
from collections.abc import Callable
from functools import cmp_to_key
from typing import Any

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.objects import ScriptObject
from ...limits import check_limit
from ..registry import op
from .numbers import wrap

_POINTER_BYTES = 8
_NUMBERS = ("int", "float", "bool")
_COMPARABLE = (*_NUMBERS, "str", "Tensor")


def _for_each(schema: str, element_types: tuple[str, ...]) -> list[str]:
    return [schema.format(T=element_type) for element_type in element_types]


def _check_length(length: int) -> None:
    check_limit("allocation_bytes", length * _POINTER_BYTES)


op("aten::len.t(t[] a) -> int", expression="{0}.__len__()")(len)
op(
    "aten::__getitem__.t(t[](a) list, int idx) -> t(*)",
    "aten::select.t(t[](a) list, int idx) -> t(*)",
    expression="{0}[{1}]",
)(operator.getitem)
op("aten::Delete.t(t[](a!) self, int idx) -> ()")(operator.delitem)
op("aten::clear.t(t[](a!) self) -> ()")(list.clear)
op("aten::reverse.t(t[](a!) self) -> ()")(list.reverse)
op("aten::insert.t(t[](a!) self, int idx, t(b -> *) el) -> ()")(list.insert)
op("aten::pop.t(t[](a!) self, int idx=-1) -> t(*)")(list.pop)
op(
    "aten::list.t(t[] l) -> t[]",
    "aten::copy.t(t[](a) self) -> t[]",
    "aten::Size(int[] sizes) -> int[]",
    expression="[*{0}]",
)(list)


@op("aten::append.t(t[](a!) self, t(c -> *) el) -> t[](a!)")
def append(items: list[Any], item: Any) -> list[Any]:
    if not len(items) & 0xFFF:  # now and then is enough to stop a list that grows without end
        _check_length(len(items))
    items.append(item)
    return items


@op("aten::_set_item.t(t[](a!) l, int idx, t(b -> *) el) -> t[](a!)")
def set_item(items: list[Any], index: int, item: Any) -> list[Any]:
    items[index] = item
    return items


@op("aten::extend.t(t[](a!) self, t[] other) -> ()")
def extend(items: list[Any], more: list[Any]) -> None:
    _check_length(len(items) + len(more))
    items.extend(more)


@op("aten::add.t(t[] a, t[] b) -> t[]")
def concatenate(left: list[Any], right: list[Any]) -> list[Any]:
    _check_length(len(left) + len(right))
    return left + right


@op("aten::add_.t(t[](a!) self, t[] b) -> t[]")
def concatenate_in_place(items: list[Any], more: list[Any]) -> list[Any]:
    extend(items, more)
    return items


@op("aten::mul.left_t(t[] l, int n) -> t[]")
def repeat(items: list[Any], times: int) -> list[Any]:
    _check_length(len(items) * times)
    return items * times


@op("aten::mul.right_(int n, t[] l) -> t[]")
def repeat_reflected(times: int, items: list[Any]) -> list[Any]:
    return repeat(items, times)


@op("aten::mul_.t(t[](a!) l, int n) -> t[](a!)")
def repeat_in_place(items: list[Any], times: int) -> list[Any]:
    items[:] = repeat(items, times)
    return items


@op(
    "aten::slice.t(t[] l, int? start=None, int? end=None, int step=1) -> t[]",
    expression="{0}[{1}:{2}:{3}]",
)
def slice_list(items: list[Any], start: int | None, end: int | None, step: int) -> list[Any]:
    return items[start:end:step]


@op("prim::rangelist(int n) -> int[]")
def range_list(length: int) -> list[int]:
    _check_length(length)
    return list(range(length))


# Python's own list searches hold a NaN equal to itself, so these compare item by item.
@op(*_for_each("aten::eq.{T}_list({T}[] a, {T}[] b) -> bool", _COMPARABLE))
def equal(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(map(operator.eq, left, right))


@op(*_for_each("aten::ne.{T}_list({T}[] a, {T}[] b) -> bool", _COMPARABLE))
def unequal(left: list[Any], right: list[Any]) -> bool:
    return not equal(left, right)


@op(*_for_each("aten::__contains__.{T}_list({T}[] l, {T} item) -> bool", ("int", "str", "float")))
def contains(items: list[Any], wanted: Any) -> bool:
    return any(item == wanted for item in items)


@op(*_for_each("aten::count.{T}({T}[] self, {T} el) -> int", _COMPARABLE))
def count(items: list[Any], wanted: Any) -> int:
    return sum(bool(item == wanted) for item in items)


@op(*_for_each("aten::index.list_{T}({T}[] self, {T} el) -> int", _COMPARABLE))
def index_of(items: list[Any], wanted: Any) -> int:
    for index, item in enumerate(items):
        if item == wanted:
            return index
    raise ExecutionError(f"'{wanted}' is not in list")


@op(*_for_each("aten::remove.{T}({T}[](a!) self, {T} el) -> ()", _COMPARABLE))
def remove(items: list[Any], wanted: Any) -> None:
    del items[index_of(items, wanted)]


def _compare(left: Any, right: Any) -> int:
    """Order tensors by their one value, and tuples by their items."""
    if isinstance(left, ScriptObject):
        raise UnsupportedOperatorError("sorting objects by their __lt__ method is not supported")
    if isinstance(left, tuple):
        return next(filter(None, map(_compare, left, right)), 0)
    return -1 if left < right else int(bool(right < left))


@op("aten::sorted.any(t[](a) self) -> t[]")
def sorted_list(items: list[Any], reverse: bool = False) -> list[Any]:
    is_plain = not items or isinstance(items[0], int | float | str)
    return sorted(items, key=None if is_plain else cmp_to_key(_compare), reverse=reverse)


@op("aten::sort.any(t[](a!) self, bool reverse=False) -> ()")
def sort(items: list[Any], reverse: bool) -> None:
    items[:] = sorted_list(items, reverse)


def _extreme(name: str, choose: Callable[..., Any]) -> None:
    @op(*_for_each(f"prim::{name}.{{T}}_list({{T}}[] l, {{T}}[] r) -> {{T}}[]", _NUMBERS))
    def of_two_lists(left: list[Any], right: list[Any]) -> list[Any]:
        return list(choose(left, right))

    op(*_for_each(f"prim::{name}.self_{{T}}({{T}}[] self) -> {{T}}", _NUMBERS))(choose)


_extreme("min", min)
_extreme("max", max)
op(*_for_each("aten::all.{T}({T}[] self) -> bool", _NUMBERS))(all)
op(*_for_each("aten::any.{T}({T}[] self) -> bool", (*_NUMBERS, "str")))(any)


@op(*_for_each("aten::sum.{T}({T}[] self) -> int", ("int", "bool")))
def sum_ints(items: list[int]) -> int:
    return wrap(sum(items))


@op("aten::sum.float(float[] self) -> float")
def sum_floats(items: list[float]) -> float:
    return sum(items, 0.0)


@op("aten::sum.complex(complex[] self) -> complex")
def sum_complex(items: list[complex]) -> complex:
    return sum(items, 0j)


@op(
    "aten::_infer_size(int[] a, int[] b) -> int[]",
    "aten::broadcast_shapes(int[] a, int[] b) -> int[]",
)
def broadcast_shapes(left: list[int], right: list[int]) -> list[int]:
    return list(np.broadcast_shapes(tuple(left), tuple(right)))
