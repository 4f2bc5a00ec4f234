"""Which terms a group must give, and how the region's outputs are made of them.

A group's results are new arrays. So where an output shares memory with an input, a constant or
another output, NumPy takes its views again, from the array that they all share.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..backends.resident import to_host
from ..ir import Value
from ..ir.context import KernelContext
from ..ir.refusal import require
from ..ir.sizes import Polynomial, Size, example_of, require_same
from ..ops.quantized.tensor import with_quantizer
from ..prims.computation import Layout, Result, TensorPort
from ..prims.lower import Number
from ..prims.lower.calls import Origin, leaves
from ..prims.lower.operands import Nested, Quantized
from ..prims.term import Term
from ..prims.views import Transpose
from ..prims.weights import evaluated
from .regions import Given, Region

# Gives one value from the group's inputs, its results and the values before.
Step = Callable[[Sequence[Any], Sequence[Any], list[Any]], Any]


@dataclass(frozen=True)
class Assembly:
    steps: Sequence[Step]
    outputs: Sequence[int]  # places among the steps
    # By output, the position of a result that becomes it untouched, and that no other step reads.
    untouched: Mapping[int, int]
    given: Sequence[Value]  # that it takes after the group's inputs
    effects: int  # how many of the last steps change something

    def __call__(self, results: Sequence[Any], *inputs: Any) -> list[Any]:
        made: list[Any] = []
        for step in self.steps:
            made.append(step(inputs, results, made))
        return [made[place] for place in self.outputs]


def plan_results(region: Region) -> tuple[list[Result], Assembly | None]:
    """There is no assembly where the results are the outputs."""
    planner = _Planner(region)
    outputs = [planner.place_of(region.values[value]) for value in region.outputs]
    outputs += map(planner.place_of, region.hidden_outputs)
    for check in region.checks:
        planner.place_of(check)
    effects = planner.add_effects()
    sole = planner.sole_results()
    untouched = {offset: sole[place] for offset, place in enumerate(outputs) if place in sole}
    is_direct = outputs == list(range(len(planner.steps))) and len(outputs) == len(planner.results)
    assembly = Assembly(planner.steps, outputs, untouched, planner.given, effects)
    return planner.results, None if is_direct else assembly


class _Planner:
    def __init__(self, region: Region) -> None:
        self.results: list[Result] = []
        self.steps: list[Step] = []
        self.given: list[Value] = []
        self._containers: dict[int, int] = {}  # places by `id`, since one may have several names
        self._region, self._aliases = region, region.survey.aliases
        self._places: dict[Term, int] = {}
        self._refreshes: list[Step] = []  # of views that are taken before their input is written
        self._reads: Counter[Term] = Counter()
        self._names: dict[Term, list[Value]] = {}
        for value, held in region.values.items():
            if isinstance(held, Term):
                self._names.setdefault(held, []).append(value)
        ports = enumerate(region.inputs.ports.values())
        self._inputs = {port.term: place for place, port in ports if isinstance(port, TensorPort)}
        outputs = {
            x: v for v in region.outputs for x in leaves(region.values[v]) if isinstance(x, Term)
        }
        self._outputs = outputs
        stored = leaves([effect.arguments for effect in region.effects])
        leaving = {*outputs, *(x for x in stored if isinstance(x, Term))}
        self._sharers = Counter(region.lowering.views_behind(term)[-1] for term in leaving)

    def add_effects(self) -> int:
        """They come after all that can fail. Returns how many steps they take."""
        effects = [(e, list(map(self.place_of, e.arguments))) for e in self._region.effects]
        for effect, places in effects:
            if effect.check:
                self._add(partial(_call, effect.check, places[:1]))
        for effect, places in effects:
            self._add(partial(_call, effect.function, places))
        self.steps += self._refreshes
        return len(effects) + len(self._refreshes)

    def place_of(self, held: Any) -> int:
        if isinstance(held, Term):
            self._reads[held] += 1
            if held not in self._places:
                self._places[held] = self._place_of_tensor(held)
            return self._places[held]
        require(not isinstance(held, Nested), "a nested tensor would leave it")
        if isinstance(held, Given):
            position = len(self._region.inputs.ports) + len(self.given)
            self.given.append(held.value)
            return self._add(lambda inputs, *_: to_host(inputs[position]))
        if isinstance(held, Polynomial):
            return self._add_result(held)
        if isinstance(held, Quantized):
            place = self._add_result(TensorPort(held.term, Layout(tuple(range(held.term.ndim)))))
            return self._add(
                lambda inputs, results, made: with_quantizer(made[place], held.quantizer)
            )
        if isinstance(held, Number):
            place = self._add_result(TensorPort(held.term, Layout(())))
            return self._add(lambda inputs, results, made: made[place].item())
        require(type(held) in (list, tuple) or not isinstance(held, tuple), "its loop goes on")
        if isinstance(held, dict):
            if id(held) not in self._containers:
                entries = [(key, self.place_of(item)) for key, item in held.items()]
                self._containers[id(held)] = self._add(
                    lambda _, __, made: {k: made[p] for k, p in entries}
                )
            return self._containers[id(held)]
        if isinstance(held, list | tuple):
            if id(held) not in self._containers:
                places, kind = list(map(self.place_of, held)), type(held)
                self._containers[id(held)] = self._add(
                    lambda _, __, made: kind(made[p] for p in places)
                )
            return self._containers[id(held)]
        return self._add(lambda *_: held)

    def sole_results(self) -> dict[int, int]:
        """By place, the position of each tensor result that was asked for just once."""
        terms = {r.term: i for i, r in enumerate(self.results) if isinstance(r, TensorPort)}
        return {self._places[term]: i for term, i in terms.items() if self._reads[term] == 1}

    def _place_of_tensor(self, term: Term) -> int:
        region = self._region
        if term in self._inputs:
            position = self._inputs[term]
            return self._add(lambda inputs, *_: to_host(inputs[position]))
        if term in region.constants:
            return self.place_of(evaluated(term))
        root = region.lowering.views_behind(term)[-1]
        is_outer = root in self._inputs or root in region.constants
        if term is not root and (is_outer or self._sharers[root] > 1 or self._layout_matters(term)):
            origin = region.lowering.origins[term]
            places = list(map(self.place_of, origin.arguments))
            place = self._add(view_again := partial(_view_again, origin, places))
            if is_outer and region.lowering.contents(root) is not root:
                self._refreshes.append(partial(_refresh, view_again, places[0], place))
            return place
        require(0 not in term.shape, "a result is empty")
        contents = region.lowering.contents(term)
        return self._add_result(TensorPort(contents, self._layout_of(term)))

    @cached_property
    def _moved_sizes(self) -> set[Size]:
        """Of the axes that some view takes out of their order."""
        found: set[Size] = set()
        for view in self._region.lowering.origins:
            if isinstance(view.op, Transpose):
                order = view.op.order
                moved = (a for place, a in enumerate(order) if {*order[:place]} != {*range(a)})
                found.update(view.operands[0].shape[axis] for axis in moved)
        return found

    def _layout_matters(self, term: Term) -> bool:
        values = [*self._names.get(term, ()), *filter(None, [self._outputs.get(term)])]
        return any(map(self._aliases.layout_matters, values))

    def _layout_of(self, term: Term) -> Layout:
        for size in term.shape:  # the profile does not show where an axis of one element lies
            if example_of(size) == 1 and (self._layout_matters(term) or size in self._moved_sizes):
                require_same(size, 1)
        profiles = map(self._region.survey.by_value.get, self._names.get(term, ()))
        orders = (profile.layout.order for profile in profiles if profile and profile.layout)
        return Layout(next((o for o in orders if len(o) == term.ndim), tuple(range(term.ndim))))

    def _add_result(self, result: Result) -> int:
        position = len(self.results)
        self.results.append(result)
        return self._add(lambda inputs, results, made: results[position])

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1


def _call(
    function: Callable[..., Any], places: list[int], inputs: Any, results: Any, made: list[Any]
) -> Any:
    return function(*(made[place] for place in places))


def _view_again(
    origin: Origin, places: list[int], inputs: Any, results: Any, made: list[Any]
) -> Any:
    context = [KernelContext()] if origin.operator.takes_context else []
    view = origin.operator.kernel(*context, *(made[place] for place in places))
    return view if origin.place is None else view[origin.place]


def _refresh(
    view_again: Step, source: int, place: int, inputs: Any, results: Any, made: list[Any]
) -> None:
    """Strides may have made a copy of the view, as of `x.t().reshape(-1)`, which saw no write."""
    if not np.may_share_memory(made[place], made[source]):
        np.copyto(made[place], view_again(inputs, results, made))
