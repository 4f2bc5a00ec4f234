"""Signatures of operators and functions, in torch's schema notation."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .scanner import NAME, Scanner
from .size_expressions import Expression
from .specs import Spec, dynamic_sizes
from .type_parser import TypeParser
from .types import (
    BOOL,
    FLOAT,
    NONE,
    NUMBER,
    ListType,
    OptionalType,
    TupleType,
    Type,
    VarType,
    unify,
    unshaped,
)

NO_DEFAULT: Any = ...

_OPERATOR_NAME = re.compile(r"\w+(?:::\w+)?(?:\.\w+)?")
_WORDS = {"None": None, "True": True, "False": False, "Mean": 1, "long": 4, "float": 6}
_WORDS |= {"strided": 0, "contiguous_format": 0}


@dataclass(frozen=True, eq=False)
class Argument:
    name: str
    type: Type
    default: Any = NO_DEFAULT
    kwarg_only: bool = False
    list_size: int | None = None  # the 2 of `int[2]`: a lone int may stand for the list
    alias: str | None = None  # the `a!` of `Tensor(a!)`
    spec: Spec | None = None  # the dtypes and sizes that an exported program declares

    @property
    def has_default(self) -> bool:
        return self.default is not NO_DEFAULT

    def __str__(self) -> str:
        text = str(self.spec or self.type)
        if self.list_size:
            text = text.replace("[]", f"[{self.list_size}]")
        if self.alias:
            optional = "?" * text.endswith("?")
            text = f"{text.removesuffix('?')}({self.alias}){optional}"
        text = f"{text} {self.name}".rstrip()
        if not self.has_default:
            return text
        shown = f'"{self.default}"' if isinstance(self.default, str) else str(self.default)
        return f"{text}={shown}"


@dataclass(frozen=True, eq=False)
class FunctionSchema:
    name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    overload_name: str = ""
    is_vararg: bool = False
    conditions: tuple[Expression, ...] = ()  # on the sizes of an exported program's arguments

    def index_of(self, argument_name: str) -> int | None:
        names = [argument.name for argument in self.arguments]
        return names.index(argument_name) if argument_name in names else None

    def fill(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any] | None:
        """All arguments in order, defaults included, or None if the call does not fit."""
        rest = self.arguments[len(args) :]
        if len(args) > len(self.arguments) and not self.is_vararg:
            return None
        if not kwargs.keys() <= {argument.name for argument in rest}:
            return None
        filled = [*args, *(kwargs.get(argument.name, argument.default) for argument in rest)]
        return None if any(value is NO_DEFAULT for value in filled) else filled

    def bind(self, actuals: Sequence[Type]) -> dict[str, Type] | None:
        """The type variables under which the schema takes exactly `actuals`, else None."""
        count = len(self.arguments)
        if len(actuals) < count or (len(actuals) > count and not self.is_vararg):
            return None
        bindings: dict[str, Type] = {}
        pairs = list(zip(self.arguments, actuals, strict=False))
        for argument, actual in pairs:
            bind_type_variables(argument.type, actual, bindings)
        fits = all(accepts(substitute(a.type, bindings), actual) for a, actual in pairs)
        return bindings if fits else None

    def return_types(self, bindings: dict[str, Type]) -> list[Type]:
        return [substitute(result.type, bindings) for result in self.returns]

    def same_signature(self, other: FunctionSchema) -> bool:
        """Equal but for overload name, defaults and alias marks."""
        return self.name == other.name and self._signature() == other._signature()

    def can_stand_in_for(self, declared: FunctionSchema) -> bool:
        """Whether this method implements an interface's. Both begin with `self`."""
        if (len(self.arguments), len(self.returns)) != (
            len(declared.arguments),
            len(declared.returns),
        ):
            return False
        takes = zip(declared.arguments[1:], self.arguments[1:], strict=True)
        gives = zip(self.returns, declared.returns, strict=True)
        return all(narrow.type.is_subtype_of(wide.type) for narrow, wide in (*takes, *gives))

    def _signature(self) -> tuple[Any, ...]:
        arguments = [(argument.name, argument.type) for argument in self.arguments]
        return arguments, [result.type for result in self.returns], self.is_vararg

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionSchema) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        keywords = [i for i, argument in enumerate(self.arguments) if argument.kwarg_only]
        if keywords:
            parts.insert(keywords[0], "*")
        if self.is_vararg:
            parts.append("...")
        results = ", ".join(map(str, self.returns))
        is_bare = any(each.spec or not isinstance(each.type, TupleType) for each in self.returns)
        if len(self.returns) != 1 or not is_bare:
            results = f"({results})"
        overload = f".{self.overload_name}" if self.overload_name else ""
        sizes = dynamic_sizes(argument.spec for argument in self.arguments if argument.spec)
        bounds = ", ".join(size.bounds for size in sizes if size.bounds)
        where = f" where {bounds}" if bounds else ""
        return f"{self.name}{overload}({', '.join(parts)}) -> {results}{where}"

    __repr__ = __str__


