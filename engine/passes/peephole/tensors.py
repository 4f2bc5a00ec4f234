"""Rules for operators that hand back their input. Only those do: `x * 1` is a new tensor."""

from ...ir import Node, constant_of
from ..rewriting import Replacement, Rewriter, RuleSet

_DROPOUTS = [
    f"aten::{name}{suffix}"
    for name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
    for suffix in ("", "_")
]

RULES = RuleSet()


@RULES.rewrites(*_DROPOUTS)
def dropout_in_eval_mode(node: Node, rewriter: Rewriter) -> Replacement:
    if node.maybe_operator is None:
        return None
    probability, train = map(constant_of, node.inputs[1:])
    is_identity = train is False and probability is not None and 0 <= probability <= 1
    return node.input(0) if is_identity else None


@RULES.rewrites("aten::type_as", "aten::expand_as", "aten::view_as", "aten::reshape_as")
def made_like_itself(node: Node, rewriter: Rewriter) -> Replacement:
    if len(node.inputs) != 2 or node.input(0) is not node.input(1):
        return None
    return None if rewriter.alias.is_written(node.output()) else node.input(0)
