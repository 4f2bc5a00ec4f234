"""Compiles a decoding loop, and makes the model's own values of what the compiled loop leaves.

Tensors and lists that grow are written to arrays with room for so many iterations. A call that
needs more starts again with more room, which later calls then get at once.
"""

from collections.abc import Callable, Generator, Sequence
from functools import reduce
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...backends.protocol import MISFIT, CompiledGroup, Declined
from ...ir import Node, Value, constant_of, is_constant
from ...ir.dtypes import INT64
from ...ir.refusal import Refusal, require
from ...ir.sizes import Polynomial, size_of, varies_in_loop
from ...ops.collected import collect
from ...prims.computation import Computation, Layout, TensorPort
from ...prims.elementwise import checked, select
from ...prims.loops import Carried, Growing, appended_parts, finish_loop
from ...prims.lower import Number
from ...prims.lower.operands import as_own_term
from ...prims.term import Term, literal
from ...prims.views import broadcast
from ..profiles import loop_key
from ..regions import Survey
from .paths import BodyTracer, Cell, Path, kept_tensors
from .ports import Getter
from .state import Steady, trace_steadily

_FIRST_ROOM, _AMPLE_ROOM, _MORE_ROOM = 250, 1 << 20, 4  # in iterations; the last is a factor
_TOO_SHORT = "the loop ends before the iterations that were compiled"


class Outcome(NamedTuple):
    """Of one call."""

    inputs: Sequence[Any]
    results: Sequence[Any]
    trips: int


Maker = Callable[[Outcome], Any]


def compile_decoding_loop(loop: Node, survey: Survey) -> tuple[CompiledGroup, list[Value]]:
    """The group, which gives all the outputs of `loop`, and the inputs that it takes."""
    profile = survey.profiles.get(loop_key(loop))
    if profile is None or profile.loop_inputs is None:
        raise Refusal("it did not run while profiling")
    minds_layout = any(map(survey.aliases.layout_matters, kept_tensors(loop)))
    require(not minds_layout, "strides that are not known matter to a later node")
    tracer = BodyTracer(loop, profile.loop_inputs, survey)
    with tracer.conditions.in_force():
        group = _Group(loop, tracer, trace_steadily(tracer, profile.value), survey)
    return group.run, tracer.inputs


class _Group:
    def __init__(self, loop: Node, tracer: BodyTracer, steady: Steady, survey: Survey) -> None:
        self._ports, self._cells = tracer.ports, tracer.cells
        self._count, self._starts = (_getter(value, tracer) for value in loop.inputs[:2])
        self._ahead = int(steady.first is not None)
        self._plan = plan = _Plan(steady, tracer.ports.origins)
        self._targets = [self._ports.origins[x] for x in steady.buffers]
        self._room = _FIRST_ROOM if plan.grows else _AMPLE_ROOM
        count = tracer.conditions.new_size(2 * steady.index.example)
        ports = [TensorPort(x, Layout(tuple(range(x.ndim)))) for x in plan.results(count)]
        computation = Computation([*self._ports.ports, count], ports, tracer.conditions, True)
        for term in computation.terms():
            reason = None if term.is_known else survey.backend.refusal(term)
            require(reason is None, reason or "")
        self._compiled = survey.backend.lower(computation).compile()

    def run(self, *inputs: Any) -> Generator[None, None, Any]:
        count = self._count(inputs) - self._ahead
        if count < 1 or not self._starts(inputs):
            return Declined(_TOO_SHORT)
        if (arguments := self._ports.arguments_for(inputs)) is None:
            return MISFIT
        if not self._ports.can_write(inputs, self._plan.written):
            return Declined("a tensor that it writes is read-only, or overlaps another")
        room = self._room
        while True:
            results = yield from self._compiled(*arguments, min(count, room))
            if isinstance(results, Declined):
                return results
            goes_on, trips, ending = (result.item() for result in results[:3])
            if not goes_on or trips == count:
                self._room = max(self._room, min(room, 2 * trips))
                return self._outputs(Outcome(inputs, results, trips), ending)
            room *= _MORE_ROOM

    def _outputs(self, outcome: Outcome, ending: int) -> tuple[Any, ...]:
        carried, contents, buffers, added = self._plan.endings[ending](outcome)
        for get, written in zip(self._targets, buffers, strict=True):
            if written is not (target := get(outcome.inputs)):
                np.copyto(target, written)
        lists: dict[Cell, Any] = {}
        for place, cell in enumerate(self._cells):
            if not cell.grows:
                lists[cell] = outcome.inputs[cell.place or 0]
                lists[cell][:] = contents[place]
                continue
            items = [*self._plan.earlier_items[place](outcome), *added[place]]
            if cell.place is None:
                lists[cell] = reduce(collect, items, None)
            else:
                lists[cell] = outcome.inputs[cell.place]
                lists[cell] += items
        return tuple(lists[x] if isinstance(x, Cell) else x for x in carried)


def _getter(value: Value, tracer: BodyTracer) -> Getter:
    held = constant_of(value)
    return (lambda _: held) if is_constant(value) else itemgetter(tracer.place_of(value))


