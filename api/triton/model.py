"""One version of a module, as the protocol sees it over HTTP and gRPC alike."""

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ...engine.errors import NotFoundError
from ...engine.ir import types
from ...service import Service
from ...service.errors import InvalidRequestError, OverloadedError
from ...service.jobs import Target
from ...service.pipelines.ensembles import Emit, Ensemble, Step
from ...service.pipelines.host import Processors
from ...service.repository.triton.binding import METHOD, guess_config
from ...service.repository.triton.config import (
    CONFIG_KEY,
    DynamicBatching,
    ModelConfig,
    QueuePolicy,
)
from ...service.repository.triton.contracts import BareContract, ConfiguredContract, Contract
from ...service.repository.triton.declared import DeclaredTensors
from ...service.repository.triton.pipelines import ensemble_of
from ...service.repository.triton.sequences import ImplicitInputs
from ...service.repository.triton.tensors import STRINGS, Tensors, about, classify
from ...service.sequences import SequenceStep, in_sequence
from ...service.sources import decode_text
from ...service.versions import Version
from .inference import Inference
from .processed import ProcessorContract
from .statistics import Counters

_MOST_NESTED_ENSEMBLES = 8


class Model:
    def __init__(self, service: Service, version: Version) -> None:
        """Reads the version's side files. It keeps no reference to the version."""
        record, method = version.record, version.target(METHOD).description
        self.name, self.number, self.counters = record.module, record.number, Counters()
        self._service, self._processors, self._record = service, Processors.of(service), record
        self._is_bare = CONFIG_KEY not in record.metadata
        self._contract: Contract | None = None  # An ensemble or a Python model has none.
        if self._is_bare:
            self._contract = BareContract(self.name, method)
            config = self._contract.config
        else:
            config = ModelConfig.model_validate(record.metadata[CONFIG_KEY])
            if not (config.is_ensemble or config.is_python):
                self._contract = ConfiguredContract(config, method.schema)
        self._config = config
        self._declared = DeclaredTensors(config)
        self._ensemble = ensemble_of(config) if config.is_ensemble else None
        self._takes_text = any(_may_be_text(each.type) for each in method.schema.arguments)
        self._processed: ProcessorContract | None = None
        self._implicit = ImplicitInputs(config, partial(_read_side_file, version))
        self._labels = {
            output.name: _lines(_read_side_file(version, output.label_filename))
            for output in config.output
            if output.label_filename
        }
        batching = config.dynamic_batching or DynamicBatching()
        self._default_priority = batching.default_priority_level
        unconfigured = QueuePolicy(allow_timeout_override=self._is_bare)
        self._queue_policy = batching.default_queue_policy or unconfigured

    @property
    def config(self) -> ModelConfig:
        processed = self._processor_for({})
        return processed.config if processed else self._config

    def offered_config(self, version: Version) -> ModelConfig:
        """For a module that has none of its own, it follows the calls that were answered."""
        if not self._is_bare or self._processor_for({}) or not version.description:
            return self.config
        target = version.target(METHOD)
        return guess_config(self.name, target.description.schema, target.offered_inputs)

    async def check_ready(self, depth: int = 0) -> None:
        """Raises if a processor or a step's model is missing."""
        self._check_depth(depth)
        self._processor_for({})
        for step in self._ensemble.steps if self._ensemble else ():
            version = self._service.version(step.module, step.version)
            await (await model_of(self._service, version)).check_ready(depth + 1)

    async def infer(self, target: Target, request: Inference) -> Tensors | None:
        """The outputs; or None, if they were a stream and went to `request.emit`."""
        decoded, ticket = time.perf_counter(), request.ticket
        ticket.priority = ticket.priority or request.parameters.priority or self._default_priority
        try:
            if self._ensemble:
                outputs = await self._run_ensemble(self._ensemble, target, request)
            elif processed := self._processor_for(request.inputs):
                outputs = await self._process(processed, target, request)
            else:
                outputs = await self._run_method(target, request)
            computed = time.perf_counter()
            outputs = outputs and self._classified(outputs, request)
        except Exception as error:
            self.counters.fail.add(time.perf_counter() - request.started)
            if request.depth:  # The ticket counts it for the outermost model.
                target.history.statistics.count_failure(error)
            raise
        if self._contract is None:  # No call of its own has counted it.
            target.history.statistics.count_pipeline(computed - decoded)
        rows = max(map(len, request.inputs.values()), default=1) if self._has_rows(request) else 1
        self.counters.count_success(rows, request.started, decoded, computed)
        return outputs

    async def _run_method(self, target: Target, request: Inference) -> Tensors:
        assert self._contract
        if self._is_in_sequence(request):
            async with self._turn(target, request) as (in_session, notes):
                implicit = self._implicit.for_request(request.parameters, notes.get("state"))
                result = await self._call(self._contract, in_session, request, implicit)
                notes["state"] = self._implicit.next_state(result)
        else:
            result = await self._call(self._contract, target, request, {})
        return self._contract.outputs(result, list(request.outputs), request.inputs)

    def _call(
        self, contract: Contract, target: Target, request: Inference, implicit: Tensors
    ) -> Any:
        policy, service = self._queue_policy, self._service
        kwargs = contract.kwargs(request.inputs, implicit)
        if policy.max_queue_size and service.backlog(self.name).jobs >= policy.max_queue_size:
            raise OverloadedError(f"the queue of {self.name} is at its max_queue_size")
        wait = policy.seconds_to_wait(request.parameters.timeout)
        return service.run(target, [], kwargs, max_wait=wait, ticket=request.ticket)

    async def _process(
        self, contract: ProcessorContract, target: Target, request: Inference
    ) -> Tensors | None:
        async with self._turn(target, request) as (target, state):
            message = contract.message(
                request, self._implicit.for_request(request.parameters, None)
            )
            async with self._processors.responding(
                contract.processor, target, message, request.ticket, state
            ) as response:
                response.raise_for_status()
                if not response.is_stream:
                    return contract.outputs(response.body, request)
                async for item in response.body:
                    await request.emit(self._classified(contract.outputs(item, request), request))
                return None

    async def _run_ensemble(
        self, ensemble: Ensemble, target: Target, request: Inference
    ) -> Tensors | None:
        declared, sequence = self._declared, request.parameters.sequence_id
        makers = dict.fromkeys(ensemble.inputs, self._config)  # of each tensor

        async def perform(step: Step, inputs: Tensors, emit: Emit) -> Tensors | None:
            service = self._service
            version = choose_version(service, step.module, step.version, sequence)
            outputs, now = dict.fromkeys(step.outputs, 0), time.perf_counter()
            inner = replace(request, inputs=inputs, outputs=outputs, emit=emit, started=now)
            inner.ticket, inner.depth = request.ticket.for_step(), request.depth + 1
            model = await model_of(service, version)
            if not model._is_bare:  # whose dims are only a guess
                inner.inputs = {
                    own: model._declared.from_step("input", own, tensor, makers[step.inputs[own]])
                    for own, tensor in inputs.items()
                }
            makers.update(dict.fromkeys(step.outputs.values(), model._config))
            with version.target(METHOD) as step_target:
                return await model.infer(step_target, inner)

        def for_caller(outputs: Tensors) -> Tensors:
            fitted = {n: declared.from_step("output", n, x, makers[n]) for n, x in outputs.items()}
            return {n: declared.for_caller(n, x, request.inputs) for n, x in fitted.items()}

        async def emit(outputs: Tensors) -> None:
            await request.emit(self._classified(for_caller(outputs), request))

        self._check_depth(request.depth)
        declared.check_inputs(request.inputs)
        wanted = declared.output_names(list(request.outputs))
        order = f"ensemble/{self.name}/{sequence!r}" if sequence else None
        async with request.ticket.place(self.name, order):
            outputs = await ensemble.run(declared.for_model(request.inputs), wanted, perform, emit)
        return outputs and for_caller(outputs)

    def _processor_for(self, inputs: Tensors) -> ProcessorContract | None:
        """One answers if it says so, if there is no method, or if only it could take the inputs."""
        processor = self._processors.attached_to(self._record).get(METHOD)
        if processor is None or self._ensemble:
            if self._config.is_python:
                raise NotFoundError(
                    f"the Python model {self.name} has no processor; see --processor"
                )
            return None
        has_text = any(tensor.dtype == STRINGS for tensor in inputs.values())
        if not (
            processor.v2_inputs or self._config.is_python or (has_text and not self._takes_text)
        ):
            return None
        if self._processed is None or self._processed.processor is not processor:
            self._processed = ProcessorContract(self._config, processor)
        return self._processed

    def _is_in_sequence(self, request: Inference) -> bool:
        if self._config.sequence_batching and not request.parameters.sequence_id:
            raise InvalidRequestError(f"a request to {self.name} needs a sequence_id")
        can_be = self._is_bare or self._config.sequence_batching
        return bool(request.parameters.sequence_id and can_be)

    @asynccontextmanager
    async def _turn(
        self, target: Target, request: Inference
    ) -> AsyncIterator[tuple[Target, dict[str, Any]]]:
        """A sequence is a session, so it also has its own copy of the module's attributes."""
        if not self._is_in_sequence(request):
            async with request.ticket.place(self.name):
                yield target, {}
            return
        settings, parameters = self._config.sequence_batching, request.parameters
        idle = settings.max_sequence_idle_microseconds / 1e6 if settings else None
        step = SequenceStep(
            parameters.sequence_id, parameters.sequence_start, parameters.sequence_end, idle
        )
        version = self._service.version_of(target)
        async with in_sequence(self._service, request.ticket, version, step) as session:
            with session.target(METHOD) as in_session:
                yield in_session, session.notes

    def _classified(self, outputs: Tensors, request: Inference) -> Tensors:
        for name, count in request.outputs.items():
            if count:
                tensor, has_batch_axis = outputs[name], self._config.max_batch_size > 0
                is_batch = tensor.ndim > 1 if self._is_bare else has_batch_axis
                with about("output", name):
                    outputs[name] = classify(tensor, count, self._labels_of(name), is_batch)
        return outputs

    def _labels_of(self, output: str) -> list[str]:
        """An ensemble's output has the labels of the step that makes it, unless it has its own."""
        if output in self._labels or not self._ensemble:
            return self._labels.get(output, [])
        for step in self._ensemble.steps:
            for own, name in step.outputs.items():
                if name == output:
                    model = _models.get(self._service.version(step.module, step.version))
                    return model._labels_of(own) if model else []
        return []

    def _has_rows(self, request: Inference) -> bool:
        return self._config.max_batch_size > 0 and all(x.ndim for x in request.inputs.values())

    def _check_depth(self, depth: int) -> None:
        if depth > _MOST_NESTED_ENSEMBLES:
            raise InvalidRequestError(
                f"{self.name} is inside more than {_MOST_NESTED_ENSEMBLES} ensembles, "
                "as happens when one contains itself"
            )


_models: WeakKeyDictionary[Version, Model] = WeakKeyDictionary()


async def model_of(service: Service, version: Version) -> Model:
    """Loads the version if it is not. Its model lasts as long as it does."""
    if version.description is None:
        await version.load()
    if version not in _models:
        _models[version] = Model(service, version)
    return _models[version]


def choose_version(
    service: Service, name: str, number: int | None, sequence: int | str | None
) -> Version:
    return service.choose(name, sequence) if number is None else service.version(name, number)


def counters_of(version: Version) -> Counters:
    return _models[version].counters if version in _models else Counters()


def _may_be_text(type_: types.Type) -> bool:
    return type_ in (types.STR, types.ANY) or any(map(_may_be_text, type_.contained))


def _read_side_file(version: Version, name: str) -> bytes:
    path = version.side_file(name)
    return path.read_bytes() if path else b""


def _lines(data: bytes) -> list[str]:
    """An empty line counts, since a label's position is its class."""
    return [line.strip() for line in re.split(r"\r\n?|\n", decode_text(data, errors="replace"))]
