"""Lays out one kernel: its axes, the axis of its vectors, its passes, and what it stores."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ....ir.sizes import Shape, example_of, product, round_up
from ..program.builder import SHORTEST_USEFUL_AXIS
from ..program.statements import Head, Reduce, Statement, Update
from ..program.views import Buffer, Storage, View, can_merge, dense_strides, merged
from .kernels import Kernel, Stage

_ROW_ALIGNMENT = 64  # in elements; keeps the rows of two threads off one cache line


def arrange(statements: list[Statement], reduced: frozenset[int], escaping: set[Buffer]) -> Kernel:
    """`escaping` are the buffers that are read after the kernel."""
    statements, reduced = _merge_axes(statements, reduced)
    shape = statements[0].shape
    head = next((s for s in statements if isinstance(s, Head)), None)
    is_in_order = head or any(
        isinstance(s, Update) and s.reads[0].strides[-1] != 0 for s in statements
    )
    lane_axis = len(shape) - 1 if is_in_order else _choose_lane_axis(shape, reduced)
    numbers = _stage_numbers(statements)
    carried = _carried_between_stages(numbers) - escaping
    rows = {b: _row_view(b, shape, reduced) for b in carried} if lane_axis in reduced else {}
    stages = [Stage() for _ in range(max(numbers.values()) + 1)]
    for original, number in numbers.items():
        statement = original.with_views(lambda view: rows.get(view.buffer, view))
        stage = stages[number]
        if isinstance(statement, Reduce):
            stage.reductions.append(statement)
        elif not isinstance(statement, Head):
            (stage.per_row if statement.reduced else stage.per_element).append(statement)
    stored = escaping | carried | {view.buffer for view in rows.values()}
    return Kernel(shape, reduced, lane_axis, head, stages, frozenset(stored))


def _merge_axes(
    statements: list[Statement], reduced: frozenset[int]
) -> tuple[list[Statement], frozenset[int]]:
    rank = len(statements[0].shape)
    if rank == 0:
        return [s.with_views(lambda view: view.with_new_axis(0)) for s in statements], reduced
    kept = sum(statement.own_axes for statement in statements if isinstance(statement, Head))
    for axis in reversed(range(rank - 1 - kept)):
        views = (view for s in statements for view in (s.target, *s.reads))
        if (axis in reduced) == (axis + 1 in reduced) and all(can_merge(v, axis) for v in views):
            statements = [s.with_views(partial(merged, axis=axis)) for s in statements]
            reduced = frozenset(a if a <= axis else a - 1 for a in reduced)
    return [replace(s, reduced=reduced) if s.reduced else s for s in statements], reduced


def _choose_lane_axis(shape: Shape, reduced: frozenset[int]) -> int:
    """The innermost axis, whose elements are adjacent, unless it would leave most lanes idle.

    Summing across the lanes costs more, so a reduced axis must be twice as long.
    """
    sizes = [example_of(size) for size in shape]
    long_axes = [axis for axis, size in enumerate(sizes) if size >= 2 * SHORTEST_USEFUL_AXIS]
    last = len(sizes) - 1
    shortest = SHORTEST_USEFUL_AXIS * (2 if last in reduced else 1)
    return long_axes[-1] if long_axes and sizes[last] < shortest else last


def _stage_numbers(statements: list[Statement]) -> dict[Statement, int]:
    """Reductions run as early as they can, and the rest as late, so that little is carried."""
    numbers: dict[Statement, int] = {}
    ready: dict[View, int] = {}
    for statement in statements:
        numbers[statement] = max((ready.get(view, 0) for view in statement.reads), default=0)
        ready[statement.target] = numbers[statement] + isinstance(statement, Reduce)
    first_use: dict[View, int] = {}
    for statement in reversed(statements):
        if not statement.reduced:
            numbers[statement] = first_use.get(statement.target, numbers[statement])
        for view in statement.reads:
            first_use[view] = min(numbers[statement], first_use.get(view, len(statements)))
    return numbers


def _carried_between_stages(numbers: dict[Statement, int]) -> set[Buffer]:
    made_in = {s.target: number for s, number in numbers.items() if not s.reduced}
    return {
        view.buffer
        for statement, number in numbers.items()
        for view in statement.reads
        if made_in.get(view, number) != number
    }


def _row_view(buffer: Buffer, shape: Shape, reduced: Collection[int]) -> View:
    """Stands in for a buffer of which only the current row is ever needed."""
    row = [size if axis in reduced else 1 for axis, size in enumerate(shape)]
    strides = [stride if axis in reduced else 0 for axis, stride in enumerate(dense_strides(row))]
    length = round_up(product(row), _ROW_ALIGNMENT)
    return View(Buffer(buffer.dtype, length, Storage.ROW), shape, tuple(strides))
