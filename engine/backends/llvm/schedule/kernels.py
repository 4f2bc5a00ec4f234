"""The result of scheduling: kernels, each one loop nest, and the loops that launch them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ....ir.sizes import Shape, Size, Symbol
from ..program.statements import Head, Reduce, Statement, Update
from ..program.views import Buffer, View


@dataclass
class Stage:
    """One pass over the reduced axes. The next stage can use the results of its reductions."""

    per_row: list[Statement] = field(default_factory=list)  # before the pass
    per_element: list[Statement] = field(default_factory=list)
    reductions: list[Reduce] = field(default_factory=list)


@dataclass(eq=False)
class Kernel:
    """Statements of one shape. A row is all indices that differ only in the reduced axes."""

    shape: Shape
    reduced: frozenset[int]
    lane_axis: int  # the one that vectors lie along
    head: Head | None  # comes before the stages, which are then its epilogue
    stages: list[Stage]
    stored: frozenset[Buffer]  # the other targets stay in registers

    @property
    def statements(self) -> Iterator[Statement]:
        if self.head:
            yield self.head
        for stage in self.stages:
            yield from (*stage.per_row, *stage.per_element, *stage.reductions)

    @cached_property
    def accesses(self) -> list[View]:
        """The views that it reads from memory or writes to it."""
        views = (view for statement in self.statements for view in statement.footprints)
        return [view for view in dict.fromkeys(views) if view.buffer not in self._unstored]

    @cached_property
    def vector_accesses(self) -> list[View]:
        """Those that go element by element."""
        views = (view for s in self.statements for view in (s.target, *s.elementwise_reads))
        return [view for view in dict.fromkeys(views) if view.buffer not in self._unstored]

    @property
    def is_serial(self) -> bool:
        """Updates are done in order, by one thread, so that sums are the same in every call."""
        return any(isinstance(statement, Update) for statement in self.statements)

    @cached_property
    def _unstored(self) -> set[Buffer]:
        return {statement.target.buffer for statement in self.statements} - self.stored


@dataclass(eq=False)
class Repeat:
    index: Symbol
    count: Size
    conditions: list[Size]
    body: list[Task]
    ahead: list[Task]  # runs before every `LOOKAHEAD`th iteration
    goes_on: View | None


Task = Kernel | Repeat


def kernels_in(task: Task) -> Iterator[Kernel]:
    if isinstance(task, Kernel):
        yield task
    else:
        for inner in (*task.ahead, *task.body):
            yield from kernels_in(inner)
