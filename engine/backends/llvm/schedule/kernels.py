"""The result of scheduling: kernels, each one loop nest, and the loops that launch them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..program.sizes import Shape, Size, Variable
from ..program.statements import Map, Product, Reduce, Statement
from ..program.views import Buffer, View


@dataclass
class Stage:
    """One pass over the reduced axes. The next stage can use the results of its reductions."""

    per_row: list[Map] = field(default_factory=list)  # before the pass
    per_element: list[Map] = field(default_factory=list)
    reductions: list[Reduce] = field(default_factory=list)


@dataclass(eq=False)
class Kernel:
    """Statements of one shape. A row is all indices that differ only in the reduced axes."""

    shape: Shape
    reduced: frozenset[int]
    lane_axis: int  # the one that vectors lie along
    product: Product | None  # comes before the stages, which are then its epilogue
    stages: list[Stage]
    stored: frozenset[Buffer]  # the other targets stay in registers

    @property
    def statements(self) -> Iterator[Statement]:
        if self.product:
            yield self.product
        for stage in self.stages:
            yield from (*stage.per_row, *stage.per_element, *stage.reductions)

    @cached_property
    def accesses(self) -> list[View]:
        """The views that it reads from memory or writes to it."""
        unstored = {statement.target.buffer for statement in self.statements} - self.stored
        views = (view for statement in self.statements for view in statement.footprints)
        return [view for view in dict.fromkeys(views) if view.buffer not in unstored]

    @cached_property
    def vector_accesses(self) -> list[View]:
        """Those that go element by element, as the operands of a product do not."""
        operands = self.product.footprints[1:] if self.product else []
        return [view for view in self.accesses if view not in operands]


@dataclass(eq=False)
class Repeat:
    index: Variable
    count: Size
    conditions: list[Size]
    body: list[Task]
    ahead: list[Task]  # runs before every `LOOKAHEAD`th iteration


Task = Kernel | Repeat


def kernels_in(task: Task) -> Iterator[Kernel]:
    if isinstance(task, Kernel):
        yield task
    else:
        for inner in (*task.ahead, *task.body):
            yield from kernels_in(inner)
