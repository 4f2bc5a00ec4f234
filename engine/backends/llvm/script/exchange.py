"""Copies Python's values into the form that `layout` describes, and back."""

import ctypes
import struct
from array import array
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ....ir import types as script
from ....ir.dtypes import Tensor
from ....ir.objects import ScriptObject
from ....ir.refusal import require
from ....ir.types import BOOL, FLOAT, INT, NONE, STR, Type
from . import layout
from .layout import HEADER_WORDS, WORD, State, fields_of, is_number

_HEADER, _INT, _FLOAT = struct.Struct(f"{HEADER_WORDS}q"), struct.Struct("q"), struct.Struct("d")
_CODES = {INT: "q", FLOAT: "d", BOOL: "q"}
_STORAGE = script.SimpleType("storage")


class Original(NamedTuple):
    value: Any
    kind: Type
    block: "array[int]"


class Copies:
    """Objects that lie outside the heap. What is one object in Python is one here."""

    def __init__(self, state: State = State.UNCHANGED) -> None:
        self.blocks: list[array[int]] = []
        self.originals: dict[int, Original] = {}  # by address
        self.words = 0
        self._state = state.value
        self._addresses: dict[int, int] = {}  # by the id of the original

    def word_for(self, value: Any, kind: Type) -> int:
        """None, where the type has no room for it, is what a valid program never reads."""
        if is_number(kind):
            require(type(value) is not float or kind is FLOAT, "a number is of another type")
            return (
                _INT.unpack(_FLOAT.pack(0.0 if value is None else value))[0]
                if kind is FLOAT
                else int(value or 0)
            )
        if kind is STR:
            return self._add(0, list((value or "").encode(errors="surrogateescape")))
        if kind is NONE or isinstance(kind, script.OptionalType):
            if value is None:
                return 0
            word = self.word_for(value, kind.contained[0])
            return self._add(0, [word]) if is_number(kind.contained[0]) else word
        value = _blank(kind) if value is None else value
        if id(value) not in self._addresses:
            self._addresses[id(value)] = address = self._copy(value, kind)
            self.originals[address] = Original(value, kind, self.blocks[-1])
        address = self._addresses[id(value)]
        first = self.originals[address].kind
        require(first is kind or first == kind, "one object is used as two types")
        return address

    def _copy(self, value: Any, kind: Type) -> int:
        if isinstance(kind, script.ListType):
            return self._list(value, kind.element)
        if isinstance(kind, script.TensorType):
            return self._tensor(value)
        if isinstance(kind, script.DictType):
            keys, values = self._list([*value], kind.key), self._list([*value.values()], kind.value)
            return self._add(layout.ALL_ITEMS, [keys, values, self._add(0, [])])
        fields = fields_of(kind)
        if isinstance(kind, script.ClassType):
            value = map(value.attributes.get, kind.attributes)
        words = [self.word_for(*pair) for pair in zip(value, fields, strict=True)]
        return self._add(layout.references_among(fields), words)

    def _list(self, items: list[Any], element: Type) -> int:
        if element is FLOAT:
            return self._add(0, array("q", array("d", items).tobytes()))
        if is_number(element):
            return self._add(0, items)
        return self._add(layout.ALL_ITEMS, [self.word_for(item, element) for item in items])

    def _tensor(self, tensor: Tensor) -> int:
        is_plain = type(tensor) is np.ndarray and tensor.dtype in layout.DTYPES
        require(is_plain, "a tensor is quantized, nested or of a dtype that is not compiled")
        start, end = _bounds(tensor)
        storage = self._add(0, [])
        header = self.blocks[-1]
        header[layout.LENGTH], header[layout.CAPACITY] = end - start, -((start - end) // WORD)
        header[layout.ITEMS] = start
        if not tensor.flags.writeable or (0 in tensor.strides and tensor.size > 1):
            header[layout.STATE] = State.CONSTANT
        self.originals[storage] = Original(tensor, _STORAGE, header)
        axes = (
            number for axis in zip(tensor.shape, tensor.strides, strict=True) for number in axis
        )
        signature = layout.signature_of(tensor.dtype, tensor.ndim)
        return self._add(1 << layout.STORAGE, [storage, _first(tensor), signature, *axes])

    def _add(self, references: int, words: "list[int] | array[int]") -> int:
        count = len(words)
        block = array("q", (count, count, 0, references, self._state))
        block.fromlist(words) if isinstance(words, list) else block.extend(words)
        address = block.buffer_info()[0]
        block[layout.ITEMS] = address + HEADER_WORDS * WORD
        self.blocks.append(block)
        self.words += HEADER_WORDS + count
        return address


class Results:
    """Reads what a finished call left. Nothing of the caller's changes before `write_back`."""

    def __init__(self, inputs: Copies, constants: Copies) -> None:
        self._inputs, self._constants = inputs.originals, constants.originals
        self._made: dict[int, Any] = {}
        changed = (item for item in self._inputs.items() if item[1].block[layout.STATE] > 0)
        self._changes = [(known, self._read(address, known.kind)) for address, known in changed]
        for known, _ in self._changes:
            if known.kind is _STORAGE:
                require(not self._is_overlapped(known), "it writes to tensors that overlap")

    def value_of(self, word: int, kind: Type) -> Any:
        if is_number(kind):
            return (
                word
                if kind is INT
                else bool(word)
                if kind is BOOL
                else _FLOAT.unpack(_INT.pack(word))[0]
            )
        if word == 0:
            return None
        if isinstance(kind, script.OptionalType):
            element = kind.element
            return self.value_of(_words_at(word)[0] if is_number(element) else word, element)
        if known := self._inputs.get(word) or self._constants.get(word):
            return _bytes_of(known.value) if kind is _STORAGE else known.value
        if word not in self._made:
            self._made[word] = self._read(word, kind)
        return self._made[word]

    def write_back(self) -> None:
        for (value, kind, _), contents in self._changes:
            if kind is _STORAGE:
                value[...] = np.ndarray(
                    value.shape, value.dtype, contents, _first(value), value.strides
                )
            elif isinstance(value, ScriptObject):
                value.attributes.update(contents.attributes)
            elif isinstance(value, dict):
                value.clear()
                value.update(contents)
            else:
                value[:] = contents

    def _is_overlapped(self, storage: Original) -> bool:
        others = (x for x in self._inputs.values() if x.kind is _STORAGE and x is not storage)
        return any(np.may_share_memory(storage.value, other.value) for other in others)

    def _read(self, address: int, kind: Type) -> Any:
        if isinstance(kind, script.ListType):
            return self._list(address, kind.element)
        if kind is _STORAGE:
            return np.frombuffer(_items_at(address, 1), np.uint8).copy()
        words = _words_at(address)
        if kind is STR:
            return bytes(words).decode(errors="surrogateescape")
        if isinstance(kind, script.TensorType):
            storage, offset, signature, *axes = words
            dtype = layout.DTYPES[signature % len(layout.DTYPES)]
            if 0 in axes[::2]:
                return np.empty(axes[::2], dtype)
            return np.ndarray(
                axes[::2], dtype, self.value_of(storage, _STORAGE), offset, axes[1::2]
            )
        if isinstance(kind, script.DictType):
            return dict(zip(*map(self._list, words, kind.contained), strict=True))
        fields = map(self.value_of, words, fields_of(kind))
        if isinstance(kind, script.ClassType):
            return ScriptObject(kind, dict(zip(kind.attributes, fields, strict=True)))
        return tuple(fields)

    def _list(self, address: int, element: Type) -> list[Any]:
        if element is INT or element is FLOAT:
            return array(_CODES[element], _items_at(address, WORD)).tolist()
        return [self.value_of(word, element) for word in _words_at(address)]


def _items_at(address: int, unit: int) -> bytes:
    header = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
    return ctypes.string_at(header[layout.ITEMS], header[layout.LENGTH] * unit)


def _words_at(address: int) -> list[int]:
    return array("q", _items_at(address, WORD)).tolist()


def _bounds(tensor: Tensor) -> tuple[int, int]:
    if not tensor.flags.c_contiguous:
        return byte_bounds(tensor)
    start = tensor.ctypes.data
    return start, start + tensor.nbytes


def _first(tensor: Tensor) -> int:
    """How far its first element lies from its lowest."""
    return sum(
        -stride * (n - 1)
        for n, stride in zip(tensor.shape, tensor.strides, strict=True)
        if stride < 0 and n
    )


def _bytes_of(tensor: Tensor) -> Tensor:
    """All the memory that it spans, which keeps it alive."""
    start, end = _bounds(tensor)
    lowest = tensor[(*(slice(-1, None) if s < 0 else slice(1) for s in tensor.strides), ...)]
    return np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (end - start,), (1,))


def _blank(kind: Type) -> Any:
    if isinstance(kind, script.TensorType):
        return np.zeros(0, np.float32)
    if isinstance(kind, script.ClassType):
        return ScriptObject(kind)
    if isinstance(kind, script.TupleType):
        return [None] * len(kind.elements)
    return {} if isinstance(kind, script.DictType) else []
