"""Call expressions: decides what is being called, and hands over to the rule for it."""

import ast
from collections.abc import Callable

from ...ir import Function, Value
from ...ir.operators import overloads_of
from ...ir.schema import NO_DEFAULT, Argument, FunctionSchema
from ...ir.types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    TENSOR,
    ClassType,
    FutureType,
    InterfaceType,
    ListType,
    TupleType,
    Type,
)
from .emitter import Emitter, Rule, expression, register_rule
from .expressions import expected, values_of
from .invocation import call_function, call_method, expand, has_method, instantiate
from .library import find_macro
from .names import DTYPE_CODES, operator_named
from .operators import call_aten
from .overloads import Arguments, apply, call_operator, fit_arguments
from .symbols import Builtin, Macro, Member, Symbol
from .syntax import dotted_name
from .upgraders import call_upgraded

# A builtin function gets its arguments as values. A special form gets the syntax, and the hint.
BUILTINS: dict[str, Callable[[Emitter, Arguments], Value]] = {}
SPECIAL_FORMS: dict[str, Callable[[Emitter, ast.Call, Type | None], Symbol]] = {}

_CASTS = {name: DTYPE_CODES[name] for name in ("short", "int", "long", "half", "float", "double")}
_CASTS |= {"byte": 0, "char": 1, "cfloat": 9, "cdouble": 10, "bool": 11, "bfloat16": 15}
_TOLIST_ELEMENTS: tuple[Type, ...] = (INT, FLOAT, BOOL, COMPLEX)  # in the order of torch's codes


def builtin(*paths: str) -> Callable[[Rule], Rule]:
    return register_rule(BUILTINS, paths)


def special_form(*paths: str) -> Callable[[Rule], Rule]:
    return register_rule(SPECIAL_FORMS, paths)


@expression(ast.Call)
def call_expression(emitter: Emitter, node: ast.Call, hint: Type | None) -> Symbol:
    callee = emitter.symbol(node.func)
    match callee:
        case Builtin(path) if path in SPECIAL_FORMS:
            return SPECIAL_FORMS[path](emitter, node, hint)
        case Member(ClassType() as class_, "__new__"):
            return emitter.builder.emit("prim::CreateObject", (), class_)
        case Member(Value() as tensor, "tolist") if tensor.type == TENSOR:
            return _to_list(emitter, tensor, hint)
        case Member(Value() as tensor, "view") if tensor.type == TENSOR and len(node.args) == 1:
            return _view(emitter, tensor, node)
    return call(emitter, callee, arguments_of(emitter, node.args, node.keywords))


def arguments_of(emitter: Emitter, nodes: list[ast.expr], keywords: list[ast.keyword]) -> Arguments:
    positional = values_of(emitter, nodes)
    named = {
        keyword.arg or emitter.fail("** is not supported"): emitter.value(keyword.value)
        for keyword in keywords
    }
    return Arguments(positional, named)


def call(emitter: Emitter, callee: Symbol, arguments: Arguments) -> Value:
    builder = emitter.builder
    match callee:
        case Builtin(path):
            return _call_builtin(emitter, path, arguments)
        case Function():
            return call_function(builder, callee, arguments)
        case Macro():
            return expand(emitter, callee, arguments)
        case Member(Value() as owner, name):
            return _call_member(emitter, owner, name, arguments)
        case Member(ClassType() as class_, name):
            found = emitter.program.find(f"{class_.name}.{name}") or class_.methods.get(name)
            return call(emitter, found or emitter.fail(f"{class_} has no {name!r}"), arguments)
        case ClassType():
            return instantiate(builder, callee, arguments)
        case TupleType(field_names=tuple(names)):
            return _construct_named_tuple(emitter, callee, names, arguments)
        case Value(type=ClassType() | InterfaceType()):
            name = "__call__" if has_method(callee, "__call__") else "forward"
            return call_method(builder, callee, name, arguments)
    return emitter.fail("this cannot be called")


