"""Fits the arguments of a call to a schema, and picks among an operator's overloads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...ir import Value
from ...ir.operators import overloads_of
from ...ir.schema import Argument, FunctionSchema, bind_type_variables, substitute
from ...ir.types import FLOAT, INT, ListType, TupleType, Type, VarType, members_of
from .builder import Builder
from .conversions import common_type, find_conversion

_MAX_CANDIDATES_SHOWN = 8


@dataclass(frozen=True)
class Arguments:
    positional: Sequence[Value]
    named: Mapping[str, Value] = field(default_factory=dict)

    def after(self, first: Value) -> "Arguments":
        return Arguments([first, *self.positional], self.named)

    def __str__(self) -> str:
        named = (f"{name}={value.type.annotation}" for name, value in self.named.items())
        return ", ".join([*(value.type.annotation for value in self.positional), *named])


class _MismatchError(Exception):
    """Why one schema does not fit a call."""


class _Match:
    """The plan for calling one schema. Making it emits nothing."""

    def __init__(self, schema: FunctionSchema, arguments: Arguments, implicit: bool) -> None:
        self.schema = schema
        self.bindings: dict[str, Type] = {}
        self._implicit = implicit
        self._steps: list[Callable[[Builder], Value]] = []
        positional, named = list(reversed(arguments.positional)), dict(arguments.named)
        for index, formal in enumerate(schema.arguments):
            if positional and not formal.kwarg_only:
                if self._takes_rest(index, positional[-1]):
                    self._gather(formal, positional[::-1])
                    positional.clear()
                else:
                    self._give(formal, positional.pop())
            elif formal.name in named:
                self._give(formal, named.pop(formal.name))
            elif formal.name == "self" and "input" in named:  # its name in torch's Python API
                self._give(formal, named.pop("input"))
            elif formal.has_default:
                self._steps.append(partial(_default, formal))
            else:
                raise _MismatchError(f"the argument {formal.name!r} is missing")
        if named:
            raise _MismatchError(f"the keyword argument {next(iter(named))!r} is unexpected")
        if positional and not schema.is_vararg:
            raise _MismatchError("there are too many positional arguments")
        self._rest = positional[::-1]

    def emit_inputs(self, builder: Builder) -> list[Value]:
        return [*(step(builder) for step in self._steps), *self._rest]

    def _takes_rest(self, index: int, first: Value) -> bool:
        """Whether loose items stand for an operator's last list, as in `x.view(2, 3)`."""
        formal, *following = self.schema.arguments[index : index + 2]
        return (
            self._implicit
            and "::" in self.schema.name
            and isinstance(formal.type, ListType)
            and not isinstance(formal.type.element, VarType)
            and not isinstance(first.type, ListType | TupleType)
            and not formal.list_size
            and all(argument.kwarg_only for argument in following)
        )

    def _gather(self, formal: Argument, items: list[Value]) -> None:
        (element,) = formal.type.contained
        steps = [self._step(formal, item, element) for item in items]
        self._steps.append(lambda builder: builder.list([step(builder) for step in steps], element))

    def _give(self, formal: Argument, value: Value) -> None:
        if formal.list_size and value.type in (INT, FLOAT):  # 3 stands for [3, 3] in an int[2]
            list_type = members_of(formal.type)[0]
            (element,), size = list_type.contained, formal.list_size
            step = self._step(formal, value, element)
            self._steps.append(lambda builder: builder.list([step(builder)] * size, element))
        else:
            self._steps.append(self._step(formal, value, self._bind(formal.type, value.type)))

    def _bind(self, formal: Type, actual: Type) -> Type:
        """`formal` without type variables. The first argument to mention one decides it."""
        if not formal.contained and not isinstance(formal, VarType):
            return formal
        if isinstance(formal, ListType) and isinstance(actual, TupleType) and actual.elements:
            actual = ListType(common_type(actual.elements))
        found: dict[str, Type] = {}
        bind_type_variables(formal, actual, found)
        self.bindings = found | self.bindings
        return substitute(formal, self.bindings)

    def _step(self, formal: Argument, value: Value, wanted: Type) -> Callable[[Builder], Value]:
        convert = find_conversion(value.type, value, wanted, self._implicit)
        if convert is None:
            raise _MismatchError(
                f"the argument {formal.name!r} must be {wanted.annotation}, "
                f"not {value.type.annotation}"
            )
        return lambda builder: convert(builder, value)


def _default(formal: Argument, builder: Builder) -> Value:
    return builder.literal(formal.default, formal.type)


def _best_match(schemas: Sequence[FunctionSchema], arguments: Arguments) -> _Match | list[str]:
    """As in torch, any overload that fits as it is beats one that needs implicit conversions."""
    reasons: list[str] = []
    for implicit in (False, True):
        reasons.clear()
        for schema in schemas:
            try:
                return _Match(schema, arguments, implicit)
            except _MismatchError as mismatch:
                reasons.append(str(mismatch))
    return reasons


def fit_arguments(builder: Builder, schema: FunctionSchema, arguments: Arguments) -> list[Value]:
    """The inputs for calling a function that has one signature."""
    match = _best_match([schema], arguments)
    if isinstance(match, list):
        builder.fail(f"cannot call {schema.name}: {match[0]}")
    return match.emit_inputs(builder)


def call_operator(builder: Builder, kind: str, arguments: Arguments) -> Value:
    """Several results come as one tuple, and none as None."""
    schemas = [operator.schema for operator in overloads_of(kind)]
    match = _best_match(schemas, arguments)
    if isinstance(match, list):
        if builder.tolerates_missing:
            name = f"{kind}({arguments})" if schemas else kind
            builder.stop_at_missing(name, [*arguments.positional, *arguments.named.values()])
        builder.fail(_explain(kind, arguments, schemas, match))
    types = match.schema.return_types(match.bindings)
    results = builder.insert(kind, match.emit_inputs(builder), types).outputs
    if len(results) <= 1:
        return results[0] if results else builder.constant(None)
    names = tuple(result.name for result in match.schema.returns)
    return builder.tuple(results, TupleType(tuple(types), names if all(names) else None))


def apply(builder: Builder, kind: str, *positional: Value, **named: Value) -> Value:
    return call_operator(builder, kind, Arguments(positional, named))


def _explain(
    kind: str, arguments: Arguments, schemas: list[FunctionSchema], reasons: list[str]
) -> str:
    if not schemas:
        return f"the operator {kind} is unknown or not supported"
    lines = [f"  {schema}\n    {reason}" for schema, reason in zip(schemas, reasons, strict=True)]
    shown = lines[:_MAX_CANDIDATES_SHOWN]
    if len(lines) > len(shown):
        shown.append(f"  and {len(lines) - len(shown)} more")
    return "\n".join([f"{kind} does not take ({arguments})", "Its forms are:", *shown])
