"""Runs one service's processors, within the same bounds as any other call."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from ...engine.errors import NotFoundError
from ...engine.ir.dtypes import BY_DTYPE
from ...engine.threads import available_cpus
from .. import Service
from ..admission import Ticket
from ..errors import TooLargeError
from ..jobs import PROCESSOR_KEY, Execution, Job, Target
from ..runners.protocol import Call
from ..store.futures import FutureRecord
from ..store.modules import VersionRecord
from ..values import map_leaves, size_in_bytes, valid_text
from ..versions import Version
from .addresses import Address
from .processor import Message, Processor, Request, Response, response_of

T = TypeVar("T")

_MOST_STREAMED_BYTES = 64 << 20  # in a future, which an endless stream must not hold for ever
_ITEM_BYTES = 64
# Keys do not belong on disk, and the others differ between a request and its repeat.
_UNSTORED_HEADERS = frozenset(
    {"authorization", "proxy-authorization", "x-api-key", "cookie"}
    | {"x-request-id", "traceparent", "tracestate", "content-length", "host", "connection"}
)


class Processors:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._attached: dict[tuple[str, int | None], dict[str, Processor]] = {}
        self._former: dict[str, dict[str, dict[str, Processor]]] = {}  # by module and version's key
        # Loading and storage share asyncio's threads, of which there are a few more than this.
        self._threads = asyncio.Semaphore(min(available_cpus(), 24))
        self._room_for_futures: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @classmethod
    def of(cls, service: Service) -> "Processors":
        if not isinstance(service.pipelines, cls):
            service.pipelines = cls(service)
        return service.pipelines

    def add(self, address: str, processor: Processor) -> None:
        module, version, method = Address.parse(address)
        self._attached.setdefault((module, version), {})[method] = processor

    def attach(self, module: str, by_method: dict[str, Processor], new: Version | None) -> None:
        """In place of the present ones. If they come with a new version, the others keep those."""
        present, former = self._attached.get((module, None), {}), self._former.get(module, {})
        entry = self._service.modules.get(module)
        if new and entry and not self._service.admission.is_starting:
            keys = (each.record.key for each in entry.versions.values() if each is not new)
            self._former[module] = {
                key: former.get(key, present)
                for key in keys
                if key in former or by_method != present
            }
        self._attached[module, None] = by_method

    def attached_to(self, version: VersionRecord) -> Mapping[str, Processor]:
        """By method. One that names the version comes before one that does not."""
        present = self._attached.get((version.module, None), {})
        general = self._former.get(version.module, {}).get(version.key, present)
        return general | self._attached.get((version.module, version.number), {})

    def covers(self, module: str) -> bool:
        return any(name == module and each for (name, _), each in self._attached.items())

    def require(self, target: Target) -> Processor:
        version = self._service.version_of(target)
        if processor := self.attached_to(version.record).get(target.method):
            return processor
        raise NotFoundError(f"{target.module}/{target.method} has no processor; see --processor")

    @asynccontextmanager
    async def responding(
        self,
        processor: Processor,
        target: Target,
        message: Message,
        ticket: Ticket,
        state: dict[str, Any],
    ) -> AsyncIterator[Response]:
        """The ticket must have its place. A stream lasts until this is left."""
        service, version = self._service, self._service.version_of(target)
        request = Request(
            **vars(message),
            state=state,
            target=target,
            _version=version,
            _service=service,
            _in_thread=self.in_thread,
            _ticket=ticket,
        )
        response = await response_of(processor, request)
        if response.is_stream:
            async with aclosing(_paced(response.body)) as items:
                yield replace(response, body=items)
        else:
            yield response

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        async with self._threads:
            return await asyncio.to_thread(function, *args)

    async def submit(
        self, target: Target, message: Message, idempotency_key: str | None, priority: int
    ) -> FutureRecord:
        """Accept a request as a stored future."""
        self.require(target)
        stored = {
            "body": _as_plain(message.body),
            "form": map_leaves(_as_plain, dict(message.form)),
            "query": dict(message.query),
            "headers": {k: v for k, v in message.headers.items() if k not in _UNSTORED_HEADERS},
        }
        if message.form:  # Its type holds a random boundary.
            stored["headers"].pop("content-type", None)
        return await self._service.submit(
            target, [], {PROCESSOR_KEY: stored}, None, idempotency_key, priority=priority
        )

    def start(self, job: Job) -> None:
        task = asyncio.create_task(self._see_through(job))
        job.result.add_done_callback(lambda _: task.cancel())

    async def _see_through(self, job: Job) -> None:
        """Enough futures are in a processor at once to fill its method's slots and batches."""
        target, lane = job.target, job.target.lane
        width = 1 if target.touches_state else 2 * max(lane.width, lane.max_batch_rows)
        name = f"{target.key}/{target.method}"
        try:
            processor = self.require(target)  # Now, since its module may leave the config file.
            async with self._room_for_futures.setdefault(name, asyncio.Semaphore(width)):
                job.execution = Execution([job], Call(target.key, target.method, [], {}))
                result = await self._result_of(job, processor)
            if not job.result.done():
                job.result.set_result(result)
        except Exception as error:
            job.fail(error)
        finally:
            job.execution, job.has_run = None, True

    async def _result_of(self, job: Job, processor: Processor) -> Any:
        target, stored = job.target, job.kwargs[PROCESSOR_KEY]
        form = {name: part.tobytes() for name, part in stored["form"].items()}
        message = Message(stored["body"].tobytes(), form, stored["query"], stored["headers"], {})
        ticket = Ticket(self._service.admission, job.priority)
        ticket.module, ticket.is_stored = target.module, True
        async with self.responding(processor, target, message, ticket, {}) as response:
            response.raise_for_status()
            if not response.is_stream:
                return map_leaves(_as_plain, response.body)
            items, size = [], 0
            async for item in response.body:
                items.append(map_leaves(_as_plain, item))
                size += size_in_bytes(items[-1]) + _ITEM_BYTES
                if size > _MOST_STREAMED_BYTES:
                    raise TooLargeError(f"a future holds {_MOST_STREAMED_BYTES} bytes of a stream")
            return items


async def _paced(items: Any) -> AsyncGenerator[Any, None]:
    """Other requests get their turn between the items, even if the processor never waits."""
    try:
        async for item in items:
            if isinstance(item, Response):
                raise TypeError("to give a stream a status or headers, return Response(stream)")
            yield item
            await asyncio.sleep(0)
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()


def _as_plain(value: Any) -> Any:
    """A plain value has no bytes, so they become a tensor of uint8."""
    match value:
        case bytes():
            return np.frombuffer(value, np.uint8)
        case np.ndarray() if value.dtype in BY_DTYPE:
            return value
        case np.ndarray() | np.generic():
            return map_leaves(_as_plain, value.tolist())
        case str():
            return valid_text(value)
    return msgspec.to_builtins(value)
