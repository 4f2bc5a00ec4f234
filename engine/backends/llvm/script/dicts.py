"""Dicts, which keep their keys and values in order in two lists.

The table holds, by hash, one more than the place of each key. It is built on first use.
"""

from typing import Any

from ....ir import types as script
from ..machine.values import I64, POINTER, Value
from . import layout
from .code import Code, Object, routine
from .heap import new_record, new_sequence
from .layout import KEYS, TABLE, VALUES
from .rules import DICT, compiles, converted
from .sequences import append, are_equal, part_of

_TABLE = script.ListType(script.INT)
_MIXER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def _column(mapping: Object, place: int) -> Object:
    kind = _TABLE if place == TABLE else script.ListType(mapping.kind.contained[place])
    column: Object = mapping.get(place, kind)
    return column


def _copied(mapping: Object, place: int) -> Object:
    column = _column(mapping, place)
    return part_of(mapping.code, column, mapping.code.integer(0), column.length)


def new_dict(code: Code, kind: script.Type, keys_and_values: list[Any]) -> Object:
    columns = [*map(script.ListType, kind.contained), _TABLE]
    mapping = new_record(code, kind, [new_sequence(code, column, 0) for column in columns])
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        _set_item(code, mapping, key, value)
    return mapping


def _hash(code: Code, key: Value) -> Value:
    if isinstance(key, Object):
        total = code.variable(key.length)
        with code.each(key.length) as index:
            total.set((total.get() ^ key.get(index)) * _MIXER)
        key = total.get()
    mixed = (key.to(I64) ^ (key.to(I64) >> 32)) * _MIXER
    return mixed ^ (mixed >> 32)


@routine
def _bucket_for(code: Code, keys: Object, table: Object, key: Value) -> Value:
    """The one that has the key, or else the empty one where it belongs."""
    probe = code.variable(_hash(code, key))
    with code.forever():
        bucket = probe.get() & (table.length - 1)
        entry = table.get(bucket)
        code.finish_if(entry.equals(0), bucket)
        code.finish_if(are_equal(code, keys.get(entry - 1), key), bucket)
        probe.add(1)
        code.spend(4)
    code.begin(code.fresh_name())
    return probe.get()


@routine
def build_table(code: Code, mapping: Object) -> None:
    keys, size = _column(mapping, KEYS), code.variable(8)
    with code.as_long_as(lambda: size.get() <= keys.length * 3):
        size.set(size.get() * 2)
    table = new_sequence(code, _TABLE, size.get())
    with code.each(table.length) as bucket:
        table.put(bucket, code.integer(0))
    with code.each(keys.length) as index:
        table.put(_bucket_for(code, keys, table, keys.get(index)), index + 1)
    mapping.put(TABLE, table)


def _search(code: Code, mapping: Object, key: Value) -> tuple[Value, Value]:
    """The key's bucket, and its place or -1."""
    keys = _column(mapping, KEYS)
    with code.when(_column(mapping, TABLE).length <= keys.length * 2):
        build_table(code, mapping)
    table = _column(mapping, TABLE)
    bucket = _bucket_for(code, keys, table, converted(code, key, keys.element))
    return bucket, table.get(bucket) - 1


@routine
def _place_of(code: Code, mapping: Object, key: Value) -> Value:
    return _search(code, mapping, key)[1]


compiles("len", DICT)(lambda code, mapping: _column(mapping, KEYS).length)
compiles("keys", DICT)(lambda code, mapping: _copied(mapping, KEYS))
compiles("values", DICT)(lambda code, mapping: _copied(mapping, VALUES))
compiles("__contains__", DICT)(lambda code, mapping, key: _place_of(code, mapping, key) >= 0)


@compiles("__getitem__", DICT)
def _get_item(code: Code, mapping: Object, key: Value) -> Any:
    place = _place_of(code, mapping, key)
    code.require(place >= 0)
    return _column(mapping, VALUES).get(place)


@compiles("get", DICT)
def _get(code: Code, mapping: Object, key: Value, *default: Any) -> Value:
    place, values = _place_of(code, mapping, key), _column(mapping, VALUES)
    kind = values.element if default else script.union_of([values.element, script.NONE])
    missing = converted(code, default[0] if default else None, kind)
    found = code.replace_if(place >= 0, missing, lambda: converted(code, values.get(place), kind))
    return Object(found, kind) if found.type == POINTER else found


@compiles("_set_item", DICT)
def _set_item(code: Code, mapping: Object, key: Value, value: Any) -> None:
    _store(code, mapping, key, converted(code, value, mapping.kind.contained[VALUES]))


@routine
def _store(code: Code, mapping: Object, key: Value, value: Value) -> None:
    mapping.mark_changed()
    (bucket, place), values = _search(code, mapping, key), _column(mapping, VALUES)
    with code.when(place >= 0):
        values.put(place, value)
    with code.when(place < 0):
        append(code, _column(mapping, KEYS), key)
        _column(mapping, TABLE).put(bucket, append(code, values, value).length)


@compiles("items", DICT)
def _items(code: Code, mapping: Object) -> Object:
    keys, values = _column(mapping, KEYS), _column(mapping, VALUES)
    pair = script.TupleType(mapping.kind.contained)
    result = new_sequence(code, script.ListType(pair), keys.length)
    with code.each(keys.length) as index:
        result.put(index, new_record(code, pair, [keys.get(index), values.get(index)]))
    return result


@compiles("clear", DICT)
def _clear(code: Code, mapping: Object) -> None:
    mapping.mark_changed()
    for place in (KEYS, VALUES, TABLE):
        _column(mapping, place).header(layout.LENGTH).set(0)
