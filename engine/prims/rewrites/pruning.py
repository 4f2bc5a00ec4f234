"""Skips the rows that nobody reads.

A classifier keeps one token of its last layer, and a language model often only the last. All that
works row by row before such a slice can do so on the sliced rows alone.
"""

from dataclasses import replace

from ...ir.sizes import example_of, product
from ..composites import Attention, Composite, Normalize, Softmax
from ..computation import Computation
from ..elementwise import POINTWISE, Check
from ..products import Matmul
from ..term import Term
from ..views import Reshape, Slice, Transpose, with_size
from .driver import with_operands, with_terms

# For each operand, the axis that becomes the sliced one; None if it is needed whole.
_Axes = list[int | None]


def prune_rows(computation: Computation) -> Computation:
    terms = list(computation.terms())
    wanted = _wanted_slices(terms, computation.roots)
    whole: dict[Term, Term] = {}
    part: dict[Term, Term] = {}
    for term in terms:
        operands = [whole.get(x, x) for x in term.operands]
        whole[term] = with_operands(term, operands)
        if isinstance(term.op, Slice) and term.operands[0] in part:
            whole[term] = part[term.operands[0]]
        if (rows := wanted.get(term)) and (axes := source_axes(term, rows.axis)):
            for place, (x, axis) in enumerate(zip(term.operands, axes, strict=True)):
                if axis is not None:
                    operands[place] = (
                        part[x] if x in part else replace(rows, axis=axis)(operands[place])
                    )
            shape = with_size(term.shape, rows.axis, rows.count)
            op = Reshape(shape) if isinstance(term.op, Reshape) else term.op
            part[term] = Term(op, tuple(operands), term.dtype, shape)
    return with_terms(computation, lambda term: whole.get(term, term))


def _wanted_slices(terms: list[Term], roots: list[Term]) -> dict[Term, Slice | None]:
    """For each term, the slice that all its users take, if there is one."""
    wanted: dict[Term, Slice | None] = dict.fromkeys(roots)
    for term in reversed(terms):
        rows = wanted[term]
        asked: list[Slice | None] = [None] * len(term.operands)
        if rows and (axes := source_axes(term, rows.axis)):
            asked = [None if axis is None else replace(rows, axis=axis) for axis in axes]
        elif isinstance(term.op, Slice) and term.loops == term.operands[0].loops:
            asked = [term.op]
        for x, ask in zip(term.operands, asked, strict=True):
            if wanted.setdefault(x, ask) != ask:
                wanted[x] = None
    return wanted


def source_axes(term: Term, axis: int) -> _Axes | None:
    """None if the term does not work row by row along this axis."""
    op = term.op
    if term.is_known or isinstance(op, Check):  # a check is of all rows
        return None
    aligned = [aligned_axis(x, term, axis) for x in term.operands]
    if isinstance(op, POINTWISE) or (isinstance(op, Composite) and op.is_pointwise):
        return aligned
    if isinstance(op, Normalize | Softmax):
        return None if axis in (op.axes if isinstance(op, Normalize) else [op.axis]) else aligned
    if isinstance(op, Transpose):
        return [op.order[axis]]
    if isinstance(op, Reshape):
        return _kept_axis(term.operands[0], term, axis)
    if isinstance(op, Matmul) and axis < term.ndim - 1:
        return [aligned[0], None] if axis == term.ndim - 2 else aligned
    if isinstance(op, Attention) and axis == term.ndim - 2 and not op.is_causal:
        return [aligned[0], None, None, *aligned[3:]]
    return None


def aligned_axis(x: Term, result: Term, axis: int) -> int | None:
    """None if `x` is broadcast along it. Sizes that must be equal may be spelled differently."""
    own = axis - result.ndim + x.ndim
    if own < 0 or (x.shape[own] == 1 and result.shape[axis] != 1):
        return None
    return own if example_of(x.shape[own]) == example_of(result.shape[axis]) else None


def _kept_axis(x: Term, result: Term, axis: int) -> _Axes | None:
    before = product(result.shape[:axis])
    for own, size in enumerate(x.shape):
        if size == result.shape[axis] and product(x.shape[:own]) == before:
            return [own]
    return None
