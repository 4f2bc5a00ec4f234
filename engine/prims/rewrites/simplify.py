"""Drops steps that change nothing, and joins views of one kind."""

from ...ir.dtypes import BOOL
from ..elementwise import NARROW, POINTWISE, Convert
from ..term import Literal, Term, divide, multiply
from ..views import Broadcast, Reshape, Slice, Transpose, broadcast, compact, reshape, transpose
from .driver import Uses


def simplify(term: Term, uses: Uses) -> Term | None:
    if not term.operands:
        return None
    op, source = term.op, term.operands[0]
    if isinstance(op, Reshape):
        return reshape(source.operands[0] if isinstance(source.op, Reshape) else source, term.shape)
    if isinstance(op, Broadcast):
        return broadcast(compact(source), term.shape)
    if isinstance(op, Transpose) and isinstance(source.op, Transpose):
        return transpose(source.operands[0], (source.op.order[axis] for axis in op.order))
    if isinstance(op, Slice) and (op.start, op.step, term.shape) == (0, 1, source.shape):
        return source
    if op in (multiply, divide) and term.operands[1].op == Literal(1, term.dtype):
        return source
    if isinstance(op, Convert) and _undoes_widening(term, source):
        return source.operands[0]
    if isinstance(op, POINTWISE) and any(isinstance(x.op, Broadcast) for x in term.operands):
        return broadcast(op(*map(compact, term.operands)), term.shape)  # each value just once
    return None


def _undoes_widening(term: Term, source: Term) -> bool:
    if not isinstance(source.op, Convert) or source.operands[0].dtype != term.dtype:
        return False
    return term.dtype == BOOL or NARROW.get(term.dtype) == source.dtype
