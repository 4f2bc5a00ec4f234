"""Finds how each part of a loop's state changes, and traces the body once for all iterations.

The first iteration suggests that a part is constant, a count, or a tensor that grows at a steady
rate. The trace with an unknown index then proves it, or shows that the part must be carried. If the
first iteration is unlike the others, as when it fills an empty cache, it runs ahead of the loop.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...ir.refusal import Refusal, require
from ...ir.sizes import (
    Polynomial,
    Symbol,
    example_of,
    require_shape,
    size_of,
    substituted,
    varies_in_loop,
)
from ...prims.loops import Carried, Growing, appended_parts
from ...prims.lower import Number
from ...prims.lower.calls import leaves, mapped
from ...prims.lower.operands import as_own_term
from ...prims.term import Term, literal
from .paths import BodyTracer, Cell, Path, are_numbers, either, is_same, outline


@dataclass
class Steady:
    """A loop's body in terms of its index."""

    index: Symbol
    updates: dict[Term, Term]  # of each carried term
    onward: Path  # all those that go on, as one
    others: list[Path]
    cells: list[Cell]
    buffers: list[Term]
    first: Path | None  # an iteration that runs ahead


def trace_steadily(tracer: BodyTracer, typical_trips: int) -> Steady:
    state = tracer.initial_state()
    mark = tracer.conditions.mark()
    first, _ = _sorted(tracer.paths(state, 0))
    try:
        require(outline(first.state) == outline(state), "its lists change their lengths")
        tracer.conditions.roll_back(mark)
        return _prove(tracer, state, first.state, None, typical_trips)
    except Refusal:
        tracer.conditions.roll_back(mark)
    first, _ = _sorted(tracer.paths(state, 0))
    mark = tracer.conditions.mark()
    second, _ = _sorted(tracer.paths(first.state, 1))
    require(outline(second.state) == outline(first.state), "its lists change their lengths")
    tracer.conditions.roll_back(mark)
    return _prove(tracer, first.state, second.state, first, typical_trips)


def _sorted(paths: list[Path]) -> tuple[Path, list[Path]]:
    def merged(one: Path, other: Path) -> Path:
        state, added = either(one.holds, [one.state, one.added], [other.state, other.added])
        return Path(one.holds | other.holds, True, state, added)

    onward = [path for path in paths if path.goes_on]
    require(onward, "it ends after one iteration")
    return reduce(merged, onward), [path for path in paths if not path.goes_on]


def _prove(
    tracer: BodyTracer, state: Any, following: Any, first: Path | None, trips: int
) -> Steady:
    """Code is laid out for the sizes half way through."""
    index = tracer.conditions.new_loop_index(example=max(trips // 2, 2))
    pairs, irregular = list(zip(leaves(state), leaves(following), strict=True)), set[int]()
    mark = tracer.conditions.mark()
    while True:
        guesses = [
            _guess(index, place, *pair, place in irregular) for place, pair in enumerate(pairs)
        ]
        current = iter(guesses)
        paths = tracer.paths(mapped(lambda _: next(current), state), size_of(index) + bool(first))  # noqa: B023
        onward, others = _sorted(paths)
        require(outline(onward.state) == outline(state), "its lists change their lengths")
        changes = list(zip(guesses, leaves(onward.state), strict=True))
        wrong = {place for place, change in enumerate(changes) if not _is_borne_out(index, *change)}
        if not wrong:
            updates = dict(_update(*change) for change in changes if _is_carried(index, change[0]))
            return Steady(
                index, updates, onward, others, tracer.cells, tracer.lowering.buffers, first
            )
        irregular |= wrong
        tracer.conditions.roll_back(mark)


def _is_int(held: Any) -> bool:
    return isinstance(held, Polynomial) or type(held) is int


def _guess(index: Symbol, place: int, start: Any, following: Any, is_irregular: bool) -> Any:
    if is_same(start, following) and not is_irregular:
        return start
    if _is_int(start) and _is_int(following) and not is_irregular:
        return start + (following - start) * size_of(index)
    if are_numbers(start, following):
        return Number(Carried(index, place)(as_own_term(start)))
    are_alike = (
        isinstance(start, Term) and isinstance(following, Term) and start.ndim == following.ndim
    )
    require(are_alike, "the types of its carried values change")
    steps = [example_of(new - old) for old, new in zip(start.shape, following.shape, strict=True)]
    if not any(steps):
        require(0 not in start.shape, "a tensor is empty")
        return Carried(index, place)(start)
    axis = steps.index(max(steps))
    require(steps[axis] > 0, "a tensor shrinks")
    initial = literal(0, start.dtype) if start.shape[axis] == 0 else start
    return Growing(index, place, start.shape, axis, steps[axis])(initial)


def _term_of(held: Any) -> Any:
    return held.term if isinstance(held, Number) else held


def _is_carried(index: Symbol, held: Any) -> bool:
    term = _term_of(held)
    return isinstance(term, Term) and isinstance(term.op, Carried) and term.op.index is index


def _is_borne_out(index: Symbol, guess: Any, end: Any) -> bool:
    if _is_carried(index, guess):
        return True
    if isinstance(guess, Polynomial):
        return bool(_is_int(end) and end == substituted(guess, {index: size_of(index) + 1}))
    return is_same(guess, end)


def _update(guess: Any, end: Any) -> tuple[Term, Term]:
    old = _term_of(guess)
    new = as_own_term(end) if isinstance(guess, Number) and are_numbers(end) else end
    is_alike = isinstance(new, Term) and (new.dtype, new.ndim) == (old.dtype, old.ndim)
    require(is_alike, "the types of its carried values change")
    expected = old.op.shape_after(size_of(old.op.index) + 1, old)
    excess = [actual - size for actual, size in zip(new.shape, expected, strict=True)]
    require(not any(map(varies_in_loop, excess)), "a tensor does not grow at a steady rate")
    require_shape(excess, [0] * len(excess))
    starts_empty = isinstance(old.op, Growing) and 0 in old.op.start
    require(not starts_empty or appended_parts(old, new), "a tensor is empty")
    return old, new
