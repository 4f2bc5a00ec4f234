"""Lists, and all that strings share with them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir import types as script
from ....ir.refusal import require
from ..machine.functions import word
from ..machine.values import F64, I1, I64, Value, select
from . import layout
from .code import Code, Object, routine
from .heap import new_sequence, reserve
from .layout import WORD
from .numbers import range_length
from .rules import LIST, STRING, compiles, converted

_LONGEST = 1 << 40  # no heap holds so many, and a product of two such checks cannot overflow
_UNORDERED = "it orders a NaN"


def position_in(code: Code, index: Value, length: Value) -> Value:
    index = select(index < 0, index + length, index)
    code.require(index.is_below_unsigned(length))
    return index


def clamped(index: Value, length: Value, least: Value | int = 0) -> Value:
    """As the bound of a slice, which may lie from `least` to `length + least`."""
    index = select(index < 0, index + length, index)
    return index.intrinsic("smax", least).intrinsic("smin", length + least)


def bound_or(bound: Value | None, default: Value) -> Value:
    require(not isinstance(bound, Object), "a bound may or may not be None")
    return default if bound is None else bound


def copy_items(
    target: Object, at: Value | int, source: Object, start: Value | int, count: Value
) -> None:
    target.code.move_bytes(word(target.items, at), word(source.items, start), count * WORD)


@routine
def part_of(code: Code, items: Object, start: Value, count: Value) -> Object:
    result = new_sequence(code, items.kind, count)
    copy_items(result, 0, items, start, count)
    return result


compiles("len", LIST, STRING)(lambda code, items: items.length)


@compiles("__getitem__ select", LIST)
def _get_item(code: Code, items: Object, index: Value) -> Any:
    return items.get(position_in(code, index, items.length))


@compiles("_set_item", LIST)
def _set_item(code: Code, items: Object, index: Value, item: Any) -> Object:
    items.mark_changed()
    items.put(position_in(code, index, items.length), converted(code, item, items.element))
    return items


@compiles("append", LIST)
def append(code: Code, items: Object, item: Any) -> Object:
    length = items.length
    reserve(code, items, length + 1)
    items.put(length, converted(code, item, items.element))
    items.header(layout.LENGTH).set(length + 1)
    return items


@compiles("insert", LIST)
def _insert(code: Code, items: Object, index: Value, item: Any) -> None:
    length, item = items.length, converted(code, item, items.element)
    index = clamped(index, length)
    append(code, items, item)
    copy_items(items, index + 1, items, index, length - index)
    items.put(index, item)


@compiles("pop Delete", LIST)
@routine
def _pop(code: Code, items: Object, index: Value) -> Any:
    items.mark_changed()
    index = position_in(code, index, items.length)
    item = items.get(index)
    items.header(layout.LENGTH).add(-1)
    copy_items(items, index, items, index + 1, items.length - index)
    return item


@compiles("clear", LIST)
def _clear(code: Code, items: Object) -> None:
    items.mark_changed()
    items.header(layout.LENGTH).set(0)


@compiles("reverse", LIST)
def _reverse(code: Code, items: Object) -> None:
    items.mark_changed()
    with code.each(items.length >> 1) as index:
        mirror = items.length - 1 - index
        first, last = items.get(index), items.get(mirror)
        items.put(index, last)
        items.put(mirror, first)


@compiles("extend add_", LIST)
@routine
def extend(code: Code, items: Object, more: Object) -> Object:
    length, count = items.length, more.length
    reserve(code, items, length + count)
    copy_items(items, length, Object(converted(code, more, items.kind), items.kind), 0, count)
    items.header(layout.LENGTH).set(length + count)
    return items


@compiles("add", LIST, STRING)
@routine
def _concatenate(code: Code, left: Object, right: Object) -> Object:
    result = new_sequence(code, left.kind, left.length + right.length)
    result.header(layout.LENGTH).set(0)
    return extend(code, extend(code, result, left), right)


@compiles("mul", LIST)
@routine
def _repeat(code: Code, first: Any, second: Any) -> Object:
    items, times = (first, second) if isinstance(first, Object) else (second, first)
    length, times = items.length, times.intrinsic("smax", 0)
    code.require(times < code.integer(_LONGEST) // (length + 1))
    result = new_sequence(code, items.kind, total := length * times)
    with code.each(total) as index:
        is_first_round = index < length
        source = Object(select(is_first_round, items, result), items.kind)
        result.put(index, source.get(select(is_first_round, index, index - length)))
    return result


@compiles("list copy", LIST)
def _copy(code: Code, items: Object) -> Object:
    return part_of(code, items, code.integer(0), items.length)


@compiles("slice", LIST, STRING)
@routine
def _slice(
    code: Code, items: Object, start: Value | None, end: Value | None, step: Value
) -> Object:
    length, least = items.length, step >> 63  # a slice that goes backwards may end before item 0
    first, last = code.integer(-_LONGEST), code.integer(_LONGEST)
    start = clamped(bound_or(start, select(step < 0, last, first)), length, least)
    end = clamped(bound_or(end, select(step < 0, first, last)), length, least)
    result = new_sequence(code, items.kind, count := range_length(code, start, end, step))
    with code.each(count) as index:
        result.put(index, items.get(start + index * step))
    return result


def are_equal(code: Code, left: Value, right: Value) -> Value:
    if not isinstance(left, Object) or not isinstance(right, Object):
        require(left.type == right.type, "it compares values of two types")
        return left.equals(right)
    is_sequence = left.kind is script.STR or isinstance(left.kind, script.ListType)
    require(is_sequence and left.kind == right.kind, f"it compares a {left.kind}")
    return _have_equal_items(code, left, right)


@routine
def _have_equal_items(code: Code, left: Object, right: Object) -> Value:
    code.finish_if(left.length.differs(right.length), code.flag(False))
    with code.each(left.length) as index:
        code.finish_if(~are_equal(code, left.get(index), right.get(index)), code.flag(False))
    return code.flag(True)


compiles("eq", LIST, STRING)(are_equal)
compiles("ne", LIST, STRING)(lambda code, left, right: ~are_equal(code, left, right))


def precedes(code: Code, left: Value, right: Value) -> Value:
    if isinstance(left, Object) and isinstance(right, Object):
        return _precedes(code, left, right)
    code.require(left.equals(left) & right.equals(right), _UNORDERED)
    return ~left & right if left.type == I1 else left < right


@routine
def _precedes(code: Code, left: Object, right: Object) -> Value:
    def decide_by(first: Value, second: Value) -> None:
        code.finish_if(precedes(code, first, second), code.flag(True))
        code.finish_if(precedes(code, second, first), code.flag(False))

    if isinstance(left.kind, script.TupleType):
        for place, kind in enumerate(left.kind.elements):
            decide_by(left.get(place, kind), right.get(place, kind))
        return code.flag(False)
    require(left.kind is script.STR or layout.is_number(left.element), f"it orders a {left.kind}")
    require(left.kind is script.STR or isinstance(left.kind, script.ListType), "it has no order")
    with code.each(left.length.intrinsic("smin", right.length)) as index:
        decide_by(left.get(index), right.get(index))
    return left.length < right.length


@compiles("sort", LIST)
@routine
def _sort(code: Code, items: Object, is_reversed: Value) -> Object:
    """By merging, which keeps equal items in their order."""
    items.mark_changed()
    length, width, merged = items.length, code.variable(1), _copy(code, items)
    with code.as_long_as(lambda: width.get() < length):
        run = width.get()
        with code.each((length - 1) // (2 * run) + 1) as pair:
            start = pair * 2 * run
            middle, end = ((start + n * run).intrinsic("smin", length) for n in (1, 2))
            _merge(code, items, merged, start, middle, end, is_reversed)
        copy_items(items, 0, merged, 0, length)
        width.set(run * 2)
    return items


def _merge(
    code: Code,
    items: Object,
    merged: Object,
    start: Value,
    middle: Value,
    end: Value,
    is_reversed: Value,
) -> None:
    lefts, rights = code.variable(start), code.variable(middle)
    with code.each(end, start) as place:
        left, right = lefts.get(), rights.get()

        def right_goes_first() -> Value:
            pair = select(is_reversed, left, right), select(is_reversed, right, left)
            return precedes(code, *map(items.get, pair))

        takes_right = code.replace_if(
            (left < middle) & (right < end), right < end, right_goes_first
        )
        merged.put(place, items.get(select(takes_right, right, left)))
        lefts.add((~takes_right).to(I64))
        rights.add(takes_right.to(I64))


compiles("sorted", LIST)(lambda code, items: _sort(code, _copy(code, items), code.flag(False)))


@routine
def _find(code: Code, items: Object, wanted: Value) -> Value:
    with code.each(items.length) as index:
        code.finish_if(are_equal(code, items.get(index), wanted), index)
    return code.integer(-1)


compiles("__contains__", LIST)(lambda code, items, wanted: _find(code, items, _plain(wanted)) >= 0)


@compiles("index", LIST)
def _index(code: Code, items: Object, wanted: Value) -> Value:
    index = _find(code, items, _plain(wanted))
    code.require(index >= 0)
    return index


compiles("remove", LIST)(lambda code, items, item: _pop(code, items, _index(code, items, item)))


def _plain(item: Any) -> Any:
    require(isinstance(item, Value), "it compares tensors")
    return item


def _fold(items: Object, initial: Value, step: Callable[[Value, Value], Value]) -> Value:
    total = items.code.variable(initial)
    with items.code.each(items.length) as index:
        total.set(step(total.get(), items.get(index)))
    return total.get()


def _of_numbers(items: Object) -> Object:
    require(layout.is_number(items.element), f"it is not compiled for a {items.kind}")
    return items


@compiles("count", LIST)
def _count(code: Code, items: Object, wanted: Value) -> Value:
    return _fold(
        items, code.integer(0), lambda n, x: n + are_equal(code, x, _plain(wanted)).to(I64)
    )


@compiles("sum", LIST)
def _sum(code: Code, items: Object) -> Value:
    zero = code.integer(0)
    zero = zero.to(F64) if _of_numbers(items).element is script.FLOAT else zero
    return _fold(items, zero, lambda total, item: total + item.to(total.type))


@compiles("any", LIST)
def _any(code: Code, items: Object) -> Value:
    return _fold(_of_numbers(items), code.flag(False), lambda found, item: found | item.to(I1))


@compiles("all", LIST)
def _all(code: Code, items: Object) -> Value:
    return _fold(_of_numbers(items), code.flag(True), lambda found, item: found & item.to(I1))


def _extreme(is_least: bool, code: Code, items: Object) -> Value:
    def choose(best: Value, item: Value) -> Value:
        return select(precedes(code, *((item, best) if is_least else (best, item))), item, best)

    return _fold(items, _get_item(code, _of_numbers(items), code.integer(0)), choose)


compiles("prim::min", LIST)(partial(_extreme, True))
compiles("prim::max", LIST)(partial(_extreme, False))


@compiles("prim::WithItem", LIST)
def _with_item(code: Code, items: Object, index: Value, item: Any) -> Object:
    return _set_item(code, _copy(code, items), index, item)
