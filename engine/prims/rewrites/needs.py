"""Which elements of each term a call's results depend on, as far as its masks tell.

An element that is not needed may have any value, provided that it is finite: zero times an infinity
would be NaN.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from ...ir.dtypes import BOOL
from ..composites import Attention
from ..computation import Computation
from ..elementwise import Select, not_equal
from ..joins import Concat
from ..products import Convolution, Matmul
from ..reductions import Reduce, highest
from ..term import Term, add, multiply
from ..views import Broadcast, Slice, compact, positions, reshape, swap_last, transpose
from .driver import uses_in
from .masks import combined, is_seen
from .pruning import aligned_axis, source_axes


class Flags(NamedTuple):
    """Bools, and for each of their axes the one of a term along which it lies."""

    values: Term
    axes: tuple[int, ...]

    def spread_over(self, term: Term) -> Term:
        ordered = transpose(self.values, map(self.axes.index, sorted(self.axes)))
        return reshape(ordered, (n if a in self.axes else 1 for a, n in enumerate(term.shape)))


# An element is needed if any of these is set for it. None: every element is.
Need = tuple[Flags, ...] | None


def needs_in(computation: Computation, late: set[Term]) -> dict[Term, Need]:
    """It must have no loop, and no attention whose mask is among its `late_terms`."""
    terms, finder = list(computation.terms()), _Finder(computation, late)
    needs: dict[Term, Need] = dict.fromkeys(computation.roots)
    for term in reversed(terms):
        if term.is_known:
            continue
        for x, asked in zip(term.operands, finder.asked_by(term, needs[term]), strict=True):
            needs[x] = _either(needs.get(x, asked), asked)
    return needs


def _either(one: Need, other: Need) -> Need:
    return None if one is None or other is None else tuple(dict.fromkeys(one + other))


def late_terms(computation: Computation) -> set[Term]:
    """Those that follow from a product, and so cannot steer one."""
    late: set[Term] = set()
    for term in computation.terms():
        is_product = isinstance(term.op, Matmul | Convolution | Attention) and not term.is_known
        if is_product or not late.isdisjoint(term.operands):
            late.add(term)
    return late


class _Finder:
    def __init__(self, computation: Computation, late: set[Term]) -> None:
        self._late, uses = late, uses_in(computation)
        sums = (x for x in computation.terms() if isinstance(x.op, Reduce) and x.op.combiner == add)
        # Nobody sees the signs of their zeros.
        self._summed = {x for total in sums for x in total.operands if uses[x] == 1}
        # Layers that share a mask then share its flags.
        self._seen_keys, self._squeezed = cache(seen_keys), cache(_squeezed)

    def asked_by(self, term: Term, need: Need) -> list[Need]:
        """What it needs of each operand."""
        asked = [_moved(need, partial(_source_axis, term, n)) for n in range(len(term.operands))]
        for place, bools in self._selections(term).items():
            flags = self._squeezed(bools)
            selects_rows = flags.axes and flags.axes[-1] < bools.ndim - 1
            if selects_rows and asked[place] is None:
                asked[place] = _moved((flags,), partial(aligned_axis, term.operands[place], bools))
        return asked

    def _selections(self, term: Term) -> dict[int, Term]:
        """By the place of an operand, bools that broadcast to it and are set where it counts."""
        op, operands = term.op, term.operands
        if isinstance(op, Attention) and (masks := operands[4:]):
            if op.is_causal and masks[0].dtype != BOOL:
                return {}  # A query whose earlier keys are all hidden weighs them alike.
            return dict.fromkeys((1, 2), self._seen_keys(masks, term.ndim))
        if isinstance(op, Select) and operands[0] not in self._late:
            return {1: compact(operands[0]), 2: ~compact(operands[0])}
        if op == multiply and term in self._summed:
            weights = {1 - n: compact(x) for n, x in enumerate(operands) if x not in self._late}
            return {place: not_equal(x, 0) for place, x in weights.items()}
        if isinstance(op, Slice) and op.step == 1:
            places = positions(operands[0].shape, op.axis)
            return {0: (places >= op.start) & (places < op.start + op.count)}
        return {}


def seen_keys(masks: Sequence[Term], rank: int) -> Term:
    """Those that any query of any head sees, along the axis on which keys have them."""
    return swap_last(highest(is_seen(combined(masks, rank)), range(min(1, rank - 2), rank - 1)))


def _squeezed(bools: Term) -> Flags:
    axes = tuple(axis for axis, size in enumerate(bools.shape) if size != 1)
    return Flags(reshape(bools, (bools.shape[axis] for axis in axes)), axes)


def _moved(need: Need, new_axis: Callable[[int], int | None]) -> Need:
    moved = []
    for flags in need or ():
        axes = [axis for axis in map(new_axis, flags.axes) if axis is not None]
        if len(axes) < len(flags.axes):
            return None
        moved.append(flags._replace(axes=tuple(axes)))
    return tuple(moved) or None


def _source_axis(term: Term, place: int, axis: int) -> int | None:
    """The axis of an operand along which each index of the term reads only the same index."""
    op, aligned = term.op, aligned_axis(term.operands[place], term, axis)
    if isinstance(op, Attention):
        return aligned if place == 0 and axis < term.ndim - 1 else None
    if isinstance(op, Slice | Concat):
        return None if axis == op.axis else aligned
    if isinstance(op, Reduce | Broadcast):
        return aligned
    axes = source_axes(term, axis)
    return axes[place] if axes else None
