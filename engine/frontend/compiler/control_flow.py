"""Branches, returns, exceptions and `with`."""

import ast

from ...ir import Value, constant_of
from ...ir.types import BOOL, NONE, STR, unify
from .assignments import assign
from .conditions import condition_of
from .conversions import conform
from .emitter import Emitter, Step, statement
from .frames import HAS_RETURNED, KEEPS_LOOPING, RESULT, Flow
from .invocation import method_schema
from .overloads import apply
from .symbols import Builtin
from .syntax import dotted_name

# Past this depth the code after an early exit goes behind a flag, so that nesting stays bounded.
_MAX_DEPTH_TO_NEST = 12
_GRAD_MODES = {"torch.no_grad": False, "torch.inference_mode": False, "torch.enable_grad": True}


@statement(ast.Pass)
def nothing(emitter: Emitter, node: ast.Pass) -> None:
    emitter.builder.count_work()


@statement(Step)
def step(emitter: Emitter, node: Step) -> None:
    node.run()


@statement(ast.Expr)
def bare_expression(emitter: Emitter, node: ast.Expr) -> None:
    if not isinstance(node.value, ast.Constant):  # a docstring, or `...`
        emitter.value(node.value)


@statement(ast.If)
def if_statement(emitter: Emitter, node: ast.If) -> None:
    pending = emitter.pending
    test = condition_of(emitter, node.test)
    if test.known is not None:
        pending.extendleft(reversed(node.body if test.known else node.orelse))
        return
    branching, then, otherwise = emitter.open_if(test.value, test.if_true, test.if_false)
    for frame, body in ((then, node.body), (otherwise, node.orelse)):
        with emitter.inside(frame):
            emitter.body(body)
    flows = {then.flow, otherwise.flow}
    if flows == {Flow.EXITS, Flow.CONTINUES} and emitter.depth < _MAX_DEPTH_TO_NEST:
        with emitter.inside(then if then.is_live else otherwise):
            emitter.drain(pending)
    emitter.close_if(branching, then, otherwise)


@statement(ast.Return)
def return_statement(emitter: Emitter, node: ast.Return) -> None:
    builder, declared = emitter.builder, emitter.declared_result
    if node.value is None and declared and not NONE.is_subtype_of(declared):
        emitter.fail(f"the function must return {declared.annotation} on every path")
    result = emitter.value(node.value, declared) if node.value else builder.constant(None)
    if declared:
        result = conform(builder, result, declared, "the return value")
    else:
        earlier = emitter.inferred_result or result.type
        emitter.inferred_result = unify(earlier, result.type) or emitter.fail(
            f"this returns {result.type.annotation}, but an earlier return gives "
            f"{earlier.annotation}"
        )
    emitter.frame.exit_with(returning(emitter, result))


def returning(emitter: Emitter, result: Value) -> dict[str, Value]:
    """The exit values of a return, which also stops the loops around it."""
    if emitter.loop is None:
        return {RESULT: result}
    constant = emitter.builder.constant
    return {RESULT: result, HAS_RETURNED: constant(True), KEEPS_LOOPING: constant(False)}


@statement(ast.Raise)
def raise_statement(emitter: Emitter, node: ast.Raise) -> None:
    exception = node.exc or emitter.fail("raise needs an exception")
    class_, details = exception, []
    if isinstance(exception, ast.Call):
        class_, details = exception.func, exception.args
    name = dotted_name(class_) or emitter.fail("raise needs an exception class")
    _raise(emitter, f"builtins.{name}", _message(emitter, details))


@statement(ast.Assert)
def assert_statement(emitter: Emitter, node: ast.Assert) -> None:
    def fail() -> None:
        message = _message(emitter, [node.msg] if node.msg else [])
        _raise(emitter, "builtins.AssertionError", message)

    check = ast.If(node.test, [], [Step.at(node, fail)])
    if_statement(emitter, ast.copy_location(check, node))


def _message(emitter: Emitter, details: list[ast.expr]) -> Value:
    values = [emitter.value(detail) for detail in details]
    if len(values) == 1 and values[0].type is STR:
        return values[0]
    template = emitter.builder.constant(", ".join(["{}"] * len(values)))
    return apply(emitter.builder, "aten::format", template, *values) if values else template


def _raise(emitter: Emitter, class_name: str, message: Value) -> None:
    if emitter.is_library and emitter.frame.parent is None:  # a call that can never work
        emitter.fail(str(constant_of(message)))
    apply(emitter.builder, "prim::RaiseException", message, emitter.builder.constant(class_name))
    emitter.frame.flow = Flow.RAISES


@statement(ast.With)
def with_statement(emitter: Emitter, node: ast.With) -> None:
    managers = [_enter(emitter, item) for item in node.items]
    emitter.body(node.body)
    for manager in reversed(managers):  # an early exit only sets a flag, so it passes here too
        if manager.type is BOOL:  # the grad mode before the block
            apply(emitter.builder, "prim::SetGradMode", manager)
        else:
            emitter.builder.emit("prim::Exit", [manager], NONE)


def _enter(emitter: Emitter, item: ast.withitem) -> Value:
    context = item.context_expr
    if isinstance(context, ast.Call) and dotted_name(context.func):
        callee = emitter.symbol(context.func)
        if isinstance(callee, Builtin) and callee.path in _GRAD_MODES:
            before = apply(emitter.builder, "prim::GradMode")
            mode = emitter.builder.constant(_GRAD_MODES[callee.path])
            apply(emitter.builder, "prim::SetGradMode", mode)
            return before
    builder, manager = emitter.builder, emitter.value(context)
    entering, leaving = (
        method_schema(builder, manager, name) for name in ("__enter__", "__exit__")
    )
    if (len(entering.arguments), len(leaving.arguments)) != (1, 4):
        emitter.fail("after self, __enter__ must take no arguments and __exit__ three")
    entered = builder.emit("prim::Enter", [manager], entering.returns[0].type)
    if item.optional_vars:
        assign(emitter, item.optional_vars, entered)
    return manager
