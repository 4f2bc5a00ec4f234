"""What the service may know of a module that it does not hold."""

from dataclasses import replace

from ...engine import Method, Module
from ...engine.errors import JitError
from ...engine.ir.schema import Argument
from ...engine.ir.types import ClassType, InterfaceType, Type
from ...engine.limits import LoadClock
from ...engine.runtime.expected import expected_inputs
from ..values import valid_text
from .protocol import MethodDescription, ModuleDescription


def describe(module: Module) -> ModuleDescription:
    """A method that does not compile becomes a warning, unless no method compiles."""
    is_stateful = module.is_stateful  # If this fails, it would fail again for every method.
    methods, errors, clock = {}, {}, LoadClock()
    for name in module.method_names:
        try:
            with clock.step():
                methods[name] = describe_method(module.get_method(name))
        except JitError as error:
            errors[name] = error
    if errors and not methods:
        raise next(iter(errors.values()))
    skipped = [f"the method {name} is not served: {error}" for name, error in errors.items()]
    return ModuleDescription(
        methods,
        is_stateful,
        warnings=tuple(map(valid_text, [*module.warnings, *skipped])),
        unsupported_operators=tuple(module.unsupported_operators),
    )


def describe_method(method: Method) -> MethodDescription:
    schema = method.schema
    return MethodDescription(
        replace(schema, arguments=_portable(schema.arguments), returns=_portable(schema.returns)),
        method.is_stateful,
        expected_inputs(method),
    )


def _portable(arguments: tuple[Argument, ...]) -> tuple[Argument, ...]:
    return tuple(replace(argument, type=_without_code(argument.type)) for argument in arguments)


def _without_code(type_: Type) -> Type:
    """A class refers to its methods' graphs, and through them to the whole module."""
    if isinstance(type_, ClassType | InterfaceType):
        return ClassType(type_.name)
    return type_.with_contained(tuple(map(_without_code, type_.contained)))
