"""The body of a kernel: its stages for one row, or for one vector of rows."""

from collections.abc import Sequence
from functools import partial

from ..machine.elementary import across_lanes
from ..machine.values import F64, Value, select
from ..program.sizes import example_of
from ..program.statements import ELEMENT_TYPES, Literal, Map, Operand, Reduce
from ..program.views import View
from ..schedule.kernels import Kernel, Stage
from .access import KernelFunction, Position
from .strips import Body, Strip

Registers = dict[View, Value]

_PREFETCH_STEPS, _FAR_STRIDE = 8, 128


class StageWriter:
    def __init__(self, code: KernelFunction, kernel: Kernel, lanes: int) -> None:
        self._code = code
        self._kernel = kernel
        self._lanes = lanes

    def write(self, row: Position, registers: Registers) -> None:
        """`registers` holds the values that need no load, and gains those of the row."""
        axes = sorted(self._kernel.reduced, key=lambda axis: axis == self._kernel.lane_axis)
        for stage in self._kernel.stages:
            self._evaluate(stage.per_row, row, registers)
            if not stage.per_element and not stage.reductions:
                continue
            initial = [self._identity(reduction) for reduction in stage.reductions]
            totals = self._over(axes, partial(self._visit, stage, registers), row, initial)
            for reduction, total in zip(stage.reductions, totals, strict=True):
                if self._kernel.lane_axis in axes:
                    total = across_lanes(reduction.reducer.combine, total)
                self.define(reduction.target, total, row, registers)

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

        return code.fold(0, code.size(size), 1, totals, inner)

    def _visit(
        self, stage: Stage, of_row: Registers, at: Position, totals: list[Value]
    ) -> list[Value]:
        if self._kernel.reduced and self._kernel.lane_axis not in self._kernel.reduced:
            self._prefetch(stage, at)
        registers = dict(of_row)
        self._evaluate(stage.per_element, at, registers)
        updated = []
        for reduction, total in zip(stage.reductions, totals, strict=True):
            term = self._operand(reduction.operands[0], at, registers)
            if at.is_new is not None and self._kernel.lane_axis in self._kernel.reduced:
                term = select(at.is_new, term, reduction.reducer.identity(reduction.target.dtype))
            updated.append(reduction.reducer.combine(total, term.to(total.type)))
        return updated

    def _prefetch(self, stage: Stage, at: Position) -> None:
        """A walk down columns meets a new page at every step, which the CPU does not foresee."""
        axis = max(self._kernel.reduced)
        later = at.at(axis, at.indices[axis] + _PREFETCH_STEPS)
        used = {view for s in (*stage.per_element, *stage.reductions) for view in s.footprints}
        for view in self._kernel.vector_accesses:
            if view in used and example_of(view.strides[axis]) >= _FAR_STRIDE:
                self._code.prefetch(view, later)

    def _evaluate(self, statements: Sequence[Map], at: Position, registers: Registers) -> None:
        for statement in statements:
            operands = [self._operand(operand, at, registers) for operand in statement.operands]
            self.define(statement.target, statement.formula(*operands), at, registers)

    def _operand(self, operand: Operand, at: Position, registers: Registers) -> Value:
        if isinstance(operand, Literal):
            return self._code.literal(operand, at.lanes)
        if operand not in registers:
            registers[operand] = self._code.read(operand, at)
        return registers[operand].splat(at.lanes)

    def _identity(self, reduction: Reduce) -> Value:
        dtype, reducer = reduction.target.dtype, reduction.reducer
        element = F64 if reducer.widens and dtype.kind == "f" else ELEMENT_TYPES[dtype]
        return self._code.constant(element.times(self._lanes), reducer.identity(dtype))
