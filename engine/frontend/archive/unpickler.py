"""The part of the pickle format that torch writes. It imports nothing and calls nothing itself.

Python's own unpickler trusts its input even with `find_class` overridden: a memo index sizes an
allocation, and hashing a deep tuple overflows the C stack.
"""

import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import ArchiveError, LimitError
from ...ir.objects import Device
from ...limits import check_limit

_NUMBERS = {
    pickle.BININT1: struct.Struct("<B"),
    pickle.BININT2: struct.Struct("<H"),
    pickle.BININT: struct.Struct("<i"),
    pickle.BINFLOAT: struct.Struct(">d"),
}
_BYTE, _WORD = struct.Struct("<B"), struct.Struct("<I")
_SINGLETONS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False}
_TUPLE_SIZES = {pickle.EMPTY_TUPLE: 0, pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}
_KEY_TYPES = (str, int, float, complex, Device)

# Shared references can make a small pickle stand for a tree of astronomical size.
_FREE_VALUES = 1_000_000
_VALUES_PER_BYTE = 16


class Vocabulary:
    """What a pickle may hold besides numbers, strings and containers. By default, nothing."""

    def find_global(self, module: str, name: str) -> Any:
        raise ArchiveError(f"the pickle refers to {module}.{name}, which is no TorchScript value")

    def load_persistent(self, identifier: Any) -> Any:
        raise ValueError("a storage is out of place")

    def reduce(self, maker: Any, arguments: tuple[Any, ...]) -> Any:
        raise ValueError("a call is out of place")

    def create(self, class_: Any) -> Any:
        raise ValueError("an object is out of place")

    def build(self, instance: Any, state: Any) -> Any:
        raise ValueError("an object's state is out of place")


def unpickle(data: bytes, vocabulary: Vocabulary, name: str) -> Any:
    """The value in `data`, which is free of cycles and within the limits."""
    try:
        return _Machine(data, vocabulary).run()
    except (LookupError, ValueError, TypeError, OverflowError, struct.error) as error:
        raise ArchiveError(f"the archive is damaged: {name} is malformed ({error})") from error


