"""Binds a Python call to a schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ArgumentError
from ..ir.schema import Argument, FunctionSchema
from ..ir.specs import ContainerSpec, Spec
from ..ir.types import ANY
from .conversion import Converter, argument_converter, convert_argument, result_converter
from .input_checks import InputChecks


class Signature:
    def __init__(self, schema: FunctionSchema) -> None:
        self.schema = schema
        self.names = [argument.name for argument in schema.arguments]
        self.converters = [argument_converter(argument.type) for argument in schema.arguments]
        self.convert_result = _result_converter(schema.returns[0]) if schema.returns else None
        self.check = InputChecks(schema) if any(each.spec for each in schema.arguments) else None
        self.num_positional = sum(not argument.kwarg_only for argument in schema.arguments)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> list[Any]:
        """Every parameter's value, checked and converted."""
        if kwargs or not len(args) == self.num_positional == len(self.names):
            args = self._in_order(args, kwargs or {})
        values = [*map(convert_argument, self.converters, args, self.names)]
        if self.check is not None:
            self.check(values)
        return values

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if len(args) > self.num_positional:
            raise self._error(f"takes at most {self.num_positional} arguments, not {len(args)}")
        for name in kwargs:
            if name not in self.names:
                raise self._error(f"has no argument {name!r}", name)
            if name in self.names[: len(args)]:
                raise self._error(f"got argument {name!r} both by position and by name", name)
        rest = self.schema.arguments[len(args) :]
        for argument in rest:
            if argument.name not in kwargs and not argument.has_default:
                raise self._error(f"is missing argument {argument.name!r}", argument.name)
        return [*args, *(kwargs.get(argument.name, argument.default) for argument in rest)]

    def _error(self, problem: str, path: str | None = None) -> ArgumentError:
        return ArgumentError(f"{self.schema.name}() {problem}; it is {self.schema}", path)


def _result_converter(result: Argument) -> Converter | None:
    return _tuple_namer(result.spec) if result.spec else result_converter(result.type)


def _tuple_namer(spec: Spec) -> Converter | None:
    """An exported program builds its result afresh, so only its named tuples need work."""
    if not isinstance(spec, ContainerSpec):
        return None
    namers = {at: namer for at, item in spec.by_subscript.items() if (namer := _tuple_namer(item))}
    finish = None
    if spec.kind == "tuple":
        outline = spec.type.with_contained((ANY,) * len(spec.items))
        finish = result_converter(outline) if spec.keys else tuple if namers else None
    if not namers:
        return finish

    def convert(value: Any) -> Any:
        items: Any = list(value) if finish else value
        for subscript, namer in namers.items():
            items[subscript] = namer(items[subscript])
        return finish(items) if finish else items

    return convert
