"""LLVM values with Python's operators, so that a formula reads as mathematics.

A model's names and strings never come here: the text is made of counters and numbers.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_FLOAT_SUFFIXES = {"float": "f32", "double": "f64"}
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_SUFFIXES

    @property
    def bits(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        element = _FLOAT_SUFFIXES.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def times(self, lanes: int) -> Type:
        return Type(self.element, lanes)

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"


I1, I8, I16, I32, I64 = Type("i1"), Type("i8"), Type("i16"), Type("i32"), Type("i64")
HALF, F32, F64 = Type("half"), Type("float"), Type("double")
POINTER, VOID, I64_AND_FLAG = Type("ptr"), Type("void"), Type("{i64, i1}")


class Listing:
    """A run of instructions, and the external functions that they call."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.imports: dict[str, Callable[[], int]] = {}
        self._count = 0

    def fresh_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, type_: Type, instruction: str) -> Value:
        result = Value(self, type_, f"%{self.fresh_name()}")
        self.lines.append(instruction if type_ == VOID else f"{result.text} = {instruction}")
        return result

    def constant(self, type_: Type, number: float) -> Value:
        text = _spell_number(type_.times(1), number)
        return Value(self, type_, text if type_.lanes == 1 else f"splat ({type_.element} {text})")

    def constants(self, element: Type, numbers: Sequence[float]) -> Value:
        """A vector with a lane for each."""
        items = ", ".join(str(self.constant(element, number)) for number in numbers)
        return Value(self, element.times(len(numbers)), f"<{items}>")

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(I64, number)

    def lane_numbers(self, type_: Type) -> Value:
        """The vector 0, 1, 2..."""
        text = _spell_vector(type_, range(type_.lanes)) if type_.lanes > 1 else "0"
        return Value(self, type_, text)

    def imported(self, name: str, find: Callable[[], int]) -> Value:
        """An address that is the same throughout a process, and is found at link time.

        `find` is pickled with the code, so it cannot be a lambda.
        """
        name = f"jitserve.{name}"
        self.declarations.add(f"@{name} = external global i8")
        self.imports[name] = find
        return Value(self, POINTER, f"@{name}")

    def call(self, returns: Type, callee: Value | str, *arguments: Value) -> Value:
        """Call a pointer, or an intrinsic or C library function by its name."""
        if isinstance(callee, str):
            parameters = ", ".join(str(argument.type) for argument in arguments)
            self.declarations.add(f"declare {returns} @{callee}({parameters})")
            callee = Value(self, POINTER, f"@{callee}")
        return self.emit(returns, f"call {returns} {callee.text}({', '.join(map(str, arguments))})")

    def vector(self, items: Sequence[Value]) -> Value:
        if len(items) == 1:
            return items[0]
        result = Value(self, items[0].type.times(len(items)), "poison")
        for lane, item in enumerate(items):
            result = self.emit(result.type, f"insertelement {result}, {item}, i32 {lane}")
        return result


