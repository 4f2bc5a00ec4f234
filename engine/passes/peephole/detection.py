"""Takes the work of `nms` out of the operator, whose size depends on data, so that it compiles."""

from ...ir import Node
from ...ir.types import TENSOR
from ..rewriting import Replacement, Rewriter, RuleSet

RULES = RuleSet()


@RULES.rewrites("torchvision::nms")
def suppression_by_mask(node: Node, rewriter: Rewriter) -> Replacement:
    if node.maybe_operator is None:
        return None
    boxes, scores, threshold = node.inputs
    order = rewriter.insert("torchvision::_rank_boxes", [boxes, scores], TENSOR)
    survives = rewriter.insert("torchvision::_surviving_boxes", [boxes, order, threshold], TENSOR)
    return rewriter.insert("aten::masked_select", [order, survives], TENSOR)