def _call_builtin(emitter: Emitter, path: str, arguments: Arguments) -> Value:
    builder = emitter.builder
    if path in BUILTINS:
        return BUILTINS[path](emitter, arguments)
    if macro := _python_function(emitter, path):
        return expand(emitter, macro, arguments)
    kind = operator_named(path)
    if kind is None:
        if builder.tolerates_missing and path.startswith("torch."):
            builder.stop_at_missing(path, arguments.positional)
        emitter.fail(_explain_unknown(path))
    namespace, _, name = kind.partition("::")
    if namespace == "aten":
        if not overloads_of(kind) and not builder.tolerates_missing:
            emitter.fail(_explain_unknown(path))
        return call_upgraded(emitter, name, arguments) or call_aten(builder, name, arguments)
    if namespace != "prim" and not overloads_of(kind):  # an extension's, so no misspelling
        builder.stop_at_missing(kind, arguments.positional)
    return call_operator(builder, kind, arguments)


def _explain_unknown(path: str) -> str:
    if path.rpartition(".")[0] == "torch.nn":
        return f"{path} has weights or code that text cannot hold; save the model as an archive"
    return f"{path} is undefined, or is not supported"


def _python_function(emitter: Emitter, path: str) -> Macro | None:
    """In archives and in the library, `torch.norm` is the operator and not torch's wrapper."""
    return None if emitter.program.is_archive or emitter.is_library else find_macro(path)


def _call_member(emitter: Emitter, owner: Value, name: str, arguments: Arguments) -> Value:
    builder = emitter.builder
    if isinstance(owner.type, ClassType | InterfaceType):
        if has_method(owner, name):
            return call_method(builder, owner, name, arguments)
        if static := emitter.program.find(f"{owner.type.name}.{name}"):
            return call(emitter, static, arguments)
        if f"torch.nn.Module.{name}" in BUILTINS:
            return BUILTINS[f"torch.nn.Module.{name}"](emitter, arguments.after(owner))
        return call_method(builder, owner, name, arguments)
    if owner.type == TENSOR:
        if name in _CASTS:
            return apply(builder, "aten::to", owner, builder.constant(_CASTS[name]))
        for module in ("torch.Tensor", "torch"):
            if macro := _python_function(emitter, f"{module}.{name}"):
                return expand(emitter, macro, arguments.after(owner))
    if isinstance(owner.type, FutureType) and name == "wait":
        return BUILTINS["torch.jit.wait"](emitter, arguments.after(owner))
    if not overloads_of(f"aten::{name}") and not builder.tolerates_missing:
        emitter.fail(f"{owner.type.annotation} has no method {name!r}, or it is not supported")
    return call_aten(builder, name, arguments.after(owner))


def _construct_named_tuple(
    emitter: Emitter, type_: TupleType, names: tuple[str, ...], arguments: Arguments
) -> Value:
    defaults = emitter.program.field_defaults.get(type_.name, {})
    fields = tuple(
        Argument(name, element, defaults.get(name, NO_DEFAULT))
        for name, element in zip(names, type_.elements, strict=True)
    )
    schema = FunctionSchema(type_.annotation, fields, ())
    return emitter.builder.tuple(fit_arguments(emitter.builder, schema, arguments), type_)


def _view(emitter: Emitter, tensor: Value, node: ast.Call) -> Value:
    """A dtype is an int too, so only its spelling tells `x.view(torch.int32)` from `x.view(3)`."""
    arguments = arguments_of(emitter, node.args, node.keywords)
    module, _, name = (dotted_name(node.args[0]) or "").rpartition(".")
    is_global = bool(module) and emitter.frame.find(module) is None
    is_dtype = name == "dtype" or (is_global and name in DTYPE_CODES)
    if not is_dtype and all(value.type is INT for value in arguments.positional):
        arguments = Arguments([emitter.builder.list(arguments.positional, INT)], arguments.named)
    return call_operator(emitter.builder, "aten::view", arguments.after(tensor))


def _to_list(emitter: Emitter, tensor: Value, hint: Type | None) -> Value:
    result = expected(hint, ListType) or hint
    element, rank = result, 0
    while isinstance(element, ListType):
        element, rank = element.element, rank + 1
    if result is None or element not in _TOLIST_ELEMENTS:
        emitter.fail("tolist() needs its type declared, as in `items: List[int] = x.tolist()`")
    codes = map(emitter.builder.constant, (rank, _TOLIST_ELEMENTS.index(element)))
    return emitter.builder.emit("prim::tolist", [tensor, *codes], result)
