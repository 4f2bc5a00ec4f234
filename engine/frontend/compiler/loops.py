"""`for`, `while`, `break` and `continue`."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ...ir import Node, Value, constant_of
from ...ir.types import BOOL, INT, Type
from .assignments import assign
from .conditions import condition_of
from .control_flow import returning
from .conversions import coerce
from .emitter import Emitter, Loop, Step, statement
from .frames import HAS_RETURNED, KEEPS_LOOPING, RESULT, Frame
from .iterables import Iterable, iterable_of
from .symbols import Undefined
from .syntax import assigned_names

_NO_TRIP_LIMIT = 2**63 - 1


@statement(ast.For)
def for_statement(emitter: Emitter, node: ast.For) -> None:
    _refuse_else(emitter, node)
    emit_for(emitter, node.target, iterable_of(emitter, node.iter), node.body)


def emit_for(emitter: Emitter, target: ast.expr, items: Iterable, body: list[ast.stmt]) -> None:
    def begin_turn(index: Value) -> None:
        assign(emitter, target, items.item(index))

    always = partial(emitter.builder.constant, True)
    if isinstance(items.length, Value):
        loop = Loop(_carried(emitter, [target, *body]), always)
        _emit_loop(emitter, loop, [items.length, always()], begin_turn, body)
        return
    unrolled: list[ast.stmt] = []
    for index in map(emitter.builder.constant, range(items.length)):
        emitter.builder.count_work()
        unrolled += [Step.at(target, partial(begin_turn, index)), *body]
    with _looping(emitter, replace(emitter.loop or Loop({}, always), is_unrolled=True)):
        emitter.body(unrolled)


@statement(ast.While)
def while_statement(emitter: Emitter, node: ast.While) -> None:
    _refuse_else(emitter, node)

    def test() -> Value:
        return condition_of(emitter, node.test).value

    loop = Loop(_carried(emitter, node.body), test)
    bounds = [emitter.builder.constant(_NO_TRIP_LIMIT), test()]
    _emit_loop(emitter, loop, bounds, lambda index: None, node.body)
    is_endless = isinstance(node.test, ast.Constant) and constant_of(bounds[1])
    if is_endless and not loop.has_break and emitter.frame.exit_values:
        emitter.frame.exit_with(emitter.frame.exit_values)  # only a return gets out


@statement(ast.Break, ast.Continue)
def jump(emitter: Emitter, node: ast.Break | ast.Continue) -> None:
    loop = emitter.loop or emitter.fail("this statement must be inside a loop")
    if loop.is_unrolled:
        emitter.fail("a loop over a tuple is unrolled, so it cannot break or continue")
    values = {}
    for name, type_ in loop.carried.items():
        what = f"{name} keeps its type through the loop, so it"
        values[name] = coerce(emitter.builder, _variable(emitter, name), type_, what)
    is_break = isinstance(node, ast.Break)
    loop.has_break |= is_break
    values[KEEPS_LOOPING] = emitter.builder.constant(False) if is_break else loop.keeps_looping()
    emitter.frame.exit_with(values)


def _variable(emitter: Emitter, name: str) -> Value:
    return emitter.as_value(emitter.frame.find(name) or Undefined(f"{name} is undefined"))


def _refuse_else(emitter: Emitter, node: ast.For | ast.While) -> None:
    if node.orelse:
        emitter.fail("a loop cannot have an `else`")


def _carried(emitter: Emitter, nodes: Sequence[ast.AST]) -> dict[str, Type]:
    """The variables from before the loop that it assigns."""
    found = {name: emitter.frame.find(name) for name in assigned_names(nodes)}
    return {name: value.type for name, value in found.items() if isinstance(value, Value)}


@contextmanager
def _looping(emitter: Emitter, loop: Loop) -> Iterator[None]:
    outer, emitter.loop = emitter.loop, loop
    try:
        yield
    finally:
        emitter.loop = outer


def _emit_loop(
    emitter: Emitter,
    loop: Loop,
    bounds: list[Value],
    begin_turn: Callable[[Value], None],
    body: list[ast.stmt],
) -> None:
    builder, outer = emitter.builder, emitter.frame
    initial = [_variable(emitter, name) for name in loop.carried]
    node = builder.insert("prim::Loop", [*bounds, *initial], loop.carried.values())
    frame = emitter.child_frame(node.add_block())
    index = frame.block.add_input("", INT)
    for name, type_ in loop.carried.items():
        frame.bind(name, frame.block.add_input(name, type_))
    first = Step.at(builder.place, partial(begin_turn, index))
    with emitter.inside(frame), _looping(emitter, loop):
        emitter.body([first, *body, ast.copy_location(ast.Continue(), builder.place)])
    for slot, type_ in {KEEPS_LOOPING: BOOL, **loop.carried}.items():
        frame.block.return_node.add_input(frame.exit_value(builder, slot, type_))
    for name, output in zip(loop.carried, node.outputs, strict=True):
        outer.bind(name, output)
    if RESULT in frame.exit_values:
        has_returned = _carry_out(emitter, node, frame, HAS_RETURNED)
        outer.exit_with(returning(emitter, _carry_out(emitter, node, frame, RESULT)), has_returned)


def _carry_out(emitter: Emitter, node: Node, body: Frame, slot: str) -> Value:
    """Make an exit value an output of the loop. The body never reads it back."""
    builder, last = emitter.builder, body.exit_values[slot]
    with builder.graph.inserting_at(node):
        is_flag = slot == HAS_RETURNED
        node.add_input(builder.constant(False) if is_flag else builder.uninitialized(last.type))
    body.block.add_input("", last.type)
    body.block.register_output(last)
    output = node.add_output()
    output.type = last.type
    return output
