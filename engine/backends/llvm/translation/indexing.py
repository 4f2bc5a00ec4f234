"""Gathers and scatters: the indices become distances in memory, once, and are checked then."""

from collections.abc import Sequence

from ....ir.dtypes import BOOL, INT64
from ....ir.sizes import Size, broadcast_shapes, example_of
from ....prims.indexing import OUT_OF_RANGE, Gather, Scatter
from ....prims.term import Term
from ..machine.values import Value
from ..program.statements import Literal, Lookup, Operand, Update
from ..program.views import View
from .formulas import formula_of
from .translator import Translator, first, translates


def _distance(*operands: Value) -> Value:
    """Of indices, each followed by its stride."""
    first, *rest = map(Value.__mul__, operands[::2], operands[1::2])
    return sum(rest, first)


def _is_in_range(*operands: Value) -> Value:
    """Of indices, each followed by the size of its axis."""
    result, *rest = map(Value.is_below_unsigned, operands[::2], operands[1::2])
    for flag in rest:
        result &= flag
    return result


def _indexed(t: Translator, x: View, indices: Sequence[Term]) -> tuple[View, View, Size]:
    """The distances and the rest of `x`, both in the result's shape, and the greatest distance."""
    shape, count = broadcast_shapes(*(index.shape for index in indices)), len(indices)

    def each_with(sizes: Sequence[Size]) -> list[Operand]:
        pairs = zip(indices, sizes, strict=False)
        return [item for index, n in pairs for item in (t.operand_of(index), Literal(n, INT64))]

    holds = t.builder.map(_is_in_range, each_with(x.shape), BOOL, shape)
    distances = t.builder.map(_distance, each_with(x.strides), INT64, shape)
    distances = t.builder.map(first, [distances, holds], INT64, shape, OUT_OF_RANGE)
    rest = x.without_axes(range(count))
    for size in rest.shape:
        distances = distances.with_new_axis(distances.rank, size)
    reach = sum(
        (size - 1) * stride for size, stride in zip(x.shape[:count], x.strides, strict=False)
    )
    return distances, rest.broadcast_to(distances.shape), reach


@translates(Gather)
def _gather(t: Translator, term: Term, op: Gather) -> View:
    """The result is laid out as the source, with the indices' axes where the indexed ones lay."""
    x, count = t.view_of(term.operands[0]), len(term.operands) - 1
    if any(example_of(stride) < 0 for stride in x.strides[:count]):
        x = t.builder.copy(x, t.builder.allocate(x.dtype, x.shape))
    distances, table, reach = _indexed(t, x, term.operands[1:])
    widest = max(example_of(stride) for stride in x.strides[:count])
    picked = term.ndim - (x.rank - count)
    steps = [
        widest if axis < picked else abs(example_of(s)) for axis, s in enumerate(table.strides)
    ]
    order = sorted(table.long_axes, key=lambda axis: -steps[axis])
    target = t.builder.allocate(term.dtype, term.shape, order)
    return t.builder.append(Lookup(target, (distances, table), frozenset(), reach), order)


def _replacement(old: Value, new: Value) -> Value:
    return new


@translates(Scatter)
def _scatter(t: Translator, term: Term, op: Scatter) -> View:
    x, updates, *indices = term.operands
    result = t.builder.copy(t.operand_of(x), t.builder.allocate(term.dtype, term.shape))
    distances, target, reach = _indexed(t, result, indices)
    source = t.operand_of(updates)
    source = source.broadcast_to(target.shape) if isinstance(source, View) else source
    combine = (op.combiner and formula_of(op.combiner)) or _replacement
    t.builder.append(
        Update(target, (distances, source), frozenset(), reach, combine), target.long_axes
    )
    return result
