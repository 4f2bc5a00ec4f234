"""Improvements of a computation that need no backend. Each is written once, for all of them."""

from ..computation import Computation
from .driver import Rule, Uses, rewritten
from .folding import fold_padding, fold_quantizing, fold_scale
from .merging import merge_products
from .precision import BY_PRECISION
from .pruning import prune_rows
from .simplify import simplify

__all__ = ["BY_PRECISION", "Rule", "Uses", "improved", "merge_products", "rewritten"]


def improved(computation: Computation) -> Computation:
    """All that every backend gains from."""
    simple = rewritten(computation, simplify)
    return rewritten(prune_rows(simple), simplify, fold_scale, fold_padding, fold_quantizing)
