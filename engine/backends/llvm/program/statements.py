"""The statements of a program.

A statement visits every index of one shape, and all of its views have that shape. No two
statements write the same element, except in different iterations of a loop, and for an `Update`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

from ....ir import dtypes
from ....ir.dtypes import DType
from ....ir.sizes import Shape, Size, Symbol
from ..machine.values import F32, F64, I1, I8, I16, I32, I64, Value
from .views import Buffer, View

# Half precision is kept as its bits: it is only moved and converted.
ELEMENT_TYPES = {
    dtypes.FLOAT32: F32,
    dtypes.FLOAT64: F64,
    dtypes.FLOAT16: I16,
    dtypes.BFLOAT16: I16,
    dtypes.INT64: I64,
    dtypes.INT32: I32,
    dtypes.INT16: I16,
    dtypes.INT8: I8,
    dtypes.UINT8: I8,
    dtypes.BOOL: I1,
}

TRANSPOSED_SIDE = 8  # of the squares that a transposition moves

Formula = Callable[..., Value]


@dataclass(frozen=True)
class Literal:
    """The same number at every index."""

    value: float | Size
    dtype: DType


Operand = View | Literal


@dataclass(frozen=True, eq=False)
class Statement:
    target: View
    operands: tuple[Operand, ...]
    reduced: frozenset[int]  # the axes along which the target does not vary

    @property
    def shape(self) -> Shape:
        return self.target.shape

    @property
    def reads(self) -> list[View]:
        return [operand for operand in self.operands if isinstance(operand, View)]

    @property
    def elementwise_reads(self) -> list[View]:
        """Those of which each index takes just its own element."""
        return self.reads

    @property
    def footprints(self) -> list[View]:
        """Every element that it may touch."""
        return [self.target, *self.reads]

    def with_views(self, change: Callable[[View], View]) -> Self:
        operands = tuple(change(x) if isinstance(x, View) else x for x in self.operands)
        return replace(self, target=change(self.target), operands=operands)


@dataclass(frozen=True, eq=False)
class Map(Statement):
    """Applies a formula to each element."""

    formula: Formula


@dataclass(frozen=True, eq=False)
class Verify(Map):
    """Its last operand must be true. Otherwise the program runs on, but the call is declined."""

    reason: int


@dataclass(frozen=True, eq=False)
class Lookup(Statement):
    """Reads its second operand as many elements further on as its first says."""

    reach: Size  # the distances are clamped to this

    @property
    def elementwise_reads(self) -> list[View]:
        return self.reads[:1]

    @property
    def footprints(self) -> list[View]:
        distances, table = self.reads
        return [self.target, distances, table.with_new_axis(0, self.reach + 1, 1)]


@dataclass(frozen=True, eq=False)
class Update(Statement):
    """Combines its second operand into the target, as far on as its first says, in order."""

    reach: Size
    combine: Formula

    @property
    def footprints(self) -> list[View]:
        return [self.target.with_new_axis(0, self.reach + 1, 1), *self.reads]


class Reducer(NamedTuple):
    combine: Callable[[Value, Value], Value]
    identity: float
    widens: bool = False  # accumulates float32 in float64, so that long sums do not drift


@dataclass(frozen=True, eq=False)
class Reduce(Statement):
    reducer: Reducer


@dataclass(frozen=True, eq=False)
class Head(Statement):
    """It brings its own loops, and what follows it joins them as an epilogue.

    Its operands are views of the first elements that each index reads.
    """

    own_axes: ClassVar[int] = 1  # the last ones, which are never merged with others

    @property
    def elementwise_reads(self) -> list[View]:
        return []

    @property
    def multiply_adds(self) -> Size:
        """For each element of the target, roughly."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Running(Head):
    """Running totals along the last axis."""

    reducer: Reducer

    @property
    def multiply_adds(self) -> Size:
        return 64


@dataclass(frozen=True, eq=False)
class Transposition(Head):
    """A copy whose source is adjacent along the last axis, and its target along another.

    It has no epilogue.
    """

    @property
    def multiply_adds(self) -> Size:
        return 0


@dataclass(frozen=True, eq=False)
class Loop:
    index: Symbol
    count: Size
    body: list[Statement | Loop]
    conditions: list[Size]  # none may be negative in any iteration
    results: frozenset[Buffer]  # what outlives an iteration
    goes_on: View | None = None  # a flag that each iteration sets, if it may stop early


Step = Statement | Loop


def statements_in(step: Step) -> Iterator[Statement]:
    if isinstance(step, Statement):
        yield step
    else:
        for inner in step.body:
            yield from statements_in(inner)


class FloatInput(NamedTuple):
    view: View


@dataclass
class Program:
    inputs: list[View | FloatInput | Size]
    steps: list[Step]
    outputs: list[View | Size]
    conditions: list[Size]  # none may be negative
    reasons: list[str] = field(default_factory=list)  # for which it may decline
    may_pause: bool = False

    @property
    def output_buffers(self) -> list[Buffer]:
        return [output.buffer for output in self.outputs if isinstance(output, View)]
