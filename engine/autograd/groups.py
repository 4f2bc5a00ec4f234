"""Puts the calls of a compiled group on the run's tape, each as one step.

The group saves nothing for its gradient, which works out again what it needs from the inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.context import KernelContext
from ..ir.sizes import Size, Symbol, as_symbol, substituted
from ..prims.computation import FloatPort, Input, TensorPort
from ..prims.sources import Parameter
from ..prims.term import Term
from .boundaries import rebuilt, stops_gradients
from .formulas import Formula
from .reverse import Flow
from .steps import Step
from .tape import Tape, as_handle
from .variants import Compiler


class Output(NamedTuple):
    tensor: Term
    contents: Term  # after any writes in the group
    base: Term  # the tensor that it views, or itself


class GroupStep:
    """The group gives these `outputs` after those that the graph has names for."""

    def __init__(self, ports: Sequence[Input], outputs: Sequence[Output]) -> None:
        self._ports, self._terms = ports, [output.contents for output in outputs]
        inputs = [port.term if isinstance(port, TensorPort) else None for port in ports]
        reach = Flow(self._terms).reach([*inputs, *self._terms])
        # `cat` leaves no trace of an empty tensor, whose gradient is yet more than None.
        empty = sum(1 << i for i, x in enumerate(inputs) if x is not None and 0 in x.shape)
        self._sources = [
            reach[x] & ~(1 << i) | empty for i, x in enumerate(self._terms, len(ports))
        ]
        places = {x: place for place, x in enumerate([*inputs, *(o.tensor for o in outputs)])}
        self._bindings = [
            (place, None if base is tensor else places.get(base))
            for place, (tensor, contents, base) in enumerate(outputs)
            if not stops_gradients(contents)
        ]

    @staticmethod
    def handles(results: Sequence[Any]) -> list[Any]:
        """What the assembly must get in the place of the group's results."""
        return list(map(as_handle, results))

    def recorder(self, compiler: Compiler | None) -> Callable[..., Sequence[Any]]:
        """Takes the context, the outputs and the inputs of a call, and gives the named outputs."""
        formula = Formula("a compiled group", self._build, compiler, self._sources)
        floats = [place for place, port in enumerate(self._ports) if isinstance(port, FloatPort)]
        count = len(self._terms)

        def record(context: KernelContext, outputs: Sequence[Any], *inputs: Any) -> Sequence[Any]:
            if context.grad_enabled and self._bindings:
                tape: Tape = context.tape
                arguments, made = list(inputs), outputs[-count:]
                for place in floats:
                    arguments[place] = np.asarray(inputs[place], np.float64)
                step = Step(formula, arguments, [tape.variable_of(x) for x in inputs])
                tape.keep_arguments(step)
                arrays = [*inputs, *made]
                for place, base in self._bindings:
                    if not tape.knows(made[place]):  # else `contiguous`, say, has handed it on
                        viewed = None if base is None else arrays[base]
                        tape.bind(made[place], step.output(place), viewed)
            return outputs[:-count]

        return record

    def _build(self, arguments: Sequence[Any]) -> list[Term]:
        sizes: dict[Symbol, Size] = {}
        for port, given in zip(self._ports, arguments, strict=True):
            if isinstance(port, TensorPort | FloatPort):
                pairs = list(zip(port.term.shape, given.shape, strict=True))
            else:
                pairs = [(port, given)]
            sizes.update((symbol, size) for own, size in pairs if (symbol := as_symbol(own)))

        def remake(term: Term, operands: list[Term]) -> Any:
            if isinstance(term.op, Parameter):
                return arguments[term.op.position]
            return term.op.with_sizes(lambda size: substituted(size, sizes))(*operands)

        return rebuilt(self._terms, remake, lambda term: term.is_known)
