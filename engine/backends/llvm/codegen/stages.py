"""The body of a kernel: its stages for one row, or for one vector of rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ....ir.dtypes import DType
from ....ir.sizes import Shape, Size, example_of
from ..machine.elementary import across_lanes
from ..machine.values import F64, I1, Value, select
from ..program.statements import (
    ELEMENT_TYPES,
    Literal,
    Lookup,
    Map,
    Operand,
    Reducer,
    Statement,
    Update,
    Verify,
)
from ..program.views import Buffer, View
from ..schedule.cost import instruction_count
from ..schedule.kernels import Kernel, Stage
from .access import KernelFunction, Position, stored_type
from .strips import Body, Strip

Registers = dict[View, Value]

_PREFETCH_STEPS, _FAR_STRIDE = 8, 128
_SHORT_LOOP, _MOST_UNROLLED_INSTRUCTIONS = 7, 300


def unrolled_axes(kernel: Kernel) -> set[int]:
    """The innermost reduced axes, as far as they are short, like those of a window."""
    axes: set[int] = set()
    instructions = sum(
        instruction_count(s) for s in kernel.statements if not isinstance(s, Map) or not s.reduced
    )
    for axis in (
        sorted(kernel.reduced, reverse=True) if kernel.lane_axis not in kernel.reduced else ()
    ):
        size = kernel.shape[axis]
        if not isinstance(size, int) or size > _SHORT_LOOP:
            break
        if (instructions := instructions * size) > _MOST_UNROLLED_INSTRUCTIONS:
            break
        axes.add(axis)
    return axes


def first_total(code: KernelFunction, reducer: Reducer, dtype: DType, lanes: int) -> Value:
    element = F64 if reducer.widens and dtype.kind == "f" else ELEMENT_TYPES[dtype]
    return code.constant(element.times(lanes), reducer.identity)


class StageWriter:
    def __init__(self, code: KernelFunction, kernel: Kernel, lanes: int) -> None:
        self._code = code
        self._kernel = kernel
        self._lanes = lanes
        self._unrolled = unrolled_axes(kernel)
        self._written = {statement.target.buffer for statement in kernel.statements}
        self._loaded: dict[tuple[Buffer, Shape, Size], Value] = {}

    def write(self, row: Position, registers: Registers) -> None:
        """`registers` holds the values that need no load, and gains those of the row."""
        self.write_in_step(row, self._kernel.lane_axis, [registers])

    def write_in_step(self, first: Position, along: int, registers: Sequence[Registers]) -> None:
        """Neighbouring rows, each with registers of its own, which go through the same loops."""
        axes = sorted(self._kernel.reduced, key=lambda axis: axis == self._kernel.lane_axis)
        rows = [(first.shifted(along, shift), own) for shift, own in enumerate(registers)]
        for stage in self._kernel.stages:
            for statement, (row, own) in product(stage.per_row, rows):  # which hides their latency
                self._evaluate([statement], row, own)
            if not stage.per_element and not stage.reductions:
                continue
            results = [(reduction, row, own) for row, own in rows for reduction in stage.reductions]
            initial = [
                first_total(self._code, r.reducer, r.target.dtype, self._lanes) for r, *_ in results
            ]
            totals = self._over(axes, partial(self._visit, stage, along, registers), first, initial)
            for (reduction, row, own), total in zip(results, totals, strict=True):
                if self._kernel.lane_axis in axes:
                    total = across_lanes(reduction.reducer.combine, total)
                self.define(reduction.target, total, row, own)

    def define(self, target: View, value: Value, at: Position, registers: Registers) -> None:
        registers[target] = value.to(ELEMENT_TYPES[target.dtype])
        if target.buffer in self._kernel.stored:
            self._code.write(target, at, registers[target])

    def _over(self, axes: list[int], body: Body, at: Position, totals: list[Value]) -> list[Value]:
        """A loop for each of the axes."""
        if not axes:
            return body(at, totals)
        code, axis = self._code, axes[0]
        size = self._kernel.shape[axis]
        if axis == self._kernel.lane_axis:
            return Strip.whole(code, axis, size).sweep(code, at, self._lanes, totals, body)

        def inner(index: Value, carried: list[Value]) -> list[Value]:
            return self._over(axes[1:], body, at.at(axis, index), carried)

        if axis not in self._unrolled:
            return code.fold(0, code.size(size), 1, totals, inner)
        for index in range(example_of(size)):
            totals = self._over(axes[1:], body, at.shifted(axis, index), totals)
        return totals

    def _visit(
        self,
        stage: Stage,
        along: int,
        rows: Sequence[Registers],
        first: Position,
        totals: list[Value],
    ) -> list[Value]:
        is_across = self._kernel.lane_axis in self._kernel.reduced
        if self._kernel.reduced and not is_across and not self._unrolled and len(rows) == 1:
            self._prefetch(stage, first)
        updated: list[Value] = []
        for shift, of_row in enumerate(rows):
            at, registers = first.shifted(along, shift), dict(of_row)
            self._evaluate(stage.per_element, at, registers)
            for reduction in stage.reductions:
                term = self._operand(reduction.operands[0], at, registers)
                if at.is_new is not None and is_across:
                    term = select(at.is_new, term, reduction.reducer.identity)
                total = totals[len(updated)]
                updated.append(reduction.reducer.combine(total, term.to(total.type)))
        return updated

    def _prefetch(self, stage: Stage, at: Position) -> None:
        """A walk down columns meets a new page at every step, which the CPU does not foresee."""
        axis = max(self._kernel.reduced)
        later = at.at(axis, at.indices[axis] + _PREFETCH_STEPS)
        used = {view for s in (*stage.per_element, *stage.reductions) for view in s.footprints}
        for view in self._kernel.vector_accesses:
            if view in used and example_of(view.strides[axis]) >= _FAR_STRIDE:
                self._code.address(view, later).prefetch()

    def _evaluate(
        self, statements: Sequence[Statement], at: Position, registers: Registers
    ) -> None:
        for statement in statements:
            if isinstance(statement, Map):
                operands = [self._operand(operand, at, registers) for operand in statement.operands]
                if isinstance(statement, Verify):
                    self._code.decline_unless(operands[-1], statement.reason)
                self.define(statement.target, statement.formula(*operands), at, registers)
            elif isinstance(statement, Lookup):
                distances = self._distances(statement, statement.reach, at, registers)
                found = self._code.look_up(statement.reads[1], at, distances)
                self.define(statement.target, found, at, registers)
            elif isinstance(statement, Update):
                self._update(statement, at, registers)

    def _distances(
        self, statement: Statement, reach: Size, at: Position, registers: Registers
    ) -> Value:
        """A scalar if it is the same in all lanes. Clamping keeps a bad index in bounds."""
        view = statement.reads[0]
        if view.strides[self._kernel.lane_axis] == 0 and view not in registers:
            distances = self._code.read(view, replace(at, lanes=1))
        else:
            distances = self._operand(view, at, registers)
        return distances.intrinsic("umin", self._code.size(reach).splat(distances.type.lanes))

    def _update(self, statement: Update, at: Position, registers: Registers) -> None:
        code, target = self._code, statement.target
        distances = self._distances(statement, statement.reach, at, registers)
        updates = self._operand(statement.operands[1], at, registers)
        is_new = at.is_new or code.constant(I1.times(at.lanes), True)
        if distances.type.lanes == 1 and target.strides[self._kernel.lane_axis] != 0:
            old = code.read(target, at, distances)
            code.write(target, at, select(is_new, statement.combine(old, updates), old), distances)
            return
        element = stored_type(target.dtype)
        for lane, address in enumerate(code.lane_addresses(target, at, distances)):
            old = address.load(element).to(updates.type)
            new = select(is_new.pick([lane]), statement.combine(old, updates.pick([lane])), old)
            address.store(new.to(element))

    def _read(self, view: View, at: Position) -> Value:
        """Unrolled windows that overlap, and their weights, are loaded once."""
        if self._unrolled != self._kernel.reduced or view.buffer in self._written:
            return self._code.read(view, at)
        key = view.buffer, view.strides, at.offset_in(view)
        if key not in self._loaded:
            self._loaded[key] = self._code.read(view, at)
        return self._loaded[key]

    def _operand(self, operand: Operand, at: Position, registers: Registers) -> Value:
        if isinstance(operand, Literal):
            return self._code.literal(operand, at.lanes)
        if operand not in registers:
            registers[operand] = self._read(operand, at)
        return registers[operand].splat(at.lanes)