class _Plan:
    """Which terms the loop must give, and how the state is made of them for each way it can end.

    The first three results say whether it would go on, how often it ran, and how it ended.
    """

    def __init__(self, steady: Steady, origins: dict[Term, Getter]) -> None:
        self._steady, self._origins, index = steady, origins, steady.index
        self._updates: dict[Term, Term] = {}
        self.written: set[Term] = set()  # inputs
        self._collected: list[Term] = []
        self._wanted: dict[tuple[str, Term], int] = {}  # each result's place
        exits = [path for path in steady.others if path.goes_on is not None]
        goes_on, ending, start = steady.onward.holds, literal(0, INT64), literal(0, INT64)
        for number, path in enumerate(exits, 1):
            ending = select(path.holds, literal(number, INT64), ending)
        if len(exits) < len(steady.others):
            goes_on = checked(goes_on, goes_on | (ending > 0), "it raises an error")
        if steady.first:
            start = checked(start, steady.first.holds, _TOO_SHORT)
        self._last_of(goes_on)
        self._last_of(literal(size_of(index) + 1, INT64), start)
        self._last_of(ending)
        self._updates |= steady.updates
        for new in steady.updates.values():
            self._wanted.setdefault(("last", new), len(self._wanted))
        self.endings = [self._ending(path) for path in (steady.onward, *exits)]
        firsts = steady.first.added if steady.first else [[] for _ in steady.onward.added]
        self.earlier_items = list(map(self._earlier_items, firsts, steady.onward.added))
        self.grows = bool(self._collected) or any(isinstance(x.op, Growing) for x in self._updates)

    def results(self, count: Any) -> list[Term]:
        carried, updates = list(self._updates), list(self._updates.values())
        ends = finish_loop(self._steady.index, count, carried, updates, self._collected, stops=True)
        keys = [*(("last", x) for x in updates), *(("all", x) for x in self._collected)]
        found = dict(zip(keys, ends, strict=True))
        return [found.get(key, key[1]) for key in self._wanted]

    def _result(self, kind: str, term: Term) -> Maker:
        place = self._wanted.setdefault((kind, term), len(self._wanted))
        return lambda outcome: outcome.results[place]

    def _last_of(self, term: Term, initial: Term | None = None) -> Maker:
        if ("last", term) not in self._wanted:
            require(not any(map(varies_in_loop, term.shape)), "a size changes in its loop")
            require(0 not in term.shape, "a result is empty")
            initial = broadcast(literal(0, term.dtype), term.shape) if initial is None else initial
            self._updates[Carried(self._steady.index, -1 - len(self._updates))(initial)] = term
        return self._result("last", term)

    def _ending(self, path: Path) -> Maker:
        """Of a list that grows, the state has only what the body reads."""
        carried, contents, buffers = path.state
        cells = zip(contents, self._steady.cells, strict=True)
        contents = [None if cell.grows else items for items, cell in cells]
        pairs = zip(self._steady.buffers, buffers, strict=True)
        self.written |= {buffer for buffer, end in pairs if end is not buffer}
        return self._maker([carried, contents, buffers, path.added], self._final)

    def _maker(self, held: Any, of_term: Callable[[Term], Maker]) -> Maker:
        if type(held) in (list, tuple):
            kind, makers = type(held), [self._maker(item, of_term) for item in held]
            return lambda outcome: kind([make(outcome) for make in makers])
        if isinstance(held, Number | Polynomial):
            make = of_term(as_own_term(held))
            return lambda outcome: make(outcome).item()
        if not isinstance(held, Term):
            require(
                held is None or isinstance(held, int | float | str | Cell), "it keeps an object"
            )
            return lambda _: held
        get = self._origins.get(held)
        return (lambda outcome: get(outcome.inputs)) if get else of_term(held)

    def _final(self, term: Term) -> Maker:
        for old, new in self._steady.updates.items():
            if not isinstance(old.op, Growing):
                continue
            if term is new:
                return self._prefix(old.op, new, 0)
            parts = appended_parts(old, term)
            if (parts or term.op == old.op) and appended_parts(old, new):
                makers, axis = (
                    [self._prefix(old.op, new, 1), *map(self._last_of, parts)],
                    old.op.axis,
                )
                return lambda outcome: np.concatenate([make(outcome) for make in makers], axis)
        return self._last_of(term)

    def _prefix(self, op: Growing, update: Term, steps_back: int) -> Maker:
        """The tensor as it was after the last iteration, or before it."""
        whole = self._result("last", update)
        length = self._last_of(literal(update.shape[op.axis] - steps_back * op.step, INT64))
        before = (slice(None),) * op.axis
        return lambda outcome: whole(outcome)[(*before, slice(length(outcome).item()))].copy()

    def _earlier_items(self, first: list[Any], each: list[Any]) -> Maker:
        """All that a list gained but for the last iteration's."""
        make_first = self._maker(first, lambda term: self._result("once", term))
        make_rows = self._column(each)
        return lambda outcome: [*make_first(outcome), *chain.from_iterable(make_rows(outcome))]

    def _column(self, held: Any) -> Maker:
        """What it was in each iteration but the last."""
        if type(held) in (list, tuple) and held:
            kind, makers = type(held), list(map(self._column, held))
            return lambda outcome: map(kind, zip(*(make(outcome) for make in makers), strict=True))
        if not isinstance(held, Number | Polynomial | Term) or held in self._origins:
            make = self._maker(held, self._last_of)
            return lambda outcome: [make(outcome) for _ in range(outcome.trips - 1)]
        term = held if isinstance(held, Term) else as_own_term(held)
        require(not any(map(varies_in_loop, term.shape)), "a size changes in its loop")
        self._collected.append(term)
        rows = self._result("all", term)
        split: Any = _rows if term is held else np.ndarray.tolist
        return lambda outcome: split(rows(outcome)[: outcome.trips - 1])


def _rows(stacked: Any) -> list[Any]:
    """They keep no room alive that the loop did not use."""
    used = stacked.copy()
    return [used[row, ...] for row in range(len(used))]
