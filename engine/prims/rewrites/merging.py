"""Joins layers that read one input, as attention's three projections do, into one product.

It saves launches, so it is for the backends whose launches cost much.
"""

from collections import defaultdict

from ..computation import Computation
from ..joins import concat
from ..products import Matmul, matmul
from ..term import Term, add, walk
from ..views import pieces
from .driver import Uses, rewritten, uses_in, with_operands, with_terms


def merge_products(computation: Computation) -> Computation:
    uses = uses_in(computation)
    siblings: dict[tuple[Term, bool], list[Term]] = defaultdict(list)
    biased = {
        term.operands[0]: term for term in computation.terms() if _is_biased_layer(term, uses)
    }
    for term in filter(_is_layer, computation.terms()):
        siblings[term.operands[0], term in biased].append(biased.get(term, term))
    families = {layer: family for family in siblings.values() if family[1:] for layer in family}

    new: dict[Term, Term] = {}
    for term in walk(computation.roots):
        if term in families and term not in new:
            new.update(zip(families[term], _merged(families[term], new), strict=True))
        elif term not in new:
            new[term] = with_operands(term, [new[x] for x in term.operands])
    return rewritten(with_terms(computation, lambda term: new.get(term, term)))


def _is_layer(term: Term) -> bool:
    if not isinstance(term.op, Matmul) or term.is_known:
        return False
    return term.operands[1].is_known and term.operands[1].ndim == 2


def _is_biased_layer(term: Term, uses: Uses) -> bool:
    if term.op != add or not _is_layer(term.operands[0]) or uses[term.operands[0]] > 1:
        return False
    return term.operands[1].is_known and term.operands[1].shape == term.shape[-1:]


def _merged(layers: list[Term], new: dict[Term, Term]) -> list[Term]:
    has_bias = layers[0].op == add
    products = [layer.operands[0] if has_bias else layer for layer in layers]
    result = matmul(new[products[0].operands[0]], concat([p.operands[1] for p in products], 1))
    if has_bias:
        result = result + concat([layer.operands[1] for layer in layers], 0)
    return pieces(result, result.ndim - 1, [layer.shape[-1] for layer in layers])
