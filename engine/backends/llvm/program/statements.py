"""The statements of a program.

A statement visits every index of one shape, and all of its views have that shape. No two
statements write the same element, except in different iterations of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from ....ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from ..machine.values import F32, F64, I1, I64, Value
from .sizes import Shape, Size, Variable, divide_up
from .views import Buffer, View

ELEMENT_TYPES = {FLOAT32: F32, FLOAT64: F64, INT64: I64, BOOL: I1}
ZERO_SCAN = 64  # the least depth of a product that skips zeros: it looks at so many at once
_PANEL_BYTES = 64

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
    def footprints(self) -> list[View]:
        """Every element that it may touch."""
        return [self.target, *self.reads]

    def with_views(self, change: Callable[[View], View]) -> Self:
        operands = tuple(change(x) if isinstance(x, View) else x for x in self.operands)
        return replace(self, target=change(self.target), operands=operands)


@dataclass(frozen=True, eq=False)
class Map(Statement):
    """Applies a formula to each element, and converts the result to the target's dtype."""

    formula: Formula


class Reducer(NamedTuple):
    combine: Callable[[Value, Value], Value]
    identity: Callable[[DType], float]
    widens: bool = False  # accumulates float32 in float64, so that long sums do not drift


@dataclass(frozen=True, eq=False)
class Reduce(Statement):
    reducer: Reducer


@dataclass(frozen=True, eq=False)
class Product(Statement):
    """Sums `left * right` over `depth` steps. The operands are the views at the first step.

    The last axis holds the columns. The right operand is read a panel at a time: that many
    adjacent elements, from the address that the view gives for the panel's first column.
    """

    depth: Size
    left_step: Size
    right_step: Size
    skips_zeros: bool = False  # of the left operand, where a tile has one row

    @property
    def footprints(self) -> list[View]:
        left, right = self.reads
        width, last = panel_width(right.dtype), right.rank - 1
        panels = right.sliced(last, 0, divide_up(right.shape[last], width), width)
        return [
            self.target,
            left.with_new_axis(0, self.depth, self.left_step),
            panels.with_new_axis(0, self.depth, self.right_step).with_new_axis(0, width, 1),
        ]


def panel_width(dtype: DType) -> int:
    return _PANEL_BYTES // dtype.itemsize


@dataclass(frozen=True, eq=False)
class Loop:
    index: Variable
    count: Size
    body: list[Statement | Loop]
    conditions: list[Size]  # none may be negative in any iteration
    results: frozenset[Buffer]  # what outlives an iteration


Step = Statement | Loop


def statements_in(step: Step) -> Iterator[Statement]:
    if isinstance(step, Statement):
        yield step
    else:
        for inner in step.body:
            yield from statements_in(inner)


@dataclass(frozen=True)
class RuntimeFloat:
    """A script float that is no constant. Unlike a 0-d tensor it has no say in promotion."""

    view: View


@dataclass
class Program:
    inputs: list[View | RuntimeFloat | Size]
    steps: list[Step] = field(default_factory=list)
    outputs: list[View | Size] = field(default_factory=list)
    conditions: list[Size] = field(default_factory=list)  # none may be negative
