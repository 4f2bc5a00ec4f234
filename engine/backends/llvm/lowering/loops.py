"""Counted loops, with the tensors that they carry and those that they collect for a stack."""

from ..program.builder import Builder
from ..program.sizes import Size, Variable, size_of
from ..program.statements import Loop
from ..program.views import View
from .registry import axis_of, lowers


class LoopBuilder:
    """What the builder records between this object's creation and `finish` is the loop's body.

    A carried tensor has two copies: an iteration reads one and writes the other. An initial value
    of None starts a collection instead.
    """

    def __init__(self, builder: Builder, count: Size, initial: list[View | None]) -> None:
        builder.assume.require_ordered(1, count)
        self._builder = builder
        self._count = count
        self._variable = Variable(0, is_loop_index=True)
        self.index = size_of(self._variable)
        self._pairs = [first and self._start_pair(first) for first in initial]
        self.current = [pair and pair.selected(0, self.index % 2) for pair in self._pairs]
        self._outer_steps, builder.steps = builder.steps, []

    def finish(self, updated: list[View]) -> list[View]:
        builder = self._builder
        results = [
            self._carry(update, pair) if pair else self._collect(update)
            for update, pair in zip(updated, self._pairs, strict=True)
        ]
        body, builder.steps = builder.steps, self._outer_steps
        conditions = builder.assume.take_conditions_on(self._variable)
        buffers = frozenset(result.buffer for result in results)
        builder.steps.append(Loop(self._variable, self._count, body, conditions, buffers))
        return results

    def _start_pair(self, first: View) -> View:
        pair = self._builder.allocate(first.dtype, (2, *first.shape))
        self._builder.copy(first, pair.selected(0, 0))
        return pair

    def _carry(self, update: View, pair: View) -> View:
        self._builder.assume.require_shape(update.shape, pair.shape[1:])
        self._builder.copy(update, pair.selected(0, 1 - self.index % 2))
        return pair.selected(0, self._count % 2)

    def _collect(self, item: View) -> View:
        items = self._builder.allocate(item.dtype, (self._count, *item.shape))
        self._builder.copy(item, items.selected(0, self.index))
        return items


@lowers("prim::Collect")
def collect(builder: Builder, earlier: None, item: View) -> View:
    return item


@lowers("prim::StackCollected")
def stack_collected(builder: Builder, items: View, dim: int, count: Size) -> View:
    axes = list(range(1, items.rank))
    axes.insert(axis_of(dim, items.rank), 0)
    return items.with_axes(axes)
