"""Writes the functions of compiled script code. Each takes the call's frame, and may decline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from ....ir import types as script
from ..machine.functions import Function, Module, word
from ..machine.values import F64, I1, I64, POINTER, VOID, Type, Value
from . import layout
from .layout import State, Status

P = ParamSpec("P")
R = TypeVar("R")

_NUMBER_TYPES: dict[script.Type, Type] = {script.INT: I64, script.FLOAT: F64, script.BOOL: I1}
_SCRIPT_TYPES = {machine: own for own, machine in _NUMBER_TYPES.items()}
RAISES = "it raises an error"


class Unit(Module):
    def __init__(self) -> None:
        super().__init__()
        self.reasons = [RAISES]  # to decline, by status
        self.routines: dict[Any, tuple[Code, Value | None]] = {}


class Code(Function):
    def __init__(self, unit: Unit, *parameters: Type) -> None:
        super().__init__(VOID, POINTER, *parameters)
        self.unit, self.frame = unit, self.parameters[0]
        self._exits: dict[int | None, str] = {}  # by status; None if a callee has set it

    @property
    def may_stop(self) -> bool:
        return bool(self._exits)

    def state(self, place: int) -> Variable:
        return Variable(word(self.frame, place), I64)

    def variable(self, initial: Value | int) -> Variable:
        """It does not survive a pause."""
        initial = self.integer(initial)
        with self.at_entry():
            result = Variable(self.emit(POINTER, f"alloca {initial.type}"), initial.type)
        result.set(initial)
        return result

    def flag(self, is_set: bool) -> Value:
        return self.constant(I1, is_set)

    def stop_if(self, condition: Value, status: int | None) -> None:
        self.jump_if(condition, self._exits.setdefault(status, self.fresh_name()))

    def require(self, condition: Value, reason: str = RAISES) -> None:
        reasons = self.unit.reasons
        if reason not in reasons:
            reasons.append(reason)
        self.stop_if(~condition, Status.DECLINED + reasons.index(reason))

    def spend(self, steps: Value | int) -> None:
        """A step takes about a nanosecond. A loop pauses when the fuel is gone."""
        self.state(layout.FUEL).add(-steps)

    @contextmanager
    def each(self, stop: Value, start: Value | int = 0) -> Iterator[Value]:
        """A loop that does not pause."""
        counter = self.variable(start)
        with self.as_long_as(lambda: counter.get() < stop):
            yield (index := counter.get())
            counter.set(index + 1)

    @contextmanager
    def as_long_as(self, holds: Callable[[], Value]) -> Iterator[None]:
        after = self.fresh_name()
        with self.forever():
            self.jump_if(~holds(), after)
            yield
            self.spend(2)
        self.begin(after)

    def move_bytes(self, target: Value, source: Value, count: Value) -> None:
        self.call(POINTER, "memmove", target, source, count)
        self.spend(count >> 3)

    def close(self, result: Value | None) -> None:
        self.returns = VOID if result is None else result.type
        self.finish(result)
        for status, label in self._exits.items():
            self.begin(label)
            if status is not None:
                self.state(layout.STATUS).set(int(status))
            self.finish(result and Value(self, result.type, "undef"))


class Variable:
    def __init__(self, address: Value, type_: Type) -> None:
        self._address, self._type = address, type_

    def get(self) -> Value:
        return self._address.load(self._type)

    def set(self, value: Value | int) -> None:
        self._address.store(self._address.code.integer(value))

    def add(self, amount: Value | int) -> None:
        self.set(self.get() + amount)


class Object(Value):
    """The address of an object, and the script type of what it stands for."""

    __slots__ = ("kind",)
    code: Code

    def __init__(self, address: Value, kind: script.Type) -> None:
        super().__init__(address.code, POINTER, address.text)
        self.kind = kind

    def header(self, place: int) -> Variable:
        return Variable(word(self, place), I64)

    @property
    def length(self) -> Value:
        return self.header(layout.LENGTH).get()

    @property
    def items(self) -> Value:
        return word(self, layout.ITEMS).load(POINTER)

    @property
    def element(self) -> script.Type:
        """Of a list, or of a string, whose items are ints."""
        return self.kind.element if isinstance(self.kind, script.ListType) else script.INT

    @property
    def is_none(self) -> Value:
        return self.equals(0)

    def get(self, index: Value | int, kind: script.Type | None = None) -> Any:
        """Nothing here checks an index."""
        return read(word(self.items, index), kind or self.element)

    def put(self, index: Value | int, value: Value) -> None:
        write(word(self.items, index), value)

    def mark_changed(self) -> None:
        state = self.header(layout.STATE)
        self.code.require(state.get().differs(State.CONSTANT), "it writes to a constant")
        state.set(State.CHANGED.value)


def kind_of(value: Value) -> script.Type:
    return value.kind if isinstance(value, Object) else _SCRIPT_TYPES[value.type]


def read(address: Value, kind: script.Type) -> Value:
    if kind is script.BOOL:
        return address.load(I64).differs(0)
    is_number = layout.is_number(kind)
    return address.load(_NUMBER_TYPES[kind]) if is_number else Object(address.load(POINTER), kind)


def write(address: Value, value: Value) -> None:
    address.store(value.to(I64) if value.type == I1 else value)


def routine(body: Callable[Concatenate[Code, P], R]) -> Callable[Concatenate[Code, P], R]:
    """Write `body` as a function of its own, once for each choice of types.

    Arguments that are values are passed at run time. Each of the others is part of that choice.
    """

    @wraps(body)
    def call(code: Code, *arguments: Any) -> Any:
        passed = [x for x in arguments if isinstance(x, Value)]
        key = body, *(getattr(x, "kind", x.type) if isinstance(x, Value) else x for x in arguments)
        if key not in code.unit.routines:
            inner = Code(code.unit, *(x.type for x in passed))
            parameters = iter(inner.parameters[1:])
            given = [_like(next(parameters), x) if isinstance(x, Value) else x for x in arguments]
            inner.close(model := body(inner, *given))  # type: ignore[call-arg, arg-type]
            code.unit.routines[key] = inner, model  # type: ignore[assignment]
        inner, example = code.unit.routines[key]
        result = code.call(inner.returns, code.unit.pointer_to(inner, code), code.frame, *passed)
        if inner.may_stop:
            code.stop_if(code.state(layout.STATUS).get().differs(0), None)
        return example and _like(result, example)

    return call  # type: ignore[return-value]


def _like(value: Value, model: Value) -> Value:
    return Object(value, model.kind) if isinstance(model, Object) else value
