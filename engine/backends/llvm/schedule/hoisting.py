"""Computes ahead what a loop's iterations take only from their inputs, such as `steps[t] @ W`.

One product then serves many iterations and reads the weights once. It is done a bounded number of
iterations at a time, so that a long loop needs no more memory and can still be paused.
"""

from collections.abc import Callable
from dataclasses import replace

from ....ir.sizes import Size, example_of, size_of, slope, smaller, symbols_of
from ..program.heads import Product
from ..program.statements import Loop, Map, Reduce, Statement, Step, statements_in
from ..program.views import Buffer, View

LOOKAHEAD = 48
_MAX_ELEMENTS = 1 << 13  # a larger result has rows enough to reuse the weights


def split_ahead(loop: Loop) -> tuple[list[Statement], list[Step]]:
    """The statements to run before every `LOOKAHEAD`th iteration, and the rest of the body."""
    early = set() if loop.goes_on else _independent_buffers(loop)  # its count is only a bound
    moved = [s for s in loop.body if isinstance(s, Statement) and s.target.buffer in early]
    if not any(isinstance(statement, Product) for statement in moved):
        return [], loop.body
    longer = {buffer: replace(buffer, length=buffer.length * LOOKAHEAD) for buffer in early}
    index = size_of(loop.index)
    count = smaller(LOOKAHEAD, loop.count - index)

    def for_many_iterations(view: View) -> View:
        stride = slope(view.offset, loop.index) or 0
        if view.buffer in longer:
            view, stride = replace(view, buffer=longer[view.buffer]), stride + view.buffer.length
        return view.with_new_axis(0, count, stride)

    def for_this_iteration(view: View) -> View:
        if view.buffer not in longer:
            return view
        offset = view.offset + index % LOOKAHEAD * view.buffer.length
        return replace(view, buffer=longer[view.buffer], offset=offset)

    def run_ahead(statement: Statement) -> Statement:
        if isinstance(statement, Product):  # It gains rows, which need no panels abreast.
            statement = replace(statement, panels=statement.panels._replace(abreast=1))
        reduced = frozenset(axis + 1 for axis in statement.reduced)
        return replace(statement.with_views(for_many_iterations), reduced=reduced)

    ahead = list(map(run_ahead, moved))
    is_moved = set(moved).__contains__
    return ahead, [_with_views(s, for_this_iteration) for s in loop.body if not is_moved(s)]


def _independent_buffers(loop: Loop) -> set[Buffer]:
    """The body's buffers that do not depend on earlier iterations."""
    written = {statement.target.buffer for statement in statements_in(loop)}
    dependent = set(loop.results)
    count = -1
    while count < len(dependent):  # a concatenation has several writers, and so needs rounds
        count = len(dependent)
        for step in loop.body:
            for statement in statements_in(step):
                reads_state = any(view.buffer in dependent for view in statement.reads)
                if reads_state or isinstance(step, Loop) or not _can_run_ahead(statement, loop):
                    dependent.add(statement.target.buffer)
    return written - dependent


def _can_run_ahead(statement: Statement, loop: Loop) -> bool:
    """Whether the index only moves its views, by the same distance in each iteration."""
    sizes: list[Size] = []
    for operand in statement.operands:
        if isinstance(operand, View):
            sizes += [*operand.shape, *operand.strides]
        elif not isinstance(operand.value, float):
            sizes.append(operand.value)
    if isinstance(statement, Product):
        sizes += [size for axis in statement.depth for size in axis]
    elif not isinstance(statement, Map | Reduce):
        return False
    return (
        example_of(statement.target.buffer.length) <= _MAX_ELEMENTS
        and not any(loop.index in symbols_of(size) for size in sizes)
        and all(slope(view.offset, loop.index) is not None for view in statement.reads)
    )


def _with_views(step: Step, change: Callable[[View], View]) -> Step:
    if isinstance(step, Statement):
        return step.with_views(change)
    return replace(step, body=[_with_views(inner, change) for inner in step.body])
