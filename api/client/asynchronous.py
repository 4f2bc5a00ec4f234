"""The asynchronous client. The synchronous one runs this on a thread of its own."""

import asyncio
import json
import math
import os
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, Self
from urllib.parse import quote

import httpx

from ..wire.packing import MSGPACK, name_enums, pack
from .connection import Body, Connection, header_value
from .errors import ArgumentError, DeadlineError, NotFoundError, error_from

Document = dict[str, Any]
Archive = str | os.PathLike[str] | bytes

_POLL_SECONDS = 30.0
_BLOCK_BYTES = 1 << 20


class AsyncClient:
    """`retries` bounds how often a request that is safe to repeat is sent again."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        retries: int = 6,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._connection = Connection(url, api_key, retries, transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def register(
        self,
        /,
        name: str,
        archive: Archive | None = None,
        *,
        source: str | None = None,
        ir: str | None = None,
        **options: Any,
    ) -> Document:
        """Add a version from a file, bytes or text. `options` are such as `batch=["forward"]`."""
        if [archive, source, ir].count(None) != 2:
            raise TypeError("register takes exactly one of archive, source and ir")
        if archive is None:
            archive = json.dumps({"source": source, "ir": ir}).encode()
        body, size = _upload_of(archive)
        headers = {"content-length": str(size)}
        path = _module_path(name)
        return dict(
            await self._connection.request("PUT", path, body, query=options, headers=headers)
        )

    async def modules(self) -> list[Document]:
        return list((await self._connection.request("GET", "/v1/modules"))["modules"])

    async def module(self, name: str, version: int | None = None) -> Document:
        query = {"version": version}
        return dict(await self._connection.request("GET", _module_path(name), query=query))

    async def set_default_version(self, name: str, version: int) -> Document:
        """Roll back, or forward."""
        return await self._roll_out(name, {"version": version})

    async def set_traffic(self, name: str, shares: Mapping[int, float] | None) -> Document:
        """Share unpinned calls between versions. None gives them all to the default."""
        traffic = {str(version): share for version, share in (shares or {}).items()}
        return await self._roll_out(name, {"traffic": traffic})

    async def set_shadow(self, name: str, version: int | None) -> Document:
        """Give a version copies of calls, or end that. `module` has its `shadow_report`."""
        return await self._roll_out(name, {"shadow": version})

    async def _roll_out(self, name: str, change: Document) -> Document:
        path, body = _module_path(name), pack(change)
        return dict(await self._connection.request("PATCH", path, body, is_idempotent=True))

    async def delete(self, name: str) -> None:
        await self._connection.request("DELETE", _module_path(name))

    def method(
        self, module: str, name: str = "forward", version: int | None = None
    ) -> "AsyncMethod":
        return AsyncMethod(self._connection, module, name, version)

    def future(self, future_id: str) -> "AsyncFuture":
        """A future that was submitted earlier, perhaps by another process."""
        return AsyncFuture(self._connection, future_id)

    @asynccontextmanager
    async def session(
        self, module: str, version: int | None = None, idle_seconds: float | None = None
    ) -> AsyncIterator["AsyncSession"]:
        """A private copy of the module's state, closed on leaving."""
        body = pack({"version": version, "idle_seconds": idle_seconds})
        opened = await self._connection.request("POST", f"{_module_path(module)}/sessions", body)
        try:
            yield AsyncSession(self._connection, module, opened["id"])
        finally:
            with suppress(NotFoundError):  # It has expired.
                path = f"/v1/sessions/{opened['id']}"
                await self._connection.request("DELETE", path, is_idempotent=True)


@dataclass(frozen=True)
class AsyncSession:
    _connection: Connection = field(repr=False)
    module: str
    id: str

    def method(self, name: str = "forward") -> "AsyncMethod":
        return AsyncMethod(self._connection, self.module, name, session=self.id)


