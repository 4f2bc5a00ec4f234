"""The code after a missing operator.

It cannot run, and it cannot be compiled either: the types of the operator's results are unknown.
It is only searched for calls, so that the user learns of every missing operator at once.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress

from ...errors import CompileError
from ...ir import Function, Value
from ...ir.operators import overloads_of
from .calls import BUILTINS, SPECIAL_FORMS
from .emitter import Emitter, Unreachable, statement
from .frames import Flow
from .invocation import call_function, call_method, has_method, methods_of
from .library import find_macro
from .names import operator_named
from .overloads import Arguments
from .symbols import Builtin, Member
from .syntax import dotted_name


@statement(Unreachable)
def unreachable(emitter: Emitter, node: Unreachable) -> None:
    for inner in _in_source_order(node.body):
        with suppress(CompileError):
            match inner:
                case ast.Assign([ast.Name(name)], source) if _is_lookup(source):
                    emitter.frame.bind(name, emitter.symbol(source))
                case ast.Call(callee) if _is_lookup(callee):
                    with emitter.at(inner):
                        _note_call(emitter, callee)
    emitter.frame.flow = Flow.RAISES
    emitter.frame.has_exited, emitter.frame.exit_values = None, {}


def _in_source_order(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    stack: list[ast.AST] = [*reversed(statements)]
    while stack:
        yield (node := stack.pop())
        stack += reversed(list(ast.iter_child_nodes(node)))


def _is_lookup(node: ast.expr) -> bool:
    """Whether the expression only names something, such as a submodule."""
    match node:
        case ast.Attribute(owner) | ast.Call(ast.Name("getattr"), [owner, ast.Constant()]):
            return _is_lookup(owner)
    return dotted_name(node) is not None


def _note_call(emitter: Emitter, node: ast.expr) -> None:
    builder = emitter.builder

    def placeholders(function: Function, skipped: int) -> Arguments:
        formals = function.schema.arguments[skipped:]
        return Arguments(
            [], {formal.name: builder.uninitialized(formal.type) for formal in formals}
        )

    match emitter.symbol(node):
        case Function() as function:
            call_function(builder, function, placeholders(function, 0))
        case Member(Value() as owner, name) if has_method(owner, name):
            call_method(builder, owner, name, placeholders(methods_of(owner.type)[name], 1))
        case Builtin(path) if path not in BUILTINS and path not in SPECIAL_FORMS:
            kind = operator_named(path)
            if kind and not overloads_of(kind) and not find_macro(path):
                builder.note_missing(kind)
