"""Truth values, and what a test reveals about the types of variables."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...ir import Value, constant_of, is_constant
from ...ir.types import (
    ANY,
    BOOL,
    NONE,
    NUMBER,
    STR,
    DictType,
    InterfaceType,
    ListType,
    TupleType,
    Type,
    members_of,
    union_of,
)
from .conversions import joined_type
from .emitter import Emitter, expression
from .frames import add_if_output
from .invocation import call_method, has_method
from .operators import compare
from .overloads import Arguments, apply
from .symbols import Builtin
from .syntax import dotted_name

Refinements = dict[str, Type]

_ANY_CONTAINER: dict[str, Type] = {
    "list": ListType(ANY),
    "dict": DictType(ANY, ANY),
    "tuple": TupleType(()),
}


@dataclass(frozen=True)
class Condition:
    value: Value
    if_true: Refinements = field(default_factory=dict)
    if_false: Refinements = field(default_factory=dict)

    @property
    def known(self) -> bool | None:
        """The outcome, if it is settled. Only the branch that is taken must then compile."""
        return bool(constant_of(self.value)) if is_constant(self.value) else None


def truth(emitter: Emitter, value: Value) -> Value:
    builder = emitter.builder
    if value.type is BOOL:
        return value
    if has_method(value, "__bool__"):
        return truth(emitter, call_method(builder, value, "__bool__", Arguments([])))
    if value.type is STR or isinstance(value.type, ListType | DictType):
        value = apply(builder, "aten::len", value)
    elif NONE in members_of(value.type):
        emitter.fail(f"{value.type.annotation} has no truth value; test it with `is None`")
    return apply(builder, "aten::Bool", value)


def condition_of(emitter: Emitter, node: ast.expr) -> Condition:
    with emitter.at(node):
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(emitter, condition_of(emitter, operand))
            case ast.BoolOp(op, operands):
                tests = [partial(condition_of, emitter, operand) for operand in operands]
                return _chain(emitter, tests, stops_at=isinstance(op, ast.Or))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [right]):
                test = _identity(emitter, left, right)
                return test if isinstance(op, ast.Is) else _negated(emitter, test)
            case ast.Call(callee, [subject, types], []) if _is_isinstance(emitter, callee):
                return instance_test(emitter, subject, types)
        return Condition(truth(emitter, emitter.value(node)))


def _is_isinstance(emitter: Emitter, callee: ast.expr) -> bool:
    is_named_so = (dotted_name(callee) or "").endswith("isinstance")
    return is_named_so and isinstance(emitter.symbol(callee), Builtin)


def _negated(emitter: Emitter, test: Condition) -> Condition:
    if test.known is not None:
        return Condition(emitter.builder.constant(not test.known))
    value = apply(emitter.builder, "aten::__not__", test.value)
    return Condition(value, test.if_false, test.if_true)


def _chain(emitter: Emitter, tests: Sequence[Callable[[], Condition]], stops_at: bool) -> Condition:
    """`a and b and ...` stops at False, and `a or b or ...` at True."""
    result = tests[0]()
    for test in tests[1:]:
        if result.known is None:
            result = _short_circuit(emitter, result, test, stops_at)
        elif result.known is not stops_at:
            result = test()
    return result


def _short_circuit(
    emitter: Emitter, left: Condition, test: Callable[[], Condition], stops_at: bool
) -> Condition:
    node, then, otherwise = emitter.open_if(left.value, left.if_true, left.if_false)
    with emitter.inside(otherwise if stops_at else then):
        right = test()
    stopped = emitter.builder.constant(stops_at)
    if right.known is stops_at:
        return Condition(stopped)
    outputs = [stopped, right.value] if stops_at else [right.value, stopped]
    value = add_if_output(node, BOOL, outputs)
    if stops_at:
        return Condition(
            value, _either(left.if_true, right.if_true), left.if_false | right.if_false
        )
    return Condition(value, left.if_true | right.if_true, _either(left.if_false, right.if_false))


def _either(one: Refinements, other: Refinements) -> Refinements:
    return {name: union_of([one[name], other[name]]) for name in one if name in other}


def _refining(subject: ast.expr, value: Value, yes: list[Type], no: list[Type]) -> Condition:
    def narrowed(types: list[Type]) -> Refinements:
        is_useful = isinstance(subject, ast.Name) and types and types != [NONE]
        return {ast.unparse(subject): union_of(types)} if is_useful else {}

    return Condition(value, narrowed(yes), narrowed(no))


def _identity(emitter: Emitter, left: ast.expr, right: ast.expr) -> Condition:
    builder = emitter.builder
    subject, other = emitter.value(left), emitter.value(right)
    if subject.type is NONE:
        left, subject, other = right, other, subject
    if other.type is not NONE or subject.type is ANY:
        return Condition(apply(builder, "aten::__is__", subject, other))
    members = members_of(subject.type)
    present = [member for member in members if member is not NONE]
    if NONE not in members or not present:
        return Condition(builder.constant(not present))
    return _refining(left, apply(builder, "aten::__is__", subject, other), [], present)


def instance_test(emitter: Emitter, subject: ast.expr, types: ast.expr) -> Condition:
    value = emitter.value(subject)
    members = members_of(value.type)
    wanted = _tested_types(emitter, types, members)
    yes = [member for member in members if any(map(member.is_subtype_of, wanted))]
    no = [member for member in members if member not in yes]
    for vague in no:
        if vague in (ANY, NUMBER) or isinstance(vague, InterfaceType):
            yes += [type_ for type_ in wanted if type_.is_subtype_of(vague)]
    if not yes or not no:
        return Condition(emitter.builder.constant(not no))
    test = emitter.builder.insert("prim::isinstance", [value], [BOOL]).tys_("types", yes)
    return _refining(subject, test.output(), yes, no)


def _tested_types(emitter: Emitter, node: ast.expr, members: tuple[Type, ...]) -> list[Type]:
    if isinstance(node, ast.Tuple):
        return [type_ for item in node.elts for type_ in _tested_types(emitter, item, members)]
    container = _ANY_CONTAINER.get(emitter.annotations.builtin_name(node).lower())
    if container is None:
        return list(members_of(emitter.annotations.type_of(node)))
    if ANY not in members:
        return [member for member in members if type(member) is type(container)]
    if isinstance(container, TupleType):
        emitter.fail("name the items' types to test an Any for a tuple, as in Tuple[int, int]")
    return [container]


@expression(ast.BoolOp)
def boolean_operation(emitter: Emitter, node: ast.BoolOp, hint: Type | None) -> Value:
    return condition_of(emitter, node).value


@expression(ast.Compare)
def comparison(emitter: Emitter, node: ast.Compare, hint: Type | None) -> Value:
    if any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
        if len(node.ops) > 1:
            emitter.fail("`is` cannot be part of a chain of comparisons")
        return condition_of(emitter, node).value
    left = emitter.value(node.left)
    if len(node.ops) == 1:
        return compare(emitter.builder, node.ops[0], left, emitter.value(node.comparators[0]))

    def test_from(index: int, left: Value) -> Condition:
        right = emitter.value(node.comparators[index])
        test = Condition(truth(emitter, compare(emitter.builder, node.ops[index], left, right)))
        if index + 1 == len(node.ops):
            return test
        return _chain(emitter, [lambda: test, partial(test_from, index + 1, right)], False)

    return test_from(0, left).value


@expression(ast.IfExp)
def conditional(emitter: Emitter, node: ast.IfExp, hint: Type | None) -> Value:
    test = condition_of(emitter, node.test)
    if test.known is not None:
        return emitter.value(node.body if test.known else node.orelse, hint)
    branching, *frames = emitter.open_if(test.value, test.if_true, test.if_false)
    values = []
    for frame, branch in zip(frames, (node.body, node.orelse), strict=True):
        with emitter.inside(frame):
            values.append(emitter.value(branch, hint))
    type_ = joined_type(values, hint)
    if type_ is None or not all(value.type.is_subtype_of(type_) for value in values):
        one, other = (value.type.annotation for value in values)
        emitter.fail(f"type mismatch: one side is {one}, the other {other}")
    return add_if_output(branching, type_, values)
