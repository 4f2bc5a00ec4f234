"""Strings, which are sequences of UTF-8 bytes as in `ops/containers/strings.py`."""

from collections.abc import Callable
from functools import partial

from ....ir.types import STR, ListType
from ..machine.values import Value, select
from .code import Code, Object, routine
from .heap import new_sequence
from .rules import STRING, compiles
from .sequences import append, extend, part_of, position_in, precedes

_STRINGS = ListType(STR)

compiles("lt", STRING)(precedes)
compiles("gt", STRING)(lambda code, left, right: precedes(code, right, left))
compiles("le", STRING)(lambda code, left, right: ~precedes(code, right, left))
compiles("ge", STRING)(lambda code, left, right: ~precedes(code, left, right))


def _of_byte(code: Code, byte: Value) -> Object:
    result = new_sequence(code, STR, 1)
    result.put(0, byte)
    return result


@compiles("__getitem__ prim::StringIndex", STRING)
def _character_at(code: Code, text: Object, index: Value) -> Object:
    return _of_byte(code, text.get(position_in(code, index, text.length)))


@compiles("list", STRING)
def _characters(code: Code, text: Object) -> Object:
    result = new_sequence(code, _STRINGS, text.length)
    with code.each(text.length) as index:
        result.put(index, _of_byte(code, text.get(index)))
    return result


@compiles("ord", STRING)
def _ordinal(code: Code, text: Object) -> Value:
    code.require(text.length.equals(1))
    byte: Value = text.get(0)
    return byte


@compiles("chr", STRING)
def _character(code: Code, number: Value) -> Object:
    code.require(number.is_below_unsigned(0x110000))
    return _of_byte(code, number & 255)


def _is_between(byte: Value, first: str, last: str) -> Value:
    return (byte - ord(first)).is_below_unsigned(ord(last) - ord(first) + 1)


def _is_among(ranges: str, byte: Value) -> Value:
    """`ranges` has the first and the last character of each."""
    result, *others = map(partial(_is_between, byte), ranges[::2], ranges[1::2])
    for flag in others:
        result |= flag
    return result


@routine
def _consists_of(code: Code, ranges: str, text: Object) -> Value:
    with code.each(text.length) as index:
        code.finish_if(~_is_among(ranges, text.get(index)), code.flag(False))
    return text.length > 0


@routine
def _shifted(code: Code, ranges: str, distance: int, text: Object) -> Object:
    result = new_sequence(code, STR, text.length)
    with code.each(text.length) as index:
        byte = text.get(index)
        result.put(index, select(_is_among(ranges, byte), byte + distance, byte))
    return result


compiles("isdigit isdecimal isnumeric", STRING)(lambda code, text: _consists_of(code, "09", text))
compiles("isalpha", STRING)(lambda code, text: _consists_of(code, "azAZ", text))
compiles("isalnum", STRING)(lambda code, text: _consists_of(code, "azAZ09", text))
compiles("isspace", STRING)(lambda code, text: _consists_of(code, "\t\r  ", text))
compiles("lower", STRING)(lambda code, text: _shifted(code, "AZ", 32, text))
compiles("upper", STRING)(lambda code, text: _shifted(code, "az", -32, text))


@routine
def _occurs_at(code: Code, text: Object, wanted: Object, start: Value) -> Value:
    """It must fit there."""
    with code.each(wanted.length) as index:
        code.finish_if(text.get(start + index).differs(wanted.get(index)), code.flag(False))
    return code.flag(True)


@routine
def _first_match(code: Code, text: Object, wanted: Object, start: Value, end: Value) -> Value:
    with code.each(end - wanted.length + 1, start) as index:
        code.finish_if(_occurs_at(code, text, wanted, index), index)
    return code.integer(-1)


