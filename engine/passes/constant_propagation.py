"""Constant propagation: does at compile time what does not depend on the arguments."""

import math
from typing import Any

import numpy as np

from ..errors import JitError
from ..ir import Graph, Node, constant_of, is_constant
from ..ir.context import KernelContext
from ..ir.types import STR, ListType, TensorType
from .editing import move_body
from .effects import is_pure
from .rewriting import ANY_KIND, Replacement, Rewriter, RuleSet, taken_arm
from .value_flow import is_mutable

_MOST_ELEMENTS = 1 << 16  # in a new constant, unless it is made from one at least as large
_CODE_ARGUMENTS = frozenset({"dtype", "layout", "memory_format", "fill_value"})

RULES = RuleSet()


def propagate_constants(graph: Graph) -> bool:
    """A node stays if it would raise, make something huge, or must give a fresh result."""
    return RULES.apply(graph)


@RULES.rewrites("prim::If")
def constant_branch(node: Node, rewriter: Rewriter) -> Replacement:
    arm = taken_arm(node)
    if arm is None:
        return None
    move_body(arm, before=node)
    return arm.outputs


@RULES.rewrites("prim::Loop")
def loop_that_never_runs(node: Node, rewriter: Rewriter) -> Replacement:
    trips, condition = map(constant_of, node.inputs[:2])
    never_runs = condition is False or (trips is not None and trips <= 0)
    return node.inputs[2:] if never_runs else None


@RULES.rewrites("prim::ListConstruct")
def list_of_constants(node: Node, rewriter: Rewriter) -> Replacement:
    if not all(map(is_constant, node.inputs)) or not _can_share_results(node, rewriter):
        return None
    return rewriter.constant(list(map(constant_of, node.inputs)), node.output().type)


@RULES.rewrites(ANY_KIND)
def operator_on_constants(node: Node, rewriter: Rewriter) -> Replacement:
    if not all(map(is_constant, node.inputs)) or not node.maybe_operator or not is_pure(node):
        return None
    arguments = list(map(constant_of, node.inputs))
    if _may_be_huge(node, arguments) or not _can_share_results(node, rewriter):
        return None
    try:
        results = KernelContext().call(node.operator, node.kernel, arguments)
    except JitError:
        return None  # it must fail when it is reached, and only then
    if len(results) != len(node.outputs):
        return None
    if _count_elements(results) > max(_MOST_ELEMENTS, _count_elements(arguments)):
        return None
    pairs = zip(results, node.outputs, strict=True)
    return [rewriter.constant(held, output.type) for held, output in pairs]


def _can_share_results(node: Node, rewriter: Rewriter) -> bool:
    """Whether the results of one run can serve every run."""
    inputs = [value for value in node.inputs if is_mutable(value.type)]
    outputs = [value for value in node.outputs if is_mutable(value.type)]
    if not inputs and not outputs:
        return True
    alias = rewriter.alias
    return not any(map(alias.is_written, inputs)) and not any(map(alias.needs_own_memory, outputs))


def _may_be_huge(node: Node, arguments: list[Any]) -> bool:
    """Judged before running it, by taking every number and size as a factor of the result's."""
    operator = node.operator
    types = [output.type for output in node.outputs]
    makes_tensor = any(isinstance(part, TensorType) for t in types for part in (t, *t.contained))
    if operator.effects.data_dependent_shape:
        return True  # as for every operator that a user adds, whose code the cache cannot hash
    if makes_tensor and operator.aliased_inputs and node.kind != "aten::mul":
        return False  # a view, a cast or an item of a list
    named = zip(operator.schema.arguments, arguments, strict=False)
    factors = [held for argument, held in named if argument.name not in _CODE_ARGUMENTS]
    if makes_tensor:
        return math.prod(map(_extent, factors)) > _MOST_ELEMENTS
    if node.kind == "aten::slice" or not any(t is STR or isinstance(t, ListType) for t in types):
        return False
    lengths = [len(held) if isinstance(held, list) else held for held in factors]
    return math.prod(_extent(n) for n in lengths if isinstance(n, int | str)) > _MOST_ELEMENTS


def _extent(held: Any) -> float:
    if isinstance(held, list):
        return math.prod(map(_extent, held))
    if isinstance(held, int | float) and held:
        return float(max(abs(held), 1 / abs(held)))  # a small step makes a long range
    return max(float(_count_elements(held)), 1.0)


def _count_elements(held: Any) -> int:
    if isinstance(held, list | tuple):
        return sum(map(_count_elements, held))
    if isinstance(held, np.ndarray):
        return held.size
    return len(held) if isinstance(held, str) else 1
