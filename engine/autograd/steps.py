"""The graph that a tape records, and the pass that goes back through it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import DType, Tensor
from ..prims.elementwise import convert, widen
from .formulas import Formula

_serials = itertools.count()


class Variable:
    """A tensor as it was at one time. It holds no values, so the tensor is freed as usual."""

    __slots__ = ("grad", "keeps_grad", "place", "requires_grad", "step")

    def __init__(self, step: Step | None, place: int, requires_grad: bool) -> None:
        self.step, self.place = step, place  # which of its outputs; a leaf has no step
        self.requires_grad = requires_grad  # it comes from a tensor that the model marked
        self.keeps_grad = step is None
        self.grad: Tensor | None = None


class Step:
    """One call of a formula. `inputs` has the variable, if any, of each argument."""

    __slots__ = ("__weakref__", "_marked", "arguments", "formula", "inputs", "serial")

    def __init__(
        self, formula: Formula, arguments: list[Any], inputs: Sequence[Variable | None]
    ) -> None:
        self.formula, self.arguments, self.serial = formula, arguments, next(_serials)
        self.inputs = inputs
        self._marked = 0
        for place, variable in enumerate(inputs):
            if variable is not None and variable.requires_grad:
                self._marked |= 1 << place

    def sources_of(self, place: int) -> int:
        """A bit for each argument, and then each other output, that this output depends on."""
        sources = self.formula.sources
        return (1 << len(self.inputs)) - 1 if sources is None else sources[place]

    def output(self, place: int) -> Variable:
        return Variable(self, place, bool(self._marked & self.sources_of(place)))


class Cotangent(NamedTuple):
    value: Tensor
    variable: Variable | None  # under `create_graph`


def steps_behind(outputs: Collection[Variable]) -> list[Step]:
    """In the order in which they ran."""
    found = {variable.step for variable in outputs if variable.step}
    pending = list(found)
    while pending:
        for variable in pending.pop().inputs:
            if variable is not None and (step := variable.step) and step not in found:
                found.add(step)
                pending.append(step)
    return sorted(found, key=attrgetter("serial"))


class BackwardPass:
    """Finds the cotangents of `targets`. With `recorded`, it adds its own steps to that list."""

    def __init__(self, targets: Collection[Variable], recorded: list[Step] | None) -> None:
        self.found: dict[Variable, Cotangent] = {}
        self._targets, self._recorded = set(targets), recorded
        self._targets_of: dict[Step | None, list[Variable]] = {}
        for target in self._targets:
            self._targets_of.setdefault(target.step, []).append(target)
        self._pending: dict[Step, dict[int, Cotangent]] = {}

    def run(self, seeds: Sequence[tuple[Variable, Cotangent]]) -> None:
        steps = steps_behind([variable for variable, _ in seeds])
        leads = self._leads_to_targets(steps)
        for variable, seed in seeds:
            self._accumulate(variable, seed)
        for step in reversed(steps):
            if given := self._pending.pop(step, None):
                self._go_through(step, given, leads[step])

    def _leads_to_targets(self, steps: list[Step]) -> dict[Step, int]:
        """For each step, a bit for each argument and output that is a target or comes from one."""
        leads: dict[Step, int] = {}
        targets = self._targets
        for step in steps:
            bits = 0
            for place, x in enumerate(step.inputs):
                if x and (x in targets or (x.step and leads[x.step] & x.step.sources_of(x.place))):
                    bits |= 1 << place
            for target in self._targets_of.get(step, ()):
                bits |= 1 << (len(step.inputs) + target.place)
            leads[step] = bits
        return leads

    def _go_through(self, step: Step, given: dict[int, Cotangent], leads: int) -> None:
        count, targets = len(step.inputs), self._targets_of.get(step, ())
        self.found.update((x, given[x.place]) for x in targets if x.place in given)
        sources = 0
        for place in given:
            sources |= step.sources_of(place)
        if not (wanted := _places_in(sources & leads)):
            return
        places = tuple(sorted(place for place, seed in given.items() if seed.value.size))
        places = places or tuple(given)  # only a `Trivial` formula has none but empty outputs
        seeds = [given[place] for place in places]
        arguments = [*step.arguments, *[seed.value for seed in seeds]]
        inputs = [*step.inputs, *[seed.variable for seed in seeds]]
        results = self._apply(step.formula.derivative(places, wanted), arguments, inputs)
        for place, result in zip(wanted, results, strict=True):
            if result is None and place < count and not step.arguments[place].size:
                result = Cotangent(step.arguments[place], None)  # `cat` left it out
            if result is None:
                continue
            if place >= count:  # other outputs of a group come from this one
                self.found.update((x, result) for x in targets if x.place == place - count)
            elif variable := step.inputs[place]:
                self._accumulate(variable, result)

    def _apply(
        self, formula: Formula, arguments: list[Any], inputs: Sequence[Variable | None]
    ) -> list[Cotangent | None]:
        results = formula(arguments)
        if self._recorded is None:
            return [None if x is None else Cotangent(x, None) for x in results]
        self._recorded.append(step := Step(formula, arguments, inputs))
        return [None if x is None else Cotangent(x, step.output(i)) for i, x in enumerate(results)]

    def _accumulate(self, variable: Variable, part: Cotangent) -> None:
        sums: dict[Any, Cotangent] = self.found
        key: Any = variable
        if variable.step is not None:
            sums, key = self._pending.setdefault(variable.step, {}), variable.place
        sums[key] = summed([sums[key], part], self._recorded) if key in sums else part


def summed(parts: Sequence[Cotangent], recorded: list[Step] | None) -> Cotangent:
    """One or two of them, as a new array."""
    first, *rest = values = [part.value for part in parts]
    value = np.asarray(first + rest[0]) if rest else first.copy()
    if recorded is None:
        return Cotangent(value, None)
    formula = _sum_formula(first.dtype, first.ndim, len(parts))
    recorded.append(step := Step(formula, values, [part.variable for part in parts]))
    return Cotangent(value, step.output(0))


@cache
def _sum_formula(dtype: DType, rank: int, count: int) -> Formula:
    def build(parts: Sequence[Any]) -> list[Any]:
        return [convert(sum(map(widen, parts[1:]), widen(parts[0])), dtype)]

    return Formula("a sum of gradients", build, None)


@lru_cache(maxsize=1024)
def _places_in(bits: int) -> tuple[int, ...]:
    return tuple(place for place in range(bits.bit_length()) if bits >> place & 1)
