"""Gives each term a view, and records the statements that fill it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....ir.dtypes import FLOAT16, INT64
from ....ir.refusal import require
from ....ir.sizes import Shape, Size, Symbol, product, resolved, size_of, symbols_of
from ....prims import term as terms
from ....prims.composites import Composite, parts_of
from ....prims.computation import Computation, FloatPort, Input, Result, TensorPort
from ....prims.elementwise import Check, Convert
from ....prims.joins import Concat, Pad
from ....prims.loops import Carried, Loop, LoopResult, appended_parts, bodies
from ....prims.reductions import Reduce, Scan, neutral
from ....prims.sources import Iota, Parameter
from ....prims.term import Elementwise, Primitive, Term, add, walk
from ....prims.views import Broadcast, Reshape, Slice, Transpose, Unfold
from ....prims.weights import evaluated, is_weight
from ..machine.jit import host
from ..program import statements
from ..program.builder import Builder, identity
from ..program.statements import FloatInput, Literal, Operand, Program, Reducer, Running
from ..program.views import Storage, View
from .formulas import conversion, formula_of
from .placement import Placement

_DEEPEST_LOOPS = 6  # scheduling a nest costs the cube of its depth
_SHORT_SUM = 1024  # float32 is exact enough for so many terms

Rule = Callable[["Translator", Term, Any], View]
_RULES: dict[type[Primitive], Rule] = {}


def translates(kind: type[Primitive]) -> Callable[[Rule], Rule]:
    """Register how a primitive is computed. The rule gets the term and, again, its primitive."""

    def register(rule: Rule) -> Rule:
        _RULES[kind] = rule
        return rule

    return register


def refusal_of(term: Term) -> str | None:
    if len(term.loops) > _DEEPEST_LOOPS:
        return "the loops nest too deeply"
    if term.dtype == FLOAT16 and not host().converts_float16:
        return "this CPU has no instructions for float16"
    if isinstance(term.op, Parameter | Carried | Loop | LoopResult | terms.Literal):
        return None
    if type(term.op) in _RULES or formula_of(term.op):
        return None
    if isinstance(term.op, Composite):
        return next(filter(None, map(refusal_of, parts_of(term))), None)
    return f"the CPU compiler has no {type(term.op).__name__}"


def translate(computation: Computation, threads: int) -> Program:
    translator = Translator(computation, threads)
    inputs = [translator.add_input(port) for port in computation.inputs]
    translator.run_body(None)
    outputs = [translator.add_output(result) for result in computation.results]
    builder, conditions = translator.builder, computation.conditions.of_loop(None)
    # Translating may have fixed a size that the inputs still spell as a symbol.
    for port in computation.inputs:
        sizes = port.term.shape if isinstance(port, TensorPort | FloatPort) else [port]
        conditions += (sign * (size - resolved(size)) for size in sizes for sign in (1, -1))
    return Program(
        inputs, builder.steps, outputs, conditions, builder.reasons, computation.may_pause
    )


def is_leaf(term: Term) -> bool:
    return is_weight(term) and not isinstance(term.op, Broadcast)


class _Home(NamedTuple):
    """Where a carried term is put for the next iteration, and where it is at the end."""

    updated: View
    final: View


class Translator:
    def __init__(self, computation: Computation, threads: int) -> None:
        self.builder, self.threads = Builder(), threads
        self.open_loops: list[Symbol] = []
        self._conditions = computation.conditions
        self._bodies = bodies(computation.roots, is_leaf)
        computed = [x for body in self._bodies.values() for x in body if not is_leaf(x)]
        self.placement = Placement(self.builder, computed)
        self._views: dict[Term, View] = {}
        self._loop_results: dict[Term, list[View]] = {}

    def view_of(self, term: Term) -> View:
        for part in walk([term], lambda x: x in self._views or is_leaf(x)):
            if part not in self._views:
                self._views[part] = self._translate(part)
        return self._views[term]

    def operand_of(self, term: Term) -> Operand:
        """A view, unless all its elements are one number."""
        source = term
        while isinstance(source.op, Broadcast):
            source = source.operands[0]
        if source.is_known and source.numel == 1:
            number = evaluated(source)
            bits = number.view(np.int16) if number.itemsize == 2 else number
            return Literal(bits.item(), term.dtype)
        if isinstance(source.op, terms.Literal):
            return Literal(source.op.value, term.dtype)
        return self.view_of(term)

    def add_input(self, port: Input) -> View | FloatInput | Size:
        if not isinstance(port, TensorPort | FloatPort):
            return port
        order = port.layout.order if isinstance(port, TensorPort) else None
        view = View.of_new_buffer(port.term.dtype, port.term.shape, Storage.INPUT, order)
        self._views[port.term] = view
        return view if isinstance(port, TensorPort) else FloatInput(view)

    def add_output(self, result: Result) -> View | Size:
        if not isinstance(result, TensorPort):
            return result
        source, term = self.operand_of(result.term), result.term
        target = View.of_new_buffer(term.dtype, term.shape, Storage.OUTPUT, result.layout.order)
        if isinstance(source, View) and source.buffer.storage is Storage.SCRATCH:
            adopted = View(source.buffer, target.shape, target.strides)
            is_whole = source.offset == 0 and source.buffer.length == term.numel
            if is_whole and all(source.strides[a] == target.strides[a] for a in source.long_axes):
                source.buffer.storage = Storage.OUTPUT
                return adopted
        return self.builder.copy(source, target)

    def run_body(self, index: Symbol | None) -> None:
        for term in self._bodies.get(index, ()):
            if isinstance(term.op, Loop):
                self._loop_results[term] = self._loop(term, term.op)
            elif isinstance(term.op, LoopResult):
                self._views[term] = self._loop_results[term.operands[0]][term.op.position]
            elif not is_leaf(term):
                self._views[term] = self.placement.moved_home(term, self.view_of(term))

    def _translate(self, term: Term) -> View:
        if is_leaf(term):
            return View.of_weight(term)
        if (formula := formula_of(term.op)) is not None:
            return self.map(formula, term)
        return _RULES[type(term.op)](self, term, term.op)

    def map(self, formula: statements.Formula, term: Term, declines_for: str | None = None) -> View:
        operands = [self.operand_of(x) for x in term.operands]
        return self.builder.map(formula, operands, term.dtype, term.shape, declines_for)

    def _loop(self, term: Term, loop: Loop) -> list[View]:
        builder, index = self.builder, size_of(loop.index)
        carried, updates, collected = loop.parts(term.operands)
        homes = [self._carry(loop, *pair) for pair in zip(carried, updates, strict=True)]
        lists = [builder.allocate(x.dtype, (loop.count, *x.shape)) for x in collected]
        outer_steps, builder.steps = builder.steps, []
        self.open_loops.append(loop.index)
        outer_views = dict(self._views)  # what the body makes of outer terms is gone after it
        self.run_body(loop.index)
        places = [home.updated for home in homes]
        places += [items.selected(0, index) for items in lists]
        for x, place in zip([*updates, *collected], places, strict=True):
            if (source := self.operand_of(x)) != place:
                builder.copy(source, place)
        conditions = self._conditions.of_loop(loop.index)
        indices = {s for size in conditions for s in symbols_of(size) if s.is_loop_index}
        require(indices <= set(self.open_loops), "a loop's bounds depend on a loop around it")
        self.open_loops.pop()
        self._views = outer_views
        body, builder.steps = builder.steps, outer_steps
        results = [*(home.final for home in homes), *lists]
        buffers, goes_on = frozenset(x.buffer for x in results), places[0] if loop.stops else None
        builder.steps.append(
            statements.Loop(loop.index, loop.count, body, conditions, buffers, goes_on)
        )
        return results

    def _carry(self, loop: Loop, old: Term, new: Term) -> _Home:
        """It has two copies, of which an iteration reads one and writes the other.

        But one is enough for a tensor that only has more put at its end, as a cache has.
        """
        op = old.op
        assert isinstance(op, Carried)
        index, first = size_of(loop.index), op.shape_after(0, old)
        grows_in_place = bool(appended_parts(old, new))
        copies = self.builder.allocate(
            old.dtype, (2 - grows_in_place, *op.shape_after(loop.count, old))
        )

        def version(trips: Size, shape: Shape) -> View:
            return replace(copies.selected(0, 0 if grows_in_place else trips % 2), shape=shape)

        if 0 not in first:
            self.builder.copy(self.operand_of(old.operands[0]), version(0, first))
        self._views[old], updated = version(index, old.shape), version(index + 1, new.shape)
        if grows_in_place:
            self.placement.settle(new, updated)
        # After a loop that stops, its index counts the iterations.
        return _Home(updated, version(index if loop.stops else loop.count, copies.shape[1:]))


def reducer_for(combiner: Elementwise, term: Term, count: Size) -> Reducer:
    formula = formula_of(combiner)
    assert formula is not None
    is_long = combiner == add and not (isinstance(count, int) and count <= _SHORT_SUM)
    return Reducer(formula, neutral(combiner, term.dtype), is_long)


@translates(terms.Literal)
def _literal(t: Translator, term: Term, op: terms.Literal) -> View:
    return t.builder.copy(Literal(op.value, term.dtype), t.builder.allocate(term.dtype, ()))


@translates(Convert)
def _convert(t: Translator, term: Term, op: Convert) -> View:
    return t.map(conversion(term.operands[0].dtype, op.dtype), term)


@translates(Check)
def _check(t: Translator, term: Term, op: Check) -> View:
    return t.map(first, term, op.reason)


def first(x: Any, holds: Any) -> Any:
    return x


@translates(Iota)
def _iota(t: Translator, term: Term, op: Iota) -> View:
    return t.builder.map(
        identity, [View.of_new_buffer(INT64, term.shape, Storage.POSITIONS)], INT64, term.shape
    )


@translates(Reshape)
def _reshape(t: Translator, term: Term, op: Reshape) -> View:
    source = t.view_of(term.operands[0])
    return t.placement.reshaped_at_home(term, source) or t.builder.reshape(source, term.shape)


@translates(Transpose)
def _transpose(t: Translator, term: Term, op: Transpose) -> View:
    return t.view_of(term.operands[0]).with_axes(op.order)


@translates(Broadcast)
def _broadcast(t: Translator, term: Term, op: Broadcast) -> View:
    return t.view_of(term.operands[0]).broadcast_to(term.shape)


@translates(Slice)
def _slice(t: Translator, term: Term, op: Slice) -> View:
    return t.view_of(term.operands[0]).sliced(op.axis, op.start, op.count, op.step)


@translates(Unfold)
def _unfold(t: Translator, term: Term, op: Unfold) -> View:
    source = t.view_of(term.operands[0])
    starts = source.sliced(op.axis, 0, term.shape[op.axis], op.step)
    return starts.with_new_axis(source.rank, op.taps, source.strides[op.axis] * op.dilation)


@translates(Concat)
def _concat(t: Translator, term: Term, op: Concat) -> View:
    return _join(t, term, term.operands)


@translates(Pad)
def _pad(t: Translator, term: Term, op: Pad) -> View:
    whole = rest = _join(t, term, term.operands[:1])
    fill = t.operand_of(term.operands[1])
    for axis, (before, after) in enumerate(op.amounts):
        size = term.operands[0].shape[axis]
        for start, count in ((0, before), (before + size, after)):
            if count != 0:
                t.builder.copy(fill, rest.sliced(axis, start, count))
        rest = rest.sliced(axis, before, size)
    return whole


def _join(t: Translator, term: Term, parts: Sequence[Term]) -> View:
    sources = [t.operand_of(part) for part in parts]
    views = [x for x in sources if isinstance(x, View)]
    whole = t.placement.memory_of(term, views[0].axis_order if views else None)
    for source, place in zip(sources, t.placement.places_in(term), strict=True):
        if source != place:
            t.builder.copy(source, place)
    return whole


@translates(Reduce)
def _reduce(t: Translator, term: Term, op: Reduce) -> View:
    source = t.view_of(term.operands[0])
    count = product(source.shape[axis] for axis in op.axes)
    return t.builder.reduce(reducer_for(op.combiner, term, count), source, op.axes)


@translates(Scan)
def _scan(t: Translator, term: Term, op: Scan) -> View:
    source = t.view_of(term.operands[0])
    order = [*(axis for axis in source.memory_order if axis != op.axis), op.axis]
    reducer = reducer_for(op.combiner, term, 1)._replace(widens=True)
    target = t.builder.allocate(term.dtype, term.shape, order)
    return t.builder.append(Running(target, (source,), frozenset(), reducer), order)