def accepts(formal: Type, actual: Type) -> bool:
    """Subtyping, plus the two liberties that torch's operators take."""
    if actual.is_subtype_of(formal):
        return True
    inner = formal.element if isinstance(formal, OptionalType) else formal
    if isinstance(inner, ListType) and isinstance(actual, ListType):
        widens = isinstance(inner.element, OptionalType) or inner.element is NUMBER
        return widens and actual.element.is_subtype_of(inner.element)
    return inner is NUMBER and actual is BOOL


def bind_type_variables(formal: Type, actual: Type, bindings: dict[str, Type]) -> None:
    """Record in `bindings` what `actual` says of the variables in `formal`."""
    if isinstance(formal, VarType):
        known = bindings.setdefault(formal.name, unshaped(actual))
        bindings[formal.name] = unify(known, unshaped(actual)) or known
    elif isinstance(formal, OptionalType) and not isinstance(actual, OptionalType):
        if actual is not NONE:
            bind_type_variables(formal.element, actual, bindings)
    elif type(formal) is type(actual):
        for pair in zip(formal.contained, actual.contained, strict=False):
            bind_type_variables(*pair, bindings)


def substitute(type_: Type, bindings: dict[str, Type]) -> Type:
    if isinstance(type_, VarType):
        return bindings.get(type_.name, type_)
    if not bindings or not type_.contained:
        return type_
    return type_.with_contained(tuple(substitute(part, bindings) for part in type_.contained))


def parse_schema(text: str) -> FunctionSchema:
    scanner = Scanner(text)
    types = TypeParser(scanner)
    name, _, overload = scanner.take(_OPERATOR_NAME, "an operator name").partition(".")
    marks: set[str] = set()

    def read_argument() -> Argument | None:
        for mark in ("*", "..."):
            if scanner.accept(mark):
                marks.add(mark)
                return None
        type_ = types.parse()
        argument_name = scanner.match(NAME) or ""
        default = _read_default(scanner) if scanner.accept("=") else NO_DEFAULT
        default = _fit_default(default, type_, types.list_size)
        return Argument(argument_name, type_, default, "*" in marks, types.list_size, types.alias)

    scanner.expect("(")
    arguments = tuple(filter(None, scanner.items(read_argument, ")")))
    is_vararg = "..." in marks
    marks.clear()
    scanner.expect("->")
    results = scanner.items(read_argument, ")") if scanner.accept("(") else [read_argument()]
    if not scanner.at_end():
        scanner.fail("expected the end of the schema")
    return FunctionSchema(name, arguments, tuple(filter(None, results)), overload, is_vararg)


def _read_default(scanner: Scanner) -> Any:
    if scanner.accept("["):
        return scanner.items(lambda: _read_default(scanner), "]")
    for read in (scanner.number, scanner.string):
        if (value := read()) is not None:
            return value
    word = scanner.take(NAME, "a default value")
    return _WORDS[word] if word in _WORDS else scanner.fail(f"unknown default {word!r}")


def _fit_default(default: Any, type_: Type, list_size: int | None) -> Any:
    if type(default) is not int:
        return default
    if list_size:
        return [default] * list_size
    return float(default) if type_ in (FLOAT, OptionalType(FLOAT)) else default
