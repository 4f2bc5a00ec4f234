"""Runs a group's terms one by one. Each call only queues its kernels."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from ...ir.refusal import require
from ...ir.sizes import Size, Symbol, example_of, substituted
from ...prims.computation import Computation, FloatPort, Result, TensorPort
from ...prims.loops import Carried, Loop, bodies
from ...prims.sources import Parameter
from ...prims.term import Primitive, Term, walk
from ...prims.views import Broadcast
from ...prims.weights import Weight, shared_weight
from . import calls
from .accelerator import Accelerator
from .calls import HostNumber, function_of
from .checks import Checks
from .formulas import Formula
from .kernels import KERNELS

T = TypeVar("T")
Steps = Generator[None, None, T]  # pauses after each iteration of a loop
Sizes = Mapping[Symbol, int]


class _Step(NamedTuple):
    term: Term
    last_used: list[Term]


class Program:
    def __init__(self, computation: Computation, accelerator: Accelerator) -> None:
        self.computation = computation
        self.accelerator = accelerator
        self._terms = list(walk(computation.roots, _is_loaded))
        outliving = _outliving(computation.roots, self._terms)
        by_loop = bodies(computation.roots, _is_loaded)
        self.bodies = {index: _steps(terms, outliving) for index, terms in by_loop.items()}
        self._weights: dict[Term, Weight[torch.Tensor]] | None = None

    def load_weights(self) -> dict[Term, Weight[torch.Tensor]]:
        """They go to the device on the first call that finds room for them."""
        if self._weights is None:
            convolutions = calls.convolve, calls.convolve_relu
            filters = {t.operands[1] for t in self._terms if function_of(t) in convolutions}
            place, place_filters = self.accelerator.place, self.accelerator.place_filters
            self._weights = {
                term: shared_weight(term, place_filters if term in filters else place)
                for term in self._terms
                if _is_loaded(term) and not isinstance(term.op, HostNumber)
            }
        return self._weights

    def run(self, inputs: Sequence[Any], sizes: Sizes) -> Steps[list[Any]]:
        """Returns the results, and then each reason to decline with a flag that is true if not."""
        values: dict[Term, Any] = {term: w.held for term, w in self.load_weights().items()}
        values |= {t: t.op.value for t in self._terms if isinstance(t.op, HostNumber)}
        for port, argument in zip(self.computation.inputs, inputs, strict=True):
            if isinstance(port, TensorPort | FloatPort):
                values[port.term] = argument
        run = _Run(self, values, dict(sizes), Checks(self.accelerator.device))
        yield from run.body(None)
        verdicts = (item for pair in run.checks.passed.items() for item in pair)
        return [*map(run.result, self.computation.results), *verdicts]


@dataclass
class _Run:
    program: Program
    values: dict[Term, Any]
    sizes: dict[Symbol, int]
    checks: Checks

    def size(self, size: Size) -> int:
        return example_of(substituted(size, self.sizes))

    def body(self, index: Symbol | None) -> Steps[None]:
        values = self.values
        for term, last_used in self.program.bodies.get(index, ()):
            if isinstance(term.op, Loop):
                values[term] = yield from self._loop(term.op, term.operands)
            else:
                op, operands = term.op.with_sizes(self.size), [values[x] for x in term.operands]
                values[term] = self._queue(op, operands)
            for dead in last_used:
                del values[dead]

    def _queue(self, op: Primitive, operands: list[Any]) -> Any:
        if isinstance(op, Formula):
            return self.program.accelerator.compute(op, operands)
        return KERNELS[type(op)](self.checks, op, *operands)

    def _loop(self, loop: Loop, operands: Sequence[Term]) -> Steps[list[torch.Tensor]]:
        carried, updates, collected = loop.parts(operands)
        conditions = self.program.computation.conditions.of_loop(loop.index)
        current = [self.values[term.operands[0]] for term in carried]
        items: list[list[torch.Tensor]] = [[] for _ in collected]
        for iteration in range(self.size(loop.count)):
            self.sizes[loop.index] = iteration
            require(all(self.size(s) >= 0 for s in conditions), "a size in a loop is out of range")
            self.values.update(zip(carried, current, strict=True))
            yield from self.body(loop.index)
            current = [self.values[term] for term in updates]
            for so_far, term in zip(items, collected, strict=True):
                so_far.append(self.values[term])
            yield
        return [*current, *map(torch.stack, items)]

    def result(self, port: Result) -> Any:
        if not isinstance(port, TensorPort):
            return self.size(port)
        order = port.layout.order
        return (
            self.values[port.term].permute(order).contiguous().permute(np.argsort(order).tolist())
        )


def run_to_end(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


def _is_loaded(term: Term) -> bool:
    """A broadcast is cheaper to redo than to store."""
    return term.is_known and not isinstance(term.op, Broadcast)


def _outliving(roots: Sequence[Term], terms: Sequence[Term]) -> set[Term]:
    """The terms that are read after their own body has run, or from another."""
    across = (x for t in terms for x in t.operands if x.loops != t.loops or isinstance(t.op, Loop))
    return {*roots, *across}


def _steps(terms: Sequence[Term], outliving: set[Term]) -> list[_Step]:
    computed = (t for t in terms if not (_is_loaded(t) or isinstance(t.op, Parameter | Carried)))
    steps = {term: _Step(term, []) for term in computed}
    last_users = {x: step for term, step in steps.items() for x in term.operands}
    for x, step in last_users.items():
        if x in steps and x not in outliving:
            step.last_used.append(x)
    return list(steps.values())