class Value:
    """A scalar or a vector. Integers are signed and wrap; floats round after every operator."""

    __slots__ = ("code", "text", "type")

    def __init__(self, code: Listing, type_: Type, text: str) -> None:
        self.code = code
        self.type = type_
        self.text = text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Value | float) -> Value:
        """A number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def binary(self, opcode: str, other: Value | float) -> Value:
        return self.code.emit(self.type, f"{opcode} {self}, {self.like(other).text}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        callee = f"llvm.{name}.{self.type.suffix}"
        return self.code.call(self.type, callee, self, *map(self.like, others))

    def _arithmetic(self, opcode: str, other: Value | float) -> Value:
        return self.binary(f"f{opcode}" if self.type.is_float else opcode, other)

    def _compare(self, of_floats: str, of_integers: str, other: Value | float) -> Value:
        opcode = f"fcmp {of_floats}" if self.type.is_float else f"icmp {of_integers}"
        return self.code.emit(
            I1.times(self.type.lanes), f"{opcode} {self}, {self.like(other).text}"
        )

    def __add__(self, other: Value | float) -> Value:
        return self._arithmetic("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self._arithmetic("mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Value | int) -> Value:
        """Of integers that are not negative, as is `%`."""
        return self.binary("udiv", other)

    def __mod__(self, other: Value | int) -> Value:
        return self.binary("urem", other)

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.type.is_float else select(self < 0, -self, self)

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, bits: int) -> Value:
        return self.binary("shl", bits)

    def __rshift__(self, bits: int) -> Value:
        return self.binary("ashr", bits)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare("oge", "sge", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("oeq", "eq", other)

    def differs(self, other: Value | float) -> Value:
        return self._compare("une", "ne", other)

    def is_below_unsigned(self, other: Value | int) -> Value:
        """Whether 0 <= self < other."""
        return self._compare("", "ult", other)

    def opaque(self) -> Value:
        """The same integer, of which LLVM then knows nothing. It takes no instruction."""
        return self.code.emit(self.type, f'call {self.type} asm "", "=r,0"({self})')

    def frozen(self) -> Value:
        """Some value, where LLVM would take it to be none."""
        return self.code.emit(self.type, f"freeze {self}")

    def is_nan(self) -> Value:
        return self.differs(self)

    def to(self, element: Type) -> Value:
        """The same numbers in another type. A float cannot become an integer."""
        source, target = self.type, element.times(self.type.lanes)
        if source == target:
            return self
        if target.element == I1.element:
            return self.differs(0)
        is_flag, widens = source.element == I1.element, target.bits > source.bits
        if source.is_float:
            return self.cast("fpext" if widens else "fptrunc", element)
        if target.is_float:
            return self.cast("uitofp" if is_flag else "sitofp", element)
        return self.cast(("zext" if is_flag else "sext") if widens else "trunc", element)

    def cast(self, opcode: str, element: Type) -> Value:
        target = element.times(self.type.lanes)
        return self.code.emit(target, f"{opcode} {self} to {target}")

    def reinterpret(self, element: Type) -> Value:
        return self.cast("bitcast", element)

    def regrouped(self, element: Type) -> Value:
        """The same bits, as more or fewer lanes."""
        target = element.times(self.type.lanes * self.type.bits // element.bits)
        return self.code.emit(target, f"bitcast {self} to {target}")

    def as_bits(self) -> Value:
        """Flags as one integer with a bit for each lane."""
        integer = Type(f"i{self.type.lanes}")
        return self.code.emit(integer, f"bitcast {self} to {integer}")

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        if self.type.lanes == lanes:
            return self
        type_ = self.type.times(lanes)
        first = self.code.emit(type_, f"insertelement {type_} poison, {self}, i32 0")
        return first.pick([0] * lanes)

    def pick(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """These lanes of this vector, or of the two in a row."""
        if self.type.lanes == 1:
            return self
        type_, mask = self.type.times(len(lanes)), I32.times(len(lanes))
        if len(lanes) == 1:
            return self.code.emit(type_, f"extractelement {self}, i32 {lanes[0]}")
        second = following or f"{self.type} poison"
        shuffle = f"shufflevector {self}, {second}, {mask} {_spell_vector(mask, lanes)}"
        return self.code.emit(type_, shuffle)

    def advance(self, element: Type, count: Value | int) -> Value:
        """This pointer, `count` elements on."""
        offset = self.code.integer(count)
        if offset.text == "0":
            return self
        return self.code.emit(POINTER, f"getelementptr {element}, {self}, {offset}")

    def load(self, type_: Type) -> Value:
        return self.code.emit(type_, f"load {type_}, {self}, align 1")

    def load_where(self, type_: Type, is_wanted: Value) -> Value:
        """The other lanes are zero, and their memory is not touched."""
        callee, zeros = f"llvm.masked.load.{type_.suffix}.p0", self.code.constant(type_, 0)
        return self.code.call(type_, callee, self, self.code.constant(I32, 1), is_wanted, zeros)

    def prefetch(self, level: int = 1) -> None:
        """Into the cache of this level. It is only a hint, so the address may be any."""
        options = (self.code.constant(I32, option) for option in (0, 4 - level, 1))
        self.code.call(VOID, "llvm.prefetch.p0", self, *options)

    def store(self, value: Value) -> None:
        self.code.emit(VOID, f"store {value}, {self}, align 1")


def select(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    """One of the alternatives must be a `Value`, which gives the type."""
    model = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(model, Value)
    instruction = f"select {condition}, {model.like(chosen)}, {model.like(otherwise)}"
    return condition.code.emit(model.type, instruction)


def _spell_number(type_: Type, number: float) -> str:
    if type_ == POINTER:
        assert number == 0, "any other address is imported"
        return "null"
    if type_ == I1:
        return "true" if number else "false"
    if not type_.is_float:
        half = 1 << type_.bits - 1
        return str((int(number) + half) % (2 * half) - half)
    rounded = float(np.float32(number) if type_ == F32 else number)
    return f"0x{struct.pack('>d', rounded).hex()}"


def _spell_vector(type_: Type, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{type_.element} {number}' for number in numbers)}>"
