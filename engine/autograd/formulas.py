"""What a step on the tape computed, in a form that can be differentiated and run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import UnsupportedOperatorError
from ..ir.conditions import Conditions
from ..ir.dtypes import Tensor
from ..ir.refusal import Refusal, require
from ..prims.sources import Parameter
from ..prims.term import Term, walk
from .boundaries import without_boundaries
from .reverse import gradients
from .variants import Build, Compiler, Results, Sizes, Variants

_PROGRAMS_KEPT = 4


class Formula:
    """A function of tensors and ints, whose tensors keep their dtypes and ranks.

    `build` gets terms and sizes for them, and gives a term for each output, or None for one that
    does not exist. For each output, `sources` has a bit for every argument that it depends on, and
    then for every output. Without it, all depend on all the arguments.
    """

    def __init__(
        self,
        name: str,
        build: Build,
        compiler: Compiler | None,
        sources: Sequence[int] | None = None,
    ) -> None:
        self.name, self.build, self.sources = name, build, sources
        self.compiler = compiler
        self._derivatives: dict[tuple[tuple[int, ...], tuple[int, ...]], Formula] = {}
        self._programs: dict[Sizes, Callable[[Sequence[Any]], Results]] = {}
        self._variants = compiler and Variants(name, build, compiler)

    def derivative(self, given: tuple[int, ...], wanted: tuple[int, ...]) -> Formula:
        """Takes the arguments and then the cotangents of the `given` outputs. It gives those at
        the places `wanted`, which count the arguments and then the outputs."""
        if (known := self._derivatives.get((given, wanted))) is not None:
            return known
        build_outputs = self.build

        def build(arguments: Sequence[Any]) -> list[Term | None]:
            own, seeds = arguments[: -len(given)], arguments[-len(given) :]
            outputs: Any = build_outputs(own)
            require(all(isinstance(outputs[i], Term) for i in given), "a result has no lowering")
            ends = [*own, *outputs]
            return gradients([outputs[i] for i in given], seeds, [ends[i] for i in wanted])

        formula = Formula(self.name, build, self.compiler)
        return self._derivatives.setdefault((given, wanted), formula)

    def __call__(self, arguments: Sequence[Any]) -> Results:
        """A result may be a view of an argument."""
        sizes = tuple([x if type(x) is int else x.shape for x in arguments])
        if self._variants and (results := self._variants.run(arguments, sizes)) is not None:
            return results
        if (program := self._programs.get(sizes)) is None:
            if len(self._programs) >= _PROGRAMS_KEPT:
                self._programs = {}
            program = self._programs[sizes] = self._program_for(arguments)
        return program(arguments)

    def _program_for(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], Results]:
        try:
            with Conditions().in_force():
                terms = [
                    x if type(x) is int else Parameter(place, x.dtype, x.shape)()
                    for place, x in enumerate(arguments)
                ]
                return _on_numpy(self.build(terms))
        except Refusal as reason:
            raise UnsupportedOperatorError(
                f"the gradient of {self.name} is not supported: {reason}"
            ) from None


def _on_numpy(outputs: Sequence[Term | None]) -> Callable[[Sequence[Any]], Results]:
    roots = without_boundaries([x for x in outputs if x is not None])
    order = list(walk(roots))
    uses = Counter([*roots, *(x for term in order for x in term.operands)])
    steps = []
    for term in order:
        uses.subtract(term.operands)
        steps.append((term, [x for x in set(term.operands) if not uses[x]]))

    def run(arguments: Sequence[Any]) -> Results:
        values: dict[Term, Tensor] = {}
        for term, spent in steps:
            if isinstance(term.op, Parameter):
                values[term] = arguments[term.op.position]
            else:
                values[term] = np.asarray(term.op.evaluate(*[values[x] for x in term.operands]))
            for x in spent:
                del values[x]
        results = map(values.__getitem__, roots)
        return [None if output is None else next(results) for output in outputs]

    return run


class Trivial(Formula):
    """Of a call on empty tensors, which terms cannot be: each output is an argument, or zeros.

    For each, `copies` has that argument's place, and `likes` that of one with its dtype and shape.
    """

    def __init__(self, count: int, copies: Sequence[int | None], likes: Sequence[int] = ()) -> None:
        super().__init__("an empty tensor", lambda _: (), None)
        self._count, self._copies, self._likes = count, copies, likes

    def derivative(self, given: tuple[int, ...], wanted: tuple[int, ...]) -> Formula:
        seeds = {self._copies[output]: place for place, output in enumerate(given, self._count)}
        return Trivial(self._count + len(given), [seeds.get(place) for place in wanted], wanted)

    def __call__(self, arguments: Sequence[Any]) -> Results:
        pairs = zip(self._copies, self._likes, strict=True)
        return [np.zeros_like(arguments[like]) if i is None else arguments[i] for i, like in pairs]
