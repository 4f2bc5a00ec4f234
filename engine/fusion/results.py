"""Which terms a group must give, and how the region's outputs are made of them.

A group's results are new arrays. So where an output shares memory with an input, a constant or
another output, NumPy takes its views again, from the array that they all share.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..backends.resident import to_host
from ..ir import Value
from ..ir.context import KernelContext
from ..ir.refusal import require
from ..ir.sizes import Polynomial, example_of, require_same
from ..ops.quantized.tensor import with_quantizer
from ..prims.computation import Layout, Result, TensorPort
from ..prims.lower import Number
from ..prims.lower.calls import Origin, leaves
from ..prims.lower.operands import Quantized
from ..prims.term import Term
from ..prims.weights import evaluated
from .regions import Region

# Gives one value from the group's inputs, its results and the values before.
Step = Callable[[Sequence[Any], Sequence[Any], list[Any]], Any]


@dataclass(frozen=True)
class Assembly:
    steps: Sequence[Step]
    outputs: Sequence[int]  # places among the steps
    # By output, the position of a result that becomes it untouched, and that no other step reads.
    untouched: Mapping[int, int]

    def __call__(self, results: Sequence[Any], *inputs: Any) -> list[Any]:
        made: list[Any] = []
        for step in self.steps:
            made.append(step(inputs, results, made))
        return [made[place] for place in self.outputs]


def plan_results(region: Region) -> tuple[list[Result], Assembly | None]:
    """There is no assembly where the results are the outputs."""
    planner = _Planner(region)
    outputs = [planner.place_of(region.values[value]) for value in region.outputs]
    sole = planner.sole_results()
    untouched = {offset: sole[place] for offset, place in enumerate(outputs) if place in sole}
    is_direct = outputs == list(range(len(planner.steps))) and len(outputs) == len(planner.results)
    return planner.results, None if is_direct else Assembly(planner.steps, outputs, untouched)


class _Planner:
    def __init__(self, region: Region) -> None:
        self.results: list[Result] = []
        self.steps: list[Step] = []
        self._region, self._aliases = region, region.survey.aliases
        self._places: dict[Term, int] = {}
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
        self._sharers = Counter(region.lowering.views_behind(term)[-1] for term in outputs)

    def place_of(self, held: Any) -> int:
        if isinstance(held, Term):
            self._reads[held] += 1
            if held not in self._places:
                self._places[held] = self._place_of_tensor(held)
            return self._places[held]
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
        if isinstance(held, list | tuple):
            places, kind = list(map(self.place_of, held)), type(held)
            return self._add(lambda inputs, results, made: kind(made[place] for place in places))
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
            return self._add(
                partial(_view_again, origin, list(map(self.place_of, origin.arguments)))
            )
        require(0 not in term.shape, "a result is empty")
        return self._add_result(TensorPort(term, self._layout_of(term)))

    def _layout_matters(self, term: Term) -> bool:
        values = [*self._names.get(term, ()), *filter(None, [self._outputs.get(term)])]
        return any(map(self._aliases.layout_matters, values))

    def _layout_of(self, term: Term) -> Layout:
        if self._layout_matters(term):
            for size in term.shape:  # the profile does not show where such an axis lies
                if example_of(size) == 1:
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


def _view_again(
    origin: Origin, places: list[int], inputs: Any, results: Any, made: list[Any]
) -> Any:
    context = [KernelContext()] if origin.operator.takes_context else []
    view = origin.operator.kernel(*context, *(made[place] for place in places))
    return view if origin.place is None else view[origin.place]
