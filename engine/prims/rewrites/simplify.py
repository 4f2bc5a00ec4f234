"""Drops steps that change nothing, and joins views of one kind."""

from ...ir.dtypes import BOOL
from ..elementwise import NARROW, POINTWISE, Convert
from ..joins import Concat, concat
from ..term import Literal, Term, divide, multiply
from ..views import (
    Broadcast,
    Reshape,
    Slice,
    Transpose,
    broadcast,
    compact,
    reshape,
    sliced,
    transpose,
)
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
    if isinstance(op, Slice) and isinstance(source.op, Broadcast | Concat):
        return _sliced_parts(term, op, source)
    if op in (multiply, divide) and term.operands[1].op == Literal(1, term.dtype):
        return source
    if isinstance(op, Convert) and _undoes_widening(term, source):
        return source.operands[0]
    if isinstance(op, POINTWISE) and any(isinstance(x.op, Broadcast) for x in term.operands):
        return broadcast(op(*map(compact, term.operands)), term.shape)  # each value just once
    return None


def _sliced_parts(term: Term, op: Slice, source: Term) -> Term | None:
    """So that a tensor that is filled slice by slice is put together just once."""
    if not isinstance(source.op, Concat):
        is_repeated = (whole := compact(source)).shape[op.axis] == 1
        return broadcast(whole, term.shape) if is_repeated else None
    sizes = [op.start, op.count, *(part.shape[op.axis] for part in source.operands)]
    if (op.axis, op.step) != (source.op.axis, 1) or not all(isinstance(n, int) for n in sizes):
        return None
    parts, start = [], op.start
    for part, size in zip(source.operands, sizes[2:], strict=True):
        if (count := min(start + op.count, size) - max(start, 0)) > 0:
            piece = sliced(part, op.axis, max(start, 0), count)
            parts.append(piece if (simpler := simplify(piece, Uses())) is None else simpler)
        start -= size
    return concat(parts, op.axis)


def _undoes_widening(term: Term, source: Term) -> bool:
    if not isinstance(source.op, Convert) or source.operands[0].dtype != term.dtype:
        return False
    return term.dtype == BOOL or NARROW.get(term.dtype) == source.dtype
