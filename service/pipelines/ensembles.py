"""Ensembles: steps that pass named values on. Each starts as soon as its inputs are there."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ...engine.errors import ExecutionError
from ..errors import InvalidRequestError
from .copies import detached
from .tasks import failing_together

Values = dict[str, Any]
Emit = Callable[[Values], Awaitable[None]]
_Promises = dict[str, asyncio.Future[Any]]


@dataclass(frozen=True, eq=False)
class Step:
    module: str
    version: int | None
    inputs: Mapping[str, str]  # the ensemble's names, by the module's
    outputs: Mapping[str, str]


# Gives a step's outputs. If the step streams, it emits each of them instead, and gives None.
Perform = Callable[[Step, Values, Emit], Awaitable[Values | None]]


class Ensemble:
    def __init__(self, steps: Sequence[Step], inputs: Collection[str], outputs: Collection[str]):
        """Refuses steps that could not all run."""
        self.inputs, self._outputs = inputs, outputs
        self.steps = _in_order(steps, inputs, outputs)

    async def run(
        self, inputs: Values, wanted: Sequence[str], perform: Perform, emit: Emit
    ) -> Values | None:
        """As `Perform` does. The steps after one that streams run again for each of its items."""
        given = _kept({name: inputs.get(name) for name in self.inputs})  # None: it was optional.
        steps = self.steps if {*self._outputs} <= {*wanted} else _leading_to(wanted, self.steps)
        return await _Pass(steps, given, wanted, perform, emit).run()


class _StreamEnded(Exception):
    """It calls off the steps that wait for a single output of the stream."""


@dataclass
class _Pass:
    """Some of an ensemble's steps, each run once."""

    steps: list[Step]
    values: _Promises
    wanted: Sequence[str]
    perform: Perform
    emit: Emit
    streaming: Step | None = None

    async def run(self) -> Values | None:
        promise = asyncio.get_running_loop().create_future
        self.values |= {name: promise() for step in self.steps for name in step.outputs.values()}
        try:
            with failing_together():
                async with asyncio.TaskGroup() as group:
                    for step in self.steps:
                        group.create_task(self._take(step))
        except _StreamEnded:
            return None
        return {name: await self.values[name] for name in self.wanted}

    async def _take(self, step: Step) -> None:
        inputs = {}
        for own, name in step.inputs.items():
            if (value := await self.values[name]) is not None:
                inputs[own] = await detached(value)
        outputs = await self.perform(step, inputs, partial(self._go_on_from, step))
        if outputs is None:
            raise _StreamEnded
        for own, name in step.outputs.items():
            self.values[name].set_result(outputs[own])

    async def _go_on_from(self, step: Step, item: Values) -> None:
        if self.streaming not in (None, step):
            raise ExecutionError("two steps of an ensemble cannot stream side by side")
        self.streaming = step
        values = self.values | _kept({name: item[own] for own, name in step.outputs.items()})
        later = _following(step, self.steps)
        rest = _Pass(later, values, self.wanted, self.perform, self.emit)
        if (outputs := await rest.run()) is not None:
            await self.emit(outputs)


def _following(step: Step, steps: list[Step]) -> list[Step]:
    names, later = set(step.outputs.values()), []
    for other in steps:
        if not names.isdisjoint(other.inputs.values()):
            names.update(other.outputs.values())
            later.append(other)
    return later


def _leading_to(wanted: Sequence[str], steps: list[Step]) -> list[Step]:
    names, earlier = set(wanted), []
    for step in reversed(steps):
        if not names.isdisjoint(step.outputs.values()):
            names.update(step.inputs.values())
            earlier.append(step)
    return earlier[::-1]


def _kept(values: Values) -> _Promises:
    promises = {name: asyncio.get_running_loop().create_future() for name in values}
    for name, promise in promises.items():
        promise.set_result(values[name])
    return promises


def _in_order(
    steps: Sequence[Step], inputs: Collection[str], outputs: Collection[str]
) -> list[Step]:
    makers: dict[str, Step] = {}
    for step in steps:
        for name in step.outputs.values():
            if name in makers or name in inputs:
                raise InvalidRequestError(f"the ensemble's tensor {name!r} has two sources")
            makers[name] = step
    for name in [*outputs, *(name for step in steps for name in step.inputs.values())]:
        if name not in makers and name not in inputs:
            raise InvalidRequestError(f"no input or step of the ensemble gives the tensor {name!r}")
    needs = {step: [makers[n] for n in step.inputs.values() if n in makers] for step in steps}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = ", ".join(step.module for step in error.args[1])
        raise InvalidRequestError(f"the ensemble's steps wait for each other: {cycle}") from None
