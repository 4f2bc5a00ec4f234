"""The chain rule: from the cotangents of some terms to those of the terms that they come from.

A cotangent has its term's shape. That of a term in half precision is in float32.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

from ..ir.dtypes import is_floating
from ..ir.refusal import Refusal
from ..ir.sizes import Shape, Size, example_of, require_shape, resolved
from ..prims.composites import Composite
from ..prims.elementwise import NARROW, convert
from ..prims.joins import Pad, concat
from ..prims.reductions import total
from ..prims.sources import Parameter
from ..prims.term import Elementwise, Primitive, Term, add
from ..prims.views import broadcast, full, reshape, with_size
from .boundaries import Boundary, Straight, Tied

# Takes a term, its cotangent and the place of an operand. It gives that operand's cotangent, in
# any shape that the operand broadcasts to.
Gradient = Callable[[Term, Term, int], Term]
G = TypeVar("G", bound=Gradient)

_gradients: dict[object, Gradient] = {}


def gradient_of(*primitives: type[Primitive] | Elementwise) -> Callable[[G], G]:
    def register(rule: G) -> G:
        _gradients.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _rule_for(op: Primitive) -> Gradient | None:
    return _gradients.get(op if isinstance(op, Elementwise) else type(op))


def has_gradient(term: Term) -> bool:
    """Whether this one term can be differentiated, or need not be."""
    if not is_floating(term.dtype) or not term.operands:
        return True
    return isinstance(term.op, Boundary | Composite) or _rule_for(term.op) is not None


def identity_of(term: Term) -> Hashable:
    """What all the copies of a model's tensor have in common."""
    return term.op if isinstance(term.op, Boundary | Parameter) else term


class Flow:
    """The terms that gradients can reach from some outputs, each after those that it comes from."""

    def __init__(self, outputs: Sequence[Term]) -> None:
        self.sources: dict[Term, list[tuple[int | None, Term]]] = {}
        found: dict[Term, list[tuple[int | None, Term]]] = {}
        stack = [(term, False) for term in outputs]
        while stack:
            term, is_ready = stack.pop()
            if is_ready:
                self.sources[term] = found[term]
            elif term not in found:
                found[term] = list(_sources_of(term))
                stack += [(term, True), *((source, False) for _, source in found[term])]

    def reach(self, targets: Sequence[Term | None]) -> dict[Term, int]:
        """For each term, a bit for every target that it is or depends on."""
        bits: dict[Hashable, int] = defaultdict(int)
        for place, target in enumerate(targets):
            if target is not None:
                bits[identity_of(target)] |= 1 << place
        reach: dict[Term, int] = {}
        for term, sources in self.sources.items():
            reach[term] = bits.get(identity_of(term), 0)
            for _, source in sources:
                reach[term] |= reach[source]
        return reach


def _sources_of(term: Term) -> Iterator[tuple[int | None, Term]]:
    """Each with its place among the operands, or with None if it stands for the whole term."""
    op = term.op
    if isinstance(op, Tied):
        yield from zip((None, 1), term.operands, strict=True)
    elif isinstance(op, Boundary):
        if not op.stops:
            yield None, term.operands[-1]
    elif isinstance(op, Composite) and _rule_for(op) is None:
        yield None, op.expand(*term.operands)
    elif _rule_for(op) is None:
        yield from enumerate(term.operands)
    else:
        yield from ((i, x) for i, x in enumerate(term.operands) if is_floating(x.dtype))


def gradients(
    outputs: Sequence[Term], seeds: Sequence[Term], targets: Sequence[Term]
) -> list[Term | None]:
    """The cotangent of each target, or None if no output depends on it."""
    flow = Flow(outputs)
    reach, wanted = flow.reach(targets), set(map(identity_of, targets))
    parts: dict[Term, list[Term]] = defaultdict(list)
    for output, seed in zip(outputs, seeds, strict=True):
        if seed.ndim == output.ndim:
            require_shape(seed.shape, output.shape)
        parts[output].append(_fitted(reshape(seed, output.shape), output))
    found: dict[Hashable, list[Term]] = defaultdict(list)
    for term in reversed(flow.sources):
        if term not in parts or not reach[term]:
            continue
        cotangent = _sum(parts.pop(term))
        if identity_of(term) in wanted:
            found[identity_of(term)].append(cotangent)
        for place, source in flow.sources[term]:
            if reach[source]:
                parts[source].append(_fitted(_passed_on(term, cotangent, place), source))
    sums = (found.get(identity_of(target)) for target in targets)
    return [
        convert(_sum(summands), target.dtype) if summands else None
        for summands, target in zip(sums, targets, strict=True)
    ]


def _passed_on(term: Term, cotangent: Term, place: int | None) -> Term:
    if place is None:
        return Tied()(cotangent, term) if isinstance(term.op, Straight) else cotangent
    if isinstance(term.op, Tied):
        return cotangent.like(0)
    if (rule := _rule_for(term.op)) is None:
        raise Refusal(f"the primitive {type(term.op).__name__} has none")
    return rule(term, cotangent, place)


def _fitted(cotangent: Term, x: Term) -> Term:
    """Sums over the axes along which `x` was broadcast."""
    rank = max(cotangent.ndim, x.ndim)
    shape, given = (_with_rank(term.shape, rank) for term in (x, cotangent))
    axes = [axis for axis in range(rank) if _was_broadcast(shape[axis], given[axis])]
    summed = total(reshape(cotangent, given), axes)
    return convert(reshape(broadcast(summed, shape), x.shape), NARROW.get(x.dtype, x.dtype))


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)


def _was_broadcast(size: Size, larger: Size) -> bool:
    return resolved(size) == 1 or example_of(size) != example_of(larger) != 1


def _sum(parts: list[Term]) -> Term:
    """Slices that lie side by side are joined, rather than padded and added one by one."""
    rows: dict[int | None, list[Term]] = defaultdict(list)
    for part in parts:
        rows[_padded_axis(part)].append(part)
    loose = rows.pop(None, [])
    for axis, row in rows.items():
        assert axis is not None
        while len(row) > 1:
            joined, row = _side_by_side(row, axis)
            loose.append(joined)
        loose += row
    return reduce(add, loose)


def _padded_axis(part: Term) -> int | None:
    """The axis, of a constant size, along which zeros surround the rest of a cotangent."""
    if not isinstance(part.op, Pad) or getattr(part.operands[1].op, "value", None) != 0:
        return None
    axes = [axis for axis, pair in enumerate(part.op.amounts) if pair != (0, 0)]
    is_constant = not part.op.symbols and all(isinstance(part.shape[a], int) for a in axes)
    return axes[0] if len(axes) == 1 and is_constant else None


def _side_by_side(parts: list[Term], axis: int) -> tuple[Term, list[Term]]:
    """The sum of as many as do not overlap, and the others."""

    def start_of(part: Any) -> Any:
        return part.op.amounts[axis][0]

    shape, dtype = parts[0].shape, parts[0].dtype
    pieces, others = [], []
    end: Size = 0
    for part in sorted(parts, key=start_of):
        if start_of(part) < end:
            others.append(part)
            continue
        if start_of(part) > end:
            pieces.append(full(with_size(shape, axis, start_of(part) - end), 0, dtype))
        pieces.append(part.operands[0])
        end = start_of(part) + pieces[-1].shape[axis]
    if end < shape[axis]:
        pieces.append(full(with_size(shape, axis, shape[axis] - end), 0, dtype))
    return concat(pieces, axis), others
