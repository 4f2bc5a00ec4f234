"""Walks one function body. The rule for each kind of syntax is found in a table."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from ...ir import Block, Node, Value
from ...ir.types import ClassType, Type
from ...limits import check_limit
from .annotations import Annotations
from .builder import Builder, MissingOperatorError
from .frames import RESULT, Flow, Frame, Join
from .symbols import Builtin, Known, Member, Program, Symbol, Undefined

Rule = TypeVar("Rule", bound=Callable[..., Any])
Pending = deque[ast.stmt]

_EXPRESSIONS: dict[type, Callable[[Emitter, Any, Type | None], Symbol]] = {}
_STATEMENTS: dict[type, Callable[[Emitter, Any], None]] = {}


def register_rule(table: dict[Any, Any], kinds: Iterable[Any]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def expression(*kinds: type[ast.expr]) -> Callable[[Rule], Rule]:
    """Register a rule of (emitter, node, hint). The hint is the type that the context expects."""
    return register_rule(_EXPRESSIONS, kinds)


def statement(*kinds: type[ast.stmt]) -> Callable[[Rule], Rule]:
    return register_rule(_STATEMENTS, kinds)


class Step(ast.stmt):
    """A statement that the compiler adds to a body, such as the end of a loop's turn."""

    run: Callable[[], None]

    @classmethod
    def at(cls, place: ast.AST, run: Callable[[], None]) -> Step:
        step = ast.copy_location(cls(), place)
        step.run = run
        return step


class Unreachable(ast.stmt):
    """The statements that a missing operator keeps from running."""

    body: list[ast.stmt]


@dataclass
class Loop:
    carried: dict[str, Type]
    keeps_looping: Callable[[], Value]  # emits the test that precedes the next turn
    is_unrolled: bool = False
    has_break: bool = False


class Emitter:
    def __init__(self, builder: Builder, program: Program, frame: Frame) -> None:
        self.builder = builder
        self.program = program
        self.frame = frame
        self.annotations = Annotations(program, builder.file)
        self.declared: dict[str, Type] = {}  # of parameters and annotated variables
        self.declared_result: Type | None = None
        self.inferred_result: Type | None = None
        self.initializing: ClassType | None = None  # its `__init__` declares its attributes
        self.loop: Loop | None = None
        self.pending: Pending = deque()  # what follows the present statement in its block
        self.depth = 0
        self.is_library = False  # our own code, whose nodes and errors point at its caller

    def fail(self, problem: str) -> NoReturn:
        self.builder.fail(problem)

    def symbol(self, node: ast.expr, hint: Type | None = None) -> Symbol:
        symbol: Symbol = self._dispatch(_EXPRESSIONS, node, hint)
        return symbol

    def value(self, node: ast.expr, hint: Type | None = None) -> Value:
        symbol = self.symbol(node, hint)
        if isinstance(symbol, Value):
            return symbol
        with self.at(node):
            return self.as_value(symbol)

    def as_value(self, symbol: Symbol) -> Value:
        match symbol:
            case Value():
                return symbol
            case Known(held, type_, is_shared=True):
                return self.builder.constant(held, type_)
            case Known(held, type_):
                return self.builder.literal(held, type_)
            case Undefined(reason):
                self.fail(reason)
            case Builtin(path):
                self.fail(f"{path} is undefined, or is not a value")
            case Member(Value(type=owner), name):
                self.fail(f"{owner.annotation} has no attribute {name!r}, unless it is a method")
        return self.fail("a function or a class cannot be used as a value")

    def body(self, statements: Iterable[ast.stmt]) -> None:
        self.drain(deque(statements))

    def function_body(self, definition: ast.FunctionDef) -> Value | None:
        """Emit a whole body and give its result, or None if it always raises."""
        self.body([*definition.body, ast.copy_location(ast.Return(None), definition)])
        return self.frame.exit_values.get(RESULT)

    def drain(self, pending: Pending) -> None:
        """Emit statements until they run out or control cannot reach them."""
        while pending and self.frame.is_live:
            if self.frame.has_exited is None:
                self._emit_until_exit(pending)
                continue
            node, exited, going_on = self.open_if(self.frame.has_exited)
            exited.exit_with(self.frame.exit_values)
            with self.inside(going_on):
                self._emit_until_exit(pending)
            self.close_if(node, exited, going_on)

    def _emit_until_exit(self, pending: Pending) -> None:
        while pending and self.frame.flow is Flow.CONTINUES:
            node, self.pending = pending.popleft(), pending
            try:
                self._dispatch(_STATEMENTS, node)
            except MissingOperatorError as missing:
                if missing.block is not self.frame.block:
                    raise
                rest = ast.copy_location(Unreachable(), node)
                rest.body = [node, *pending]
                self._dispatch(_STATEMENTS, rest)

    def open_if(
        self,
        condition: Value,
        if_true: Mapping[str, Type] | None = None,
        if_false: Mapping[str, Type] | None = None,
    ) -> tuple[Node, Frame, Frame]:
        """A `prim::If` and its frames, in which the given variables have narrower types."""
        node = self.builder.insert("prim::If", [condition])
        then = self.child_frame(node.add_block(), if_true)
        return node, then, self.child_frame(node.add_block(), if_false)

    def close_if(self, node: Node, *branches: Frame) -> None:
        Join(self.builder, node, branches).into(self.frame, self.declared)

    def child_frame(self, block: Block, refinements: Mapping[str, Type] | None = None) -> Frame:
        frame = Frame(block, self.frame)
        for name, type_ in (refinements or {}).items():
            if isinstance(value := self.frame.find(name), Value):
                with self.builder.graph.inserting_at(block):
                    frame.refined[name] = self.builder.cast(value, type_)
        return frame

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        try:
            with self.builder.graph.inserting_at(frame.block):
                yield
        finally:
            self.frame = outer

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer = self.builder.place
        self.builder.place = outer if self.is_library else node
        try:
            yield
        finally:
            self.builder.place = outer

    def _dispatch(self, rules: dict[type, Any], node: ast.AST, *hint: Type | None) -> Any:
        builder, outer = self.builder, self.builder.place
        builder.place = outer if self.is_library else node
        self.depth += 1
        try:
            check_limit("source_nesting", self.depth)
            if type(node) not in rules:
                words = re.sub(r"\B(?=[A-Z])", " ", type(node).__name__).lower()
                self.fail(f"TorchScript does not support this syntax ({words})")
            return rules[type(node)](self, node, *hint)
        finally:
            self.depth -= 1
            builder.place = outer