@dataclass(frozen=True)
class AsyncMethod:
    """Takes and gives NumPy arrays and plain Python values."""

    _connection: Connection = field(repr=False)
    module: str
    name: str
    version: int | None = None
    session: str | None = None

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self.run(args, kwargs)

    async def run(
        self,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        priority: int = 0,
    ) -> Any:
        """`timeout` includes the time in the server's queue. Cancelling this cancels the run."""
        body, headers = self._call(args, kwargs, timeout, priority), {"content-type": MSGPACK}
        reply = await self._connection.request("POST", self._path("/run"), body, headers=headers)
        return reply["stack"][0]

    async def run_async(
        self,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        priority: int = 0,
    ) -> "AsyncFuture":
        """Submit a call that survives the server's restart. A retry never submits it twice."""
        body = self._call(args, kwargs, timeout, priority)
        return await self._submit("/run-async", body, MSGPACK, {}, idempotency_key)

    async def process(self, /, body: Any, **query: Any) -> Any:
        """Call the method's processor. Bytes and text go as they are, and the rest as JSON."""
        content, media_type = _message_of(body)
        options = {"query": self._query(query), "headers": {"content-type": media_type}}
        return await self._connection.request("POST", self._path("/process"), content, **options)

    async def process_async(
        self, body: Any, *, idempotency_key: str | None = None, **query: Any
    ) -> "AsyncFuture":
        """Submit a request to the processor as a stored future."""
        return await self._submit(
            "/process-async", *_message_of(body), self._query(query), idempotency_key
        )

    def stream(self, body: Any, **query: Any) -> AsyncGenerator[Any, None]:
        """The items that the processor yields, as they come. Closing this cancels it."""
        content, media_type = _message_of(body)
        options = {"query": self._query(query), "headers": {"content-type": media_type}}
        return self._connection.events(self._path("/process"), content, **options)

    async def map(self, calls: Iterable[Any], concurrency: int = 8) -> list[Any]:
        """Results in order. Each call is a tuple of arguments, or else the only argument.

        Calls are drawn as they are needed. The first failure cancels the rest, and is raised.
        """
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        numbered, results = enumerate(calls), {}

        async def work() -> None:
            for position, call in numbered:
                results[position] = await self.run(call if isinstance(call, tuple) else [call])

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(1 if self.session else concurrency):  # A session's order matters.
                    workers.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [results[position] for position in range(len(results))]

    async def schema(self) -> Document:
        return dict(await self._ask("GET", ""))

    async def graph(self) -> str:
        return str(await self._ask("GET", "/graph"))

    async def plan(self) -> str:
        return str(await self._ask("GET", "/plan"))

    async def debug_state(self) -> Document:
        return dict(await self._ask("GET", "/debug-state"))

    async def flush(self) -> None:
        await self._ask("POST", "/flush")

    async def _ask(self, verb: str, route: str) -> Any:
        path, query = self._path(route), {"version": self.version}
        return await self._connection.request(verb, path, query=query, is_idempotent=True)

    async def _submit(
        self, route: str, body: bytes, media_type: str, query: Document, key: str | None
    ) -> "AsyncFuture":
        key = header_value("idempotency_key", key or secrets.token_hex(16))
        headers = {"content-type": media_type, "idempotency-key": key}
        reply = await self._connection.request(
            "POST", self._path(route), body, query=query, headers=headers, is_idempotent=True
        )
        return AsyncFuture(self._connection, reply["id"])

    def _query(self, own: Document) -> Document:
        return {"version": self.version, "session": self.session, **own}

    def _path(self, route: str) -> str:
        return f"{_module_path(self.module)}/methods/{quote(self.name, safe='')}{route}"

    def _call(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        timeout: float | None,
        priority: int,
    ) -> bytes:
        if not isinstance(args, list | tuple):
            raise ArgumentError(f"args must be a list of arguments, not a {type(args).__name__}")
        call = name_enums({"stack": args, "kwargs": dict(kwargs or {})})
        call |= {"priority": priority} if priority else {}  # An older server would refuse it.
        try:
            return pack(
                call | {"timeout": timeout, "version": self.version, "session": self.session}
            )
        except (TypeError, OverflowError, UnicodeError) as error:
            raise ArgumentError(f"the arguments cannot be sent: {error}") from error


@dataclass(frozen=True)
class AsyncFuture:
    """A stored call. Await it for its result."""

    _connection: Connection = field(repr=False)
    id: str

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    async def result(self, timeout: float | None = None) -> Any:
        """If `timeout` passes first, this raises `DeadlineError` and the call goes on."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            wait = max(min(deadline - time.monotonic(), _POLL_SECONDS), 0.0)
            reply = await self._connection.request("GET", self._path, query={"wait": wait})
            if "stack" in reply:
                return reply["stack"][0]
            if "error" in reply:
                raise error_from(reply["error"])
            if time.monotonic() >= deadline:
                raise DeadlineError(f"the future is still {reply['state']} after {timeout} s")

    async def state(self) -> str:
        """One of pending, running, done, failed and cancelled."""
        return str((await self._connection.request("GET", self._path))["state"])

    async def cancel(self) -> bool:
        """Whether the future ended as cancelled, and had not finished first."""
        reply = await self._connection.request("DELETE", self._path, is_idempotent=True)
        return bool(reply["state"] == "cancelled")

    @property
    def _path(self) -> str:
        return f"/v1/futures/{quote(self.id, safe='')}"


def _module_path(name: str) -> str:
    return f"/v1/modules/{quote(name, safe='')}"


def _message_of(body: Any) -> tuple[bytes, str]:
    if isinstance(body, bytes):
        return body, "application/octet-stream"
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    try:
        return json.dumps(body, default=methodcaller("tolist")).encode(), "application/json"
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(f"the body cannot be sent as JSON: {error}") from error


def _upload_of(archive: Archive) -> tuple[Body, int]:
    """The body and its size. A file is streamed, and never held in memory."""
    if isinstance(archive, bytes):
        return archive, len(archive)

    async def blocks() -> AsyncIterator[bytes]:
        with open(archive, "rb") as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                yield block

    return blocks, os.path.getsize(archive)