class _Machine:
    def __init__(self, data: bytes, vocabulary: Vocabulary) -> None:
        self._data = data
        self._position = 0
        self._vocabulary = vocabulary
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._complete: dict[int, Any] = {}  # by id; these cannot change, so no cycle can form
        self._extents: dict[int, tuple[int, int, Any]] = {}  # by id: depth, size and the value

    def run(self) -> Any:
        while (opcode := self._take(1)) != pickle.STOP:
            if opcode not in _STEPS:
                raise ValueError(f"torch never writes the opcode {opcode!r}")
            _STEPS[opcode](self, opcode)
        return self._stack.pop()

    def _take(self, count: int) -> bytes:
        start = self._position
        self._position += count
        if self._position > len(self._data):
            raise ValueError("it ends too soon")
        return self._data[start : self._position]

    def _read(self, layout: struct.Struct) -> Any:
        (value,) = layout.unpack_from(self._data, self._position)
        self._position += layout.size
        return value

    def _line(self) -> str:
        length = self._data.index(b"\n", self._position) - self._position
        return self._take(length + 1)[:-1].decode()

    def _pop_from(self, start: int) -> list[Any]:
        if not 0 <= start <= len(self._stack):
            raise ValueError("its stack runs out")
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _push_holder(self, holder: Any, items: Sequence[Any]) -> None:
        """Push a value that has gained `items`, and account for its depth and size."""
        depth, size, _ = self._extents.get(id(holder), (1, 1, None))
        size += len(items)
        for extent in filter(None, map(self._extents.get, map(id, items))):
            depth, size = max(depth, extent[0] + 1), size + extent[1]
        check_limit("pickle_nesting", depth)
        if size > _FREE_VALUES + _VALUES_PER_BYTE * len(self._data):
            raise LimitError(f"a pickle of {len(self._data)} bytes expands to {size} values")
        self._extents[id(holder)] = depth, size, holder
        self._stack.append(holder)

    def _push_complete(self, value: Any) -> None:
        self._complete[id(value)] = value
        self._stack.append(value)

    def _pop_unfinished(self, kind: type) -> Any:
        target = self._stack.pop()
        if not isinstance(target, kind) or id(target) in self._complete:
            raise ValueError("it changes a value that is complete")
        return target

    def protocol(self, opcode: bytes) -> None:
        self._take(1)

    def number(self, opcode: bytes) -> None:
        self._stack.append(self._read(_NUMBERS[opcode]))

    def long(self, opcode: bytes) -> None:
        length = self._read(_BYTE)
        if length > 8:
            raise ValueError("an integer has more than 64 bits")
        self._stack.append(int.from_bytes(self._take(length), "little", signed=True))

    def singleton(self, opcode: bytes) -> None:
        self._stack.append(_SINGLETONS[opcode])

    def string(self, opcode: bytes) -> None:
        self._stack.append(self._take(self._read(_WORD)).decode(errors="surrogateescape"))

    def mark(self, opcode: bytes) -> None:
        self._marks.append(len(self._stack))

    def put(self, opcode: bytes) -> None:
        self._memo[self._read(_BYTE if opcode == pickle.BINPUT else _WORD)] = self._stack[-1]

    def get(self, opcode: bytes) -> None:
        self._push_complete(self._memo[self._read(_BYTE if opcode == pickle.BINGET else _WORD)])

    def empty(self, opcode: bytes) -> None:
        self._stack.append([] if opcode == pickle.EMPTY_LIST else {})

    def make_tuple(self, opcode: bytes) -> None:
        is_marked = opcode == pickle.TUPLE
        start = self._marks.pop() if is_marked else len(self._stack) - _TUPLE_SIZES[opcode]
        if items := self._pop_from(start):
            self._push_holder(tuple(items), items)
        else:
            self._stack.append(())

    def appends(self, opcode: bytes) -> None:
        items = self._pop_from(self._marks.pop())
        target = self._pop_unfinished(list)
        target.extend(items)
        self._push_holder(target, items)

    def set_items(self, opcode: bytes) -> None:
        items = self._pop_from(self._marks.pop())
        target = self._pop_unfinished(dict)
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, np.ndarray):
                raise ArchiveError("a dict with tensors as keys is not supported")
            if not isinstance(key, _KEY_TYPES):
                raise ValueError(f"a dict has a {type(key).__name__} as a key")
            target[key] = value
        self._push_holder(target, items)

    def find_global(self, opcode: bytes) -> None:
        self._stack.append(self._vocabulary.find_global(self._line(), self._line()))

    def persistent(self, opcode: bytes) -> None:
        self._stack.append(self._vocabulary.load_persistent(self._stack.pop()))

    def reduce(self, opcode: bytes) -> None:
        maker, arguments = self._pop_from(len(self._stack) - 2)
        self._push_complete(self._vocabulary.reduce(maker, arguments))

    def new_object(self, opcode: bytes) -> None:
        class_, _ = self._pop_from(len(self._stack) - 2)
        self._stack.append(self._vocabulary.create(class_))

    def build(self, opcode: bytes) -> None:
        state = self._stack.pop()
        self._push_holder(self._vocabulary.build(self._pop_unfinished(object), state), [state])


_STEPS: dict[bytes, Callable[[_Machine, bytes], None]] = {
    **dict.fromkeys(_NUMBERS, _Machine.number),
    **dict.fromkeys(_SINGLETONS, _Machine.singleton),
    **dict.fromkeys([*_TUPLE_SIZES, pickle.TUPLE], _Machine.make_tuple),
    **dict.fromkeys([pickle.BINPUT, pickle.LONG_BINPUT], _Machine.put),
    **dict.fromkeys([pickle.BINGET, pickle.LONG_BINGET], _Machine.get),
    **dict.fromkeys([pickle.EMPTY_LIST, pickle.EMPTY_DICT], _Machine.empty),
    pickle.PROTO: _Machine.protocol,
    pickle.LONG1: _Machine.long,
    pickle.BINUNICODE: _Machine.string,
    pickle.MARK: _Machine.mark,
    pickle.APPENDS: _Machine.appends,
    pickle.SETITEMS: _Machine.set_items,
    pickle.GLOBAL: _Machine.find_global,
    pickle.BINPERSID: _Machine.persistent,
    pickle.REDUCE: _Machine.reduce,
    pickle.NEWOBJ: _Machine.new_object,
    pickle.BUILD: _Machine.build,
}
