"""Calls to what a program defines: functions, methods, classes and macros."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import Function, Value
from ...ir.schema import FunctionSchema
from ...ir.type_parser import find_native_class
from ...ir.types import ClassType, InterfaceType, Type
from ...limits import check_limit
from .builder import Builder
from .conversions import coerce
from .emitter import Emitter
from .frames import Frame
from .overloads import Arguments, fit_arguments
from .symbols import Macro

_being_compiled: list[Function] = []  # `Function` lets one thread compile at a time


@contextmanager
def compiling(function: Function) -> Iterator[None]:
    check_limit("call_depth", len(_being_compiled))
    _being_compiled.append(function)
    try:
        yield
    finally:
        _being_compiled.pop()


def methods_of(type_: Type) -> dict[str, Function]:
    return type_.methods if isinstance(type_, ClassType | InterfaceType) else {}


def has_method(value: Value, name: str) -> bool:
    return name in methods_of(value.type)


def compiled_schema(builder: Builder, function: Function) -> FunctionSchema:
    """Compiling the callee first settles its result type, and finds recursion."""
    if function in _being_compiled:
        builder.fail(f"{function.name} is recursive, which TorchScript forbids")
    _ = function.graph
    return function.schema


def call_function(builder: Builder, function: Function, arguments: Arguments) -> Value:
    schema = compiled_schema(builder, function)
    inputs = [builder.constant(function), *fit_arguments(builder, schema, arguments)]
    return builder.emit("prim::CallFunction", inputs, schema.returns[0].type)


def method_schema(builder: Builder, owner: Value, name: str) -> FunctionSchema:
    if not has_method(owner, name):
        if builder.tolerates_missing and find_native_class(str(owner.type)):
            builder.stop_at_missing(f"{owner.type}.{name}", [owner])
        builder.fail(f"{owner.type.annotation} has no method {name!r}")
    method = methods_of(owner.type)[name]
    is_declaration = isinstance(owner.type, InterfaceType)
    return method.schema if is_declaration else compiled_schema(builder, method)


def call_method(builder: Builder, owner: Value, name: str, arguments: Arguments) -> Value:
    schema = method_schema(builder, owner, name)
    inputs = fit_arguments(builder, schema, arguments.after(owner))
    call = builder.insert("prim::CallMethod", inputs, [schema.returns[0].type])
    return call.s_("name", name).output()


def instantiate(builder: Builder, class_: ClassType, arguments: Arguments) -> Value:
    instance = builder.emit("prim::CreateObject", (), class_)
    if has_method(instance, "__init__") or arguments.positional or arguments.named:
        call_method(builder, instance, "__init__", arguments)
    return instance


def expand(caller: Emitter, macro: Macro, arguments: Arguments) -> Value:
    """Emit the macro's body in place."""
    builder, definition = caller.builder, macro.definition
    frame = Frame(caller.frame.block, None if macro.library else caller.frame)
    emitter = Emitter(builder, macro.library or caller.program, frame)
    emitter.depth = caller.depth
    emitter.is_library = macro.library is not None
    types: dict[str, Type] = {}
    if not emitter.is_library:
        types, emitter.declared_result = emitter.annotations.signature_of(definition)
    for name, value in _bind_parameters(emitter, definition, arguments).items():
        frame.bind(name, coerce(builder, value, types[name], name) if name in types else value)
    result = emitter.function_body(definition)
    if result is not None:
        return result
    if not builder.tolerates_missing:
        builder.fail(f"{definition.name} always raises an exception with these arguments")
    return builder.stop_at_missing(definition.name, ())


def _bind_parameters(
    emitter: Emitter, definition: ast.FunctionDef, arguments: Arguments
) -> dict[str, Value]:
    names = [parameter.arg for parameter in definition.args.args]
    defaults = dict(zip(reversed(names), reversed(definition.args.defaults), strict=False))
    bound = dict(zip(names, arguments.positional, strict=False))
    if len(arguments.positional) > len(names):
        emitter.fail(f"cannot call {definition.name}: there are too many positional arguments")
    for name, value in arguments.named.items():
        if name in bound or name not in names:
            emitter.fail(f"cannot call {definition.name}: the argument {name!r} is unexpected")
        bound[name] = value
    for name in names:
        if name not in bound and name not in defaults:
            emitter.fail(f"cannot call {definition.name}: the argument {name!r} is missing")
    return bound | {name: emitter.value(defaults[name]) for name in names if name not in bound}