def _span(code: Code, text: Object, start: Value, end: Value) -> tuple[Value, Value]:
    """An `end` of -1 includes the last byte."""
    length = text.length
    start = select(start < 0, start + length, start).intrinsic("smax", 0)
    end = select(end < 0, end + length + 1, end).intrinsic("smin", length)
    code.require(start <= length, "a search begins after the end of its string")
    return start, end.intrinsic("smax", start)


@compiles("find", STRING)
def _find(code: Code, text: Object, wanted: Object, start: Value, end: Value) -> Value:
    return _first_match(code, text, wanted, *_span(code, text, start, end))


@compiles("__contains__", STRING)
def _contains(code: Code, text: Object, wanted: Object) -> Value:
    return _first_match(code, text, wanted, code.integer(0), text.length) >= 0


def _has_affix(is_prefix: bool) -> Callable[..., Value]:
    def rule(code: Code, text: Object, affix: Object, start: Value, end: Value) -> Value:
        start, end = _span(code, text, start, end)
        at = start if is_prefix else end - affix.length
        fits = affix.length <= end - start
        return code.replace_if(fits, fits, lambda: _occurs_at(code, text, affix, at))

    return rule


compiles("startswith", STRING)(_has_affix(is_prefix=True))
compiles("endswith", STRING)(_has_affix(is_prefix=False))


@compiles("join", STRING)
@routine
def _join(code: Code, separator: Object, parts: Object) -> Object:
    result = new_sequence(code, STR, 0)
    with code.each(parts.length) as index:
        with code.when(index > 0):
            extend(code, result, separator)
        extend(code, result, parts.get(index))
    return result


@compiles("split", STRING)
@routine
def _split(code: Code, text: Object, separator: Object | None, limit: Value) -> Object:
    if separator is None:
        return _words(code, text)
    code.require(~separator.is_none, "a separator turns out to be None")
    code.require(separator.length > 0, "a separator is empty")
    parts, start = new_sequence(code, _STRINGS, 0), code.variable(0)
    with code.forever():
        end = _first_match(code, text, separator, start.get(), text.length)
        is_last = (end < 0) | parts.length.equals(limit)
        end = select(is_last, text.length, end)
        append(code, parts, part_of(code, text, start.get(), end - start.get()))
        code.finish_if(is_last, parts)
        start.set(end + separator.length)
    code.begin(code.fresh_name())
    return parts


def _words(code: Code, text: Object) -> Object:
    words, start = new_sequence(code, _STRINGS, 0), code.variable(0)
    with code.each(text.length + 1) as index:
        is_inside = index < text.length
        is_gap = code.replace_if(
            is_inside, ~is_inside, lambda: _is_among("\t\r\x1c ", text.get(index))
        )
        with code.when(is_gap):
            with code.when(start.get() < index):
                append(code, words, part_of(code, text, start.get(), index - start.get()))
            start.set(index + 1)
    return words


@compiles("replace", STRING)
def _replace(code: Code, text: Object, old: Object, new: Object, limit: Value) -> Object:
    return _join(code, new, _split(code, text, old, limit))


@routine
def _stripped(code: Code, sides: str, text: Object, unwanted: Object) -> Object:
    start, end = code.variable(0), code.variable(text.length)

    def goes(index: Value) -> Value:
        is_left = start.get() < end.get()
        return code.replace_if(
            is_left, is_left, lambda: _contains(code, unwanted, _of_byte(code, text.get(index)))
        )

    if "l" in sides:
        with code.as_long_as(lambda: goes(start.get())):
            start.add(1)
    if "r" in sides:
        with code.as_long_as(lambda: goes(end.get() - 1)):
            end.add(-1)
    return part_of(code, text, start.get(), end.get() - start.get())


compiles("strip", STRING)(lambda code, text, unwanted: _stripped(code, "lr", text, unwanted))
compiles("lstrip", STRING)(lambda code, text, unwanted: _stripped(code, "l", text, unwanted))
compiles("rstrip", STRING)(lambda code, text, unwanted: _stripped(code, "r", text, unwanted))
