"""Rules for tests and casts that static types already decide."""

from ...ir import Node, Value
from ...ir.types import (
    ANY,
    NONE,
    NUMBER,
    ClassType,
    SimpleType,
    TensorType,
    Type,
    members_of,
    unshaped,
)
from ..rewriting import Replacement, Rewriter, RuleSet

RULES = RuleSet()


@RULES.rewrites("aten::__is__", "aten::__isnot__")
def identity_test(node: Node, rewriter: Rewriter) -> Replacement:
    is_same = _are_identical(*node.inputs)
    return None if is_same is None else rewriter.constant(is_same == (node.kind == "aten::__is__"))


def _are_identical(left: Value, right: Value) -> bool | None:
    if left is right and isinstance(left.type, TensorType):
        return True
    none, other = (left, right) if left.node.must_be_none else (right, left)
    if not none.node.must_be_none:
        return None
    if other.node.must_be_none:
        return True
    return None if NONE.is_subtype_of(other.type) else False


@RULES.rewrites("prim::isinstance")
def instance_test(node: Node, rewriter: Rewriter) -> Replacement:
    actual = members_of(unshaped(node.input().type))
    wanted = [member for type_ in node.tys("types") for member in members_of(unshaped(type_))]
    if all(any(member.is_subtype_of(type_) for type_ in wanted) for member in actual):
        return rewriter.constant(True)
    if all(_are_disjoint(member, type_) for member in actual for type_ in wanted):
        return rewriter.constant(False)
    return None


def _are_disjoint(a: Type, b: Type) -> bool:
    """Whether no value has both types. Containers can: an empty list is a list of anything."""
    if a.is_subtype_of(b) or b.is_subtype_of(a) or ANY in (a, b) or NUMBER in (a, b):
        return False
    if isinstance(a, ClassType) and isinstance(b, ClassType):
        return True
    return isinstance(a, SimpleType | TensorType) or isinstance(b, SimpleType | TensorType)


@RULES.rewrites("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")
def cast_to_a_known_type(node: Node, rewriter: Rewriter) -> Replacement:
    source = node.input()
    if node.kind != "prim::unchecked_cast" and NONE.is_subtype_of(source.type):
        return None
    return source if source.type.is_subtype_of(node.output().type) else None
