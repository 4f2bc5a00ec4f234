"""Writes out the loop of a recurrent layer step by step, since gradients go only through terms."""

from collections.abc import Sequence

from ..ir.refusal import require
from ..ir.sizes import fixed, substituted
from ..prims.joins import concat
from ..prims.loops import Carried, Loop, LoopResult
from ..prims.rewrites.driver import with_operands
from ..prims.term import Term
from ..prims.views import new_axis
from .boundaries import rebuilt


def unrolled(roots: Sequence[Term]) -> list[Term]:
    results: dict[Term, list[Term]] = {}

    def remake(term: Term, operands: list[Term]) -> Term:
        if not isinstance(term.op, LoopResult):
            return with_operands(term, operands)
        (loop,) = operands
        if loop not in results:
            results[loop] = _results_of(loop)
        return results[loop][term.op.position]

    return rebuilt(roots, remake)


def _results_of(loop: Term) -> list[Term]:
    op = loop.op
    assert isinstance(op, Loop)
    require(not op.stops, "its loop may stop early")
    carried, updates, collected = op.parts(loop.operands)
    states = [term.operands[0] for term in carried]
    rows = []
    for trip in range(fixed(op.count)):
        made = _iteration(op, trip, states, [*updates, *collected])
        states = made[: op.carries]
        rows.append([new_axis(item, 0) for item in made[op.carries :]])
    return [*states, *(concat(items, 0) for items in zip(*rows, strict=True))]


def _iteration(loop: Loop, trip: int, states: list[Term], ends: list[Term]) -> list[Term]:
    def remake(term: Term, operands: list[Term]) -> Term:
        if isinstance(term.op, Carried):
            return states[term.op.position]
        return term.op.with_sizes(lambda size: substituted(size, {loop.index: trip}))(*operands)

    return rebuilt(ends, remake, lambda term: loop.index not in term.loops)
