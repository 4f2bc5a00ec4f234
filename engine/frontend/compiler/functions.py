"""Defines functions and methods: the schema at once, the graph when it is first needed."""

import ast
from dataclasses import replace
from functools import partial
from typing import Any

from ...ir import Function, Graph, Value, constant_of, is_constant
from ...ir.schema import NO_DEFAULT, Argument, FunctionSchema
from ...ir.types import ANY, NONE, TENSOR, ClassType, Type, union_of
from ...limits import exhaustion_as_limit
from .annotations import Annotations
from .builder import Builder
from .conversions import coerce
from .emitter import Emitter
from .frames import Frame
from .invocation import compiling
from .symbols import Known, Program
from .syntax import SourceFile

_LITERAL_KINDS = ("prim::Constant", "prim::ListConstruct", "prim::TupleConstruct")


def define_function(
    program: Program,
    file: SourceFile,
    definition: ast.FunctionDef,
    qualified_name: str,
    owner: Type | None = None,
) -> Function:
    """With an `owner` it is a method. An undeclared result type is Any until it is compiled."""
    types, declared_result = Annotations(program, file).signature_of(definition)
    arguments = _arguments(program, file, definition, types)
    if owner is not None:
        if not arguments:
            file.fail(definition, "a method's first parameter must be self")
        arguments[0] = Argument(arguments[0].name, owner)
    results = (Argument("", declared_result or ANY),)
    schema = FunctionSchema(qualified_name.rpartition(".")[2], tuple(arguments), results)

    def compile_graph() -> Graph:
        emitter = _new_emitter(program, file, definition)
        emitter.declared_result = declared_result
        if isinstance(owner, ClassType) and definition.name == "__init__":
            emitter.initializing = owner
        with compiling(defined), exhaustion_as_limit():
            result_type = _emit_function(emitter, definition, schema)
        defined.schema = replace(schema, returns=(Argument("", result_type),))
        return emitter.builder.graph

    defined = Function(qualified_name, schema, compile_graph)
    defined.read_source = partial(file.text_of, definition.lineno, definition.end_lineno)
    return defined


def _new_emitter(program: Program, file: SourceFile, place: ast.AST) -> Emitter:
    builder = Builder(program, file, place)
    return Emitter(builder, program, Frame(builder.graph.block))


def _emit_function(emitter: Emitter, definition: ast.FunctionDef, schema: FunctionSchema) -> Type:
    builder = emitter.builder
    for argument in schema.arguments:
        emitter.declared[argument.name] = argument.type
        emitter.frame.bind(argument.name, builder.graph.add_input(argument.name, argument.type))
    result = emitter.function_body(definition)
    result_type = emitter.declared_result or (result.type if result else NONE)
    builder.graph.register_output(result or builder.uninitialized(result_type))
    return result_type


def _arguments(
    program: Program, file: SourceFile, definition: ast.FunctionDef, types: dict[str, Type]
) -> list[Argument]:
    parameters = definition.args
    if parameters.vararg or parameters.kwarg:
        file.fail(definition, "a function cannot take *args or **kwargs")
    positional = [*parameters.posonlyargs, *parameters.args]
    defaults = [*[None] * (len(positional) - len(parameters.defaults)), *parameters.defaults]
    pairs = zip(
        [*positional, *parameters.kwonlyargs], [*defaults, *parameters.kw_defaults], strict=True
    )
    arguments: dict[str, Argument] = {}
    for index, (parameter, default) in enumerate(pairs):
        name = parameter.arg
        if name in arguments:
            file.fail(parameter, f"the parameter {name!r} is repeated")
        type_, held = types.get(name, TENSOR), NO_DEFAULT
        if default is not None:
            type_, held = _default(program, file, default, types.get(name))
        arguments[name] = Argument(name, type_, held, kwarg_only=index >= len(positional))
    return list(arguments.values())


def _default(
    program: Program, file: SourceFile, node: ast.expr, declared: Type | None
) -> tuple[Type, Any]:
    """A parameter's type and default. The default gives a type to one that declares none."""
    if isinstance(node, ast.Constant) and node.value is None:
        return union_of([declared or TENSOR, NONE]), None
    known = evaluate(program, file, node, declared)
    return declared or known.type or TENSOR, known.held


def evaluate(program: Program, file: SourceFile, node: ast.expr, declared: Type | None) -> Known:
    """The value of a default, a `Final` or a global. More than a literal is run as TorchScript."""
    emitter = _new_emitter(program, file, node)
    value = emitter.value(node, declared)
    if declared is not None:
        value = coerce(emitter.builder, value, declared, "the value")
    graph = emitter.builder.graph
    if all(node.kind in _LITERAL_KINDS for node in graph.nodes):
        return Known(_literal(value), declared or value.type)
    graph.register_output(value)
    schema = FunctionSchema("constant", (), (Argument("", value.type),))
    return Known(program.call(Function("constant", schema, graph), []), declared or value.type)


def _literal(value: Value) -> Any:
    if is_constant(value):
        return constant_of(value)
    items = map(_literal, value.node.inputs)
    return list(items) if value.node.kind == "prim::ListConstruct" else tuple(items)
