"""Loops, which are counted and may stop early.

A loop has no block: its body is whatever depends on its index or on what it carries. So the rest
is outside it already, and rewrites need not know of loops.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..ir.dtypes import BOOL, DType
from ..ir.refusal import require
from ..ir.sizes import Shape, Size, Symbol, require_shape, size_of
from .joins import Concat
from .term import Primitive, Signature, Term, walk
from .views import with_size


@dataclass(frozen=True)
class Carried(Primitive):
    """Its operand in the first iteration, and then what the iteration before made of it."""

    is_input: ClassVar[bool] = True
    index: Symbol
    position: int

    def infer(self, initial: Term) -> Signature:
        return initial.dtype, initial.shape

    def loops_of(self, operands: tuple[Term, ...]) -> frozenset[Symbol]:
        return operands[0].loops | {self.index}

    def shape_after(self, trips: Size, term: Term) -> Shape:
        return term.shape


@dataclass(frozen=True)
class Growing(Carried):
    """Each iteration lengthens one axis by `step`. If it starts empty, its operand is unused."""

    start: Shape
    axis: int
    step: int

    def infer(self, initial: Term) -> Signature:
        return initial.dtype, self.shape_after(size_of(self.index), initial)

    def shape_after(self, trips: Size, term: Term) -> Shape:
        return with_size(self.start, self.axis, self.start[self.axis] + self.step * trips)


@dataclass(frozen=True)
class Loop(Primitive):
    """Its operands are the carried terms, their updates, and the terms that it collects.

    If it `stops`, it ends after the iteration that makes its first carried term false. What it
    collects and what grows in it then have room for `count` iterations, and are partly filled.
    """

    is_input: ClassVar[bool] = True
    index: Symbol
    count: Size
    carries: int
    stops: bool = False

    def infer(self, *operands: Term) -> Signature:
        require(self.count >= 1, "the loop may not run at all")
        carried, updates, _ = self.parts(operands)
        for old, new in zip(carried, updates, strict=True):
            require(old.dtype == new.dtype, "the types of its carried values change")
            assert isinstance(old.op, Carried)
            require_shape(old.op.shape_after(size_of(self.index) + 1, old), new.shape)
        return BOOL, ()  # only `LoopResult` reads it

    def parts(self, operands: Sequence[Term]) -> tuple[Sequence[Term], ...]:
        n = self.carries
        return operands[:n], operands[n : 2 * n], operands[2 * n :]

    def loops_of(self, operands: tuple[Term, ...]) -> frozenset[Symbol]:
        return super().loops_of(operands) - {self.index}

    def elements_touched(self, term: Term) -> Size:
        return 0


@dataclass(frozen=True)
class LoopResult(Primitive):
    """A carried term at the end or, at the positions after those, all of a collected one."""

    is_view: ClassVar[bool] = True
    position: int

    def infer(self, loop: Term) -> tuple[DType, Shape]:
        assert isinstance(loop.op, Loop)
        source = loop.operands[loop.op.carries + self.position]
        if self.position >= loop.op.carries:
            return source.dtype, (loop.op.count, *source.shape)
        carried = loop.operands[self.position]
        assert isinstance(carried.op, Carried)
        return source.dtype, carried.op.shape_after(loop.op.count, carried)


def carry(index: Symbol, initial: Sequence[Term]) -> list[Term]:
    return [Carried(index, position)(term) for position, term in enumerate(initial)]


def finish_loop(
    index: Symbol,
    count: Size,
    carried: Sequence[Term],
    updates: Sequence[Term],
    collected: Sequence[Term] = (),
    stops: bool = False,
) -> list[Term]:
    """The last value of each carried term, then each collected one stacked on a new first axis."""
    loop = Loop(index, count, len(carried), stops)(*carried, *updates, *collected)
    return [LoopResult(position)(loop) for position in range(len(carried) + len(collected))]


def bodies(
    roots: Iterable[Term], is_leaf: Callable[[Term], bool]
) -> dict[Symbol | None, list[Term]]:
    """The terms of each loop by its index, and under None the rest, in an order to run them."""
    found: dict[Symbol | None, list[Term]] = defaultdict(list)
    for term in walk(roots, is_leaf):
        found[max(term.loops, key=lambda index: index.serial, default=None)].append(term)
    return found


def appended_parts(old: Term, new: Term) -> tuple[Term, ...]:
    """If `new` is the growing tensor `old` with more at its end."""
    is_longer = isinstance(old.op, Growing) and new.op == Concat(old.op.axis)
    return new.operands[1:] if is_longer and new.operands[0].op == old.op else ()
