"""Allocation, which only moves a pointer, and a copying collector that runs while a loop pauses."""

from collections.abc import Sequence

from ....ir import types as script
from ..machine.functions import word
from ..machine.values import I64, POINTER, Value, select
from . import layout
from .code import Code, Object, kind_of, routine
from .layout import HEADER_WORDS, WORD, State, Status

_MOVED = -1  # as a capacity. The object's new address is then in the place of its items.


def _take(code: Code, words: Value) -> Value:
    start, end = code.state(layout.NEXT_FREE).get(), code.state(layout.HEAP_END).get()
    code.stop_if(~words.is_below_unsigned((end - start) >> 3), Status.HEAP_IS_FULL)
    code.state(layout.NEXT_FREE).set(start + words * WORD)
    return start.cast("inttoptr", POINTER)


@routine
def allocate(code: Code, words: Value) -> Value:
    return _take(code, words)


@routine
def _new(code: Code, length: Value, references: Value) -> Value:
    result = _take(code, length.intrinsic("uadd.sat", HEADER_WORDS))
    header = length, length, word(result, HEADER_WORDS), references, code.integer(State.UNCHANGED)
    for place, value in enumerate(header):
        word(result, place).store(value)
    return result


def new_object(code: Code, kind: script.Type, length: Value | int, references: int) -> Object:
    """The caller must fill it before the next pause."""
    return Object(_new(code, code.integer(length), code.integer(references)), kind)


def new_sequence(code: Code, kind: script.Type, length: Value | int) -> Object:
    holds_objects = isinstance(kind, script.ListType) and not layout.is_number(kind.element)
    return new_object(code, kind, length, layout.ALL_ITEMS * holds_objects)


def new_record(code: Code, kind: script.Type, fields: Sequence[Value]) -> Object:
    references = layout.references_among([kind_of(field) for field in fields])
    result = new_object(code, kind, len(fields), references)
    for place, field in enumerate(fields):
        result.put(place, field)
    return result


def move_items(code: Code, owner: Object, capacity: Value, byte_count: Value) -> None:
    items = allocate(code, capacity)
    code.move_bytes(items, owner.items, byte_count)
    word(owner, layout.ITEMS).store(items)
    owner.header(layout.CAPACITY).set(capacity)


def reserve(code: Code, items: Object, length: Value) -> None:
    """Make room for so many, ahead of a change."""
    items.mark_changed()
    with code.when(length > items.header(layout.CAPACITY).get()):
        _grow(code, items, length)


@routine
def _grow(code: Code, items: Object, length: Value) -> None:
    move_items(code, items, length.intrinsic("smax", items.length * 2 + 4), items.length * WORD)


@routine
def collect(code: Code, roots: Value, count: Value, old_start: Value, old_size: Value) -> None:
    """Move all that the roots reach from the old heap to the frame's, which is at least as large.

    The roots are the objects that lie in no heap.
    """
    with code.each(count) as index:
        _scan(code, Object(word(roots, index).load(POINTER), script.ANY), old_start, old_size)
    unscanned = code.state(layout.UNSCANNED)
    with code.as_long_as(lambda: unscanned.get().differs(0)):
        old = Object(unscanned.get().cast("inttoptr", POINTER), script.ANY)
        unscanned.set(old.length)
        _scan(code, Object(old.items, script.ANY), old_start, old_size)


@routine
def _scan(code: Code, owner: Object, old_start: Value, old_size: Value) -> None:
    def is_old(address: Value) -> Value:
        return (address.cast("ptrtoint", I64) - old_start).is_below_unsigned(old_size)

    with code.when(is_old(owner.items)):
        capacity = owner.header(layout.CAPACITY).get()
        move_items(code, owner, capacity, capacity * WORD)
    references = owner.header(layout.REFERENCES).get()
    with code.each(select(references.equals(0), 0, owner.length)) as index:
        item = owner.get(index, script.ANY)
        with code.when((references.binary("lshr", index & 63) & 1).differs(0) & is_old(item)):
            owner.put(index, _moved(code, item))


def _moved(code: Code, old: Object) -> Value:
    """What is left of a moved object links it into the list of those to scan."""
    with code.when(old.header(layout.CAPACITY).get().differs(_MOVED)):
        new = allocate(code, code.integer(HEADER_WORDS))
        code.move_bytes(new, old, code.integer(HEADER_WORDS * WORD))
        old.header(layout.CAPACITY).set(_MOVED)
        word(old, layout.ITEMS).store(new)
        old.header(layout.LENGTH).set(code.state(layout.UNSCANNED).get())
        code.state(layout.UNSCANNED).set(old.cast("ptrtoint", I64))
    return old.items
