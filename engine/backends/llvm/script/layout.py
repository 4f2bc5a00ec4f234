"""How compiled script code holds its values. Python and the generated code both follow this.

A value is one word: an int, a bool, the bits of a float, or the address of an object. All objects
have the same header, so one collector and one set of list routines serve them all.

| Value | Its object's items |
|---|---|
| list, tuple, instance of a class | its own |
| string | its UTF-8 bytes, a word each |
| dict | three lists: the keys, the values and a hash table |
| optional | none has no object, a number is wrapped in a tuple, and the rest is itself |
| tensor | its storage, an offset, its signature, and the size and stride of each axis |
| storage | the raw elements. Its length, and a tensor's offset and strides, count bytes |
"""

from collections.abc import Sequence
from enum import IntEnum

from ....ir.dtypes import DType
from ....ir.refusal import require
from ....ir.types import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    ClassType,
    DictType,
    ListType,
    OptionalType,
    TensorType,
    TupleType,
    Type,
)
from ..program.statements import ELEMENT_TYPES

WORD = 8
# The header. Bit `i % 64` of REFERENCES says whether item `i` is an address.
LENGTH, CAPACITY, ITEMS, REFERENCES, STATE, HEADER_WORDS = range(6)
ALL_ITEMS = -1
KEYS, VALUES, TABLE = range(3)
STORAGE, OFFSET, SIGNATURE, AXES = range(4)
DTYPES = list(ELEMENT_TYPES)

# The frame holds all the state of a call. An object's header follows these words, and then its
# items, the variables: numbers in the even places and addresses in the odd ones.
NEXT_FREE, COLLECT_AT, HEAP_END, FUEL, STATUS, RESUME_AT, UNSCANNED, FRAME_HEADER = range(8)
VARIABLES = FRAME_HEADER + HEADER_WORDS
ODD_ITEMS = ~0x5555555555555555

_DEEPEST_TYPE, _MOST_FIELDS = 8, 63


class State(IntEnum):
    CONSTANT = -1  # shared by all calls, so a write declines
    UNCHANGED = 0
    CHANGED = 1


class Status(IntEnum):
    FINISHED = 0
    PAUSED = 1
    HEAP_IS_FULL = 2
    DECLINED = 3  # and one more for each further reason


def is_number(type_: Type) -> bool:
    return type_ is INT or type_ is FLOAT or type_ is BOOL


def fields_of(type_: Type) -> Sequence[Type]:
    return list(type_.attributes.values()) if isinstance(type_, ClassType) else type_.contained


def references_among(fields: Sequence[Type]) -> int:
    return sum(1 << place for place, field in enumerate(fields) if not is_number(field))


def signature_of(dtype: DType, rank: int) -> int:
    return rank * len(DTYPES) + DTYPES.index(dtype)


def require_layout(type_: Type, depth: int = 0) -> None:
    if isinstance(type_, ClassType):
        fits = not type_.is_module
    elif isinstance(type_, DictType):
        fits = type_.key in (INT, BOOL, STR)
    else:
        is_simple = is_number(type_) or type_ in (STR, NONE)
        fits = is_simple or isinstance(type_, TensorType | ListType | TupleType | OptionalType)
    fits &= depth <= _DEEPEST_TYPE and len(fields_of(type_)) <= _MOST_FIELDS
    require(fits, f"compiled script code cannot hold a {type_}")
    for field in fields_of(type_):
        require_layout(field, depth + 1)
