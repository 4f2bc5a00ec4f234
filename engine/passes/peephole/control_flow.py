"""Rules for branches and loops whose results are known without running them."""

from ...ir import Block, Node, Value, constant_of
from ...ir.types import BOOL
from ..editing import move_body
from ..rewriting import Replacement, Rewriter, RuleSet

RULES = RuleSet()


@RULES.rewrites("prim::If")
def branch_with_a_raising_arm(node: Node, rewriter: Rewriter) -> Replacement:
    """What is left is a bare check, and the other arm's work joins the code around it."""
    surviving = [arm for arm in node.blocks if not _raises(arm)]
    if len(surviving) != 1 or not (surviving[0].nodes or node.has_uses):
        return None
    arm, following = surviving[0], node.next
    assert following is not None
    for output, value in zip(node.outputs, arm.outputs, strict=True):
        output.replace_all_uses_with(value)
    node.remove_all_outputs()
    for block in node.blocks:
        block.return_node.remove_all_inputs()
    move_body(arm, before=following)
    rewriter.changed = True
    return None


def _raises(block: Block) -> bool:
    return any(node.kind == "prim::RaiseException" for node in block.nodes)


@RULES.rewrites("prim::If")
def result_that_needs_no_branch(node: Node, rewriter: Rewriter) -> Replacement:
    on_true, on_false = (arm.outputs for arm in node.blocks)
    for output, *choices in zip(node.outputs, on_true, on_false, strict=True):
        if output.has_uses and (value := _either(node, *choices)):
            output.replace_all_uses_with(value)
            rewriter.changed = True
    return None


def _either(branch: Node, on_true: Value, on_false: Value) -> Value | None:
    if on_true is on_false:
        return on_true
    if constant_of(on_true) is True and constant_of(on_false) is False:
        return branch.input()
    # An uninitialised value is never read, so any other will do.
    for unread, other in ((on_true, on_false), (on_false, on_true)):
        if unread.node.kind == "prim::Uninitialized" and branch.is_dominated_by(other.node):
            return other
    return None


@RULES.rewrites("prim::Loop")
def carried_value_that_never_changes(node: Node, rewriter: Rewriter) -> Replacement:
    body = node.blocks[0]
    slots = zip(node.inputs[2:], body.inputs[1:], body.outputs[1:], node.outputs, strict=True)
    for initial, current, following, final in slots:
        if following in (initial, current) and (current.has_uses or final.has_uses):
            current.replace_all_uses_with(initial)
            final.replace_all_uses_with(initial)
            rewriter.changed = True
    return None


@RULES.rewrites("aten::__not__")
def double_negation(node: Node, rewriter: Rewriter) -> Replacement:
    source = node.input().node
    is_double = source.kind == "aten::__not__" and source.input().type is BOOL
    return source.input() if is_double else None
