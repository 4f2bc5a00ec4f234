"""One version of a module, as the protocol sees it."""

import asyncio
import re
import time
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ...service import Service
from ...service.errors import InvalidRequestError, OverloadedError
from ...service.jobs import Target
from ...service.repository.triton.binding import METHOD
from ...service.repository.triton.config import CONFIG_KEY, ModelConfig, QueuePolicy
from ...service.repository.triton.contracts import BareContract, ConfiguredContract, Contract
from ...service.repository.triton.sequences import ImplicitInputs, Parameters
from ...service.repository.triton.tensors import Tensors, about, classify
from ...service.runners.protocol import MethodDescription
from ...service.sequences import SequenceStep, in_sequence
from ...service.sources import decode_text
from ...service.versions import Version
from ..http.exchange import Exchange, Reply
from .messages import (
    InferRequest,
    Output,
    ReplyTensor,
    decode_inputs,
    decode_only_input,
    encode_reply,
)
from .statistics import Counters

_MICROSECOND = 1e-6


class Model:
    def __init__(self, service: Service, version: Version, method: MethodDescription) -> None:
        """Reads the version's side files. It keeps no reference to the version."""
        record = version.record
        self.name, self.number = record.module, record.number
        self.contract = _contract_of(self.name, record.metadata.get(CONFIG_KEY), method)
        self.config = config = self.contract.config
        self.counters = Counters()
        self._implicit = ImplicitInputs(config, partial(_read_side_file, version))
        self._labels = {
            output.name: _lines(_read_side_file(version, output.label_filename))
            for output in config.output
            if output.label_filename
        }
        policy = config.dynamic_batching and config.dynamic_batching.default_queue_policy
        self._queue_policy = policy or QueuePolicy()

    async def infer(
        self, exchange: Exchange, target: Target, request: InferRequest | None, raw: memoryview
    ) -> Reply:
        start, exchange.ticket.target = time.perf_counter(), target
        try:
            if request:
                inputs = await decode_inputs(exchange, request, raw)
            else:
                inputs = decode_only_input(self.config, raw)
                request = InferRequest([], parameters=Parameters(binary_data_output=True))
            decoded = time.perf_counter()
            running = self._start(exchange, target, inputs, request.parameters)
            result = await exchange.while_connected(running)
            computed = time.perf_counter()
            reply = await self._reply(request, result)
        except Exception:
            self.counters.fail.add(time.perf_counter() - start)
            raise
        rows = max(map(len, inputs.values()), default=1) if self.config.max_batch_size else 1
        self.counters.count_success(rows, start, decoded, computed)
        return reply

    def _start(
        self, exchange: Exchange, target: Target, inputs: Tensors, parameters: Parameters
    ) -> asyncio.Future[Any]:
        is_bare = isinstance(self.contract, BareContract)
        if parameters.sequence_id and (is_bare or self.config.sequence_batching):
            return asyncio.create_task(self._run_in_sequence(exchange, inputs, parameters))
        if self.config.sequence_batching:
            raise InvalidRequestError(f"a request to {self.name} needs a sequence_id")
        return self._run(exchange, target, self.contract.kwargs(inputs, {}), parameters)

    def _run(
        self, exchange: Exchange, target: Target, kwargs: dict[str, Any], parameters: Parameters
    ) -> asyncio.Future[Any]:
        policy, service = self._queue_policy, exchange.service
        if policy.max_queue_size and service.backlog(self.name).jobs >= policy.max_queue_size:
            raise OverloadedError(f"the queue of {self.name} is at its max_queue_size")
        wait = parameters.timeout or policy.default_timeout_microseconds
        seconds = wait * _MICROSECOND if policy.timeout_action == "REJECT" else 0
        return service.run(target, [], kwargs, max_wait=seconds or None, ticket=exchange.ticket)

    async def _run_in_sequence(
        self, exchange: Exchange, inputs: Tensors, parameters: Parameters
    ) -> Any:
        """A sequence is a session, so it also has its own copy of the module's attributes."""
        settings, service = self.config.sequence_batching, exchange.service
        idle = settings.max_sequence_idle_microseconds * _MICROSECOND if settings else None
        step = SequenceStep(
            parameters.sequence_id, parameters.sequence_start, parameters.sequence_end, idle
        )
        version = service.version(self.name, self.number)
        async with in_sequence(service, exchange.ticket, version, step) as session:
            implicit = self._implicit.for_request(parameters, session.notes.get("state"))
            with session.target(METHOD) as target:
                kwargs = self.contract.kwargs(inputs, implicit)
                result = await self._run(exchange, target, kwargs, parameters)
            session.notes["state"] = self._implicit.next_state(result)
            return result

    async def _reply(self, request: InferRequest, result: Any) -> Reply:
        tensors = self.contract.outputs(result, [each.name for each in request.outputs])
        outputs = []
        for each in request.outputs or map(Output, tensors):
            tensor, wishes = tensors[each.name], each.parameters
            if wishes.classification:
                labels = self._labels.get(each.name, [])
                is_batch = self.contract.has_batch_axis(tensor)
                with about("output", each.name):
                    tensor = classify(tensor, wishes.classification, labels, is_batch)
            by_default = request.parameters.binary_data_output
            is_raw = by_default if wishes.binary_data is None else wishes.binary_data
            outputs.append(ReplyTensor(each.name, tensor, is_raw))
        head = {"id": request.id} if request.id else {}
        head |= {"model_name": self.name, "model_version": str(self.number)}
        return await encode_reply(head, outputs)


_models: WeakKeyDictionary[Version, Model] = WeakKeyDictionary()


async def model_of(service: Service, version: Version) -> Model:
    """Loads the version if it is not. Its model lasts as long as it does."""
    if version.description is None:
        await version.load()
    if version not in _models:
        _models[version] = Model(service, version, version.target(METHOD).description)
    return _models[version]


def counters_of(version: Version) -> Counters:
    return _models[version].counters if version in _models else Counters()


def _contract_of(name: str, config: Any, method: MethodDescription) -> Contract:
    if config is None:
        return BareContract(name, method)
    return ConfiguredContract(ModelConfig.model_validate(config), method.schema)


def _read_side_file(version: Version, name: str) -> bytes:
    path = version.side_file(name)
    return path.read_bytes() if path else b""


def _lines(data: bytes) -> list[str]:
    """An empty line counts, since a label's position is its class."""
    return [line.strip() for line in re.split(r"\r\n?|\n", decode_text(data, errors="replace"))]
