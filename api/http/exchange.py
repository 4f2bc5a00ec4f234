"""One request and its reply. Every route reads its body through this, within the limits."""

import asyncio
import types
from collections.abc import Awaitable, Collection, Generator
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, NamedTuple, TypeVar, cast
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from starlette.datastructures import FormData
from starlette.types import Message, Receive, Scope, Send

from ...engine.errors import RunCancelledError
from ...service import Service
from ...service.admission import Ticket
from ...service.errors import InvalidRequestError
from ...service.values import size_in_bytes
from ..wire.documents import is_bulky, is_msgpack, parse_document, reply_format
from . import bodies
from .access import AccessPolicy, Role
from .bodies import Chunks

T = TypeVar("T")

SCOPE_KEY, COMPANY_KEY = "jitserve.exchange", "jitserve.has_company"
EVENT_STREAM = "text/event-stream"
_REQUEST_LIMIT, _UPLOAD_LIMIT = "max_request_bytes", "max_upload_bytes"
_COMPRESSED = (b"gzip", b"x-gzip", b"deflate")
_DISCONNECT_CHECK_SECONDS = 0.02


class Reply(NamedTuple):
    """What a hot route returns, in place of a `Response`."""

    body: bytes
    media_type: str
    status: int = 200
    headers: dict[str, str] | None = None

    def as_response(self) -> Response:
        return Response(self.body, self.status, self.headers, self.media_type)

    def start(self, header: tuple[bytes, bytes]) -> Message:
        _, media_type, status, extra = self
        headers = [(b"content-type", media_type.encode()), header]
        if extra:
            headers += [(name.encode(), value.encode()) for name, value in extra.items()]
        return {"type": "http.response.start", "status": status, "headers": headers}


class Exchange:
    send: Send  # The gate sets it.

    def __init__(
        self, service: Service, access: AccessPolicy, scope: Scope, receive: Receive
    ) -> None:
        self.service = service
        self.ticket = Ticket(service.admission)
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.server: str | None = (scope.get("server") or (None,))[0]
        self.stream_head: Reply | None = None  # once a stream has begun
        self._access = access
        self._receive = receive
        self._was_msgpack = False
        self.is_bulky = False  # whether `document` was too much work for the event loop

    def authorize(self, role: Role) -> None:
        self._access.authorize(role, self.headers, self.server)

    def header(self, name: str) -> str | None:
        value = self.headers.get(name.encode())
        return None if value is None else value.decode("latin-1")

    @property
    def query(self) -> dict[str, str]:
        text = self.scope["query_string"]
        return dict(parse_qsl(text.decode("latin-1"))) if text else {}

    @property
    def is_form(self) -> bool:
        return self.headers.get(b"content-type", b"").startswith(b"multipart/form-data")

    def url_of(self, path: str) -> str:
        """The path as callers reach it, when the app is mounted under a prefix."""
        return f"{self.scope.get('root_path', '')}{path}"

    async def body(self) -> bytes:
        """The whole body, with its Content-Encoding undone."""
        limit = self._limit(_REQUEST_LIMIT)
        first = await self._receive()
        body: bytes | None = first.get("body")
        if body and not first.get("more_body") and b"content-encoding" not in self.headers:
            if len(body) > limit:
                raise bodies.too_large(_REQUEST_LIMIT, limit)
            self.ticket.take(len(body))
            return body
        return await bodies.joined(self._chunks(_REQUEST_LIMIT, first))

    def form(self, setting: str = _REQUEST_LIMIT) -> AbstractAsyncContextManager[FormData]:
        content_type = self.header("content-type") or ""
        return bodies.parsed_form(content_type, self._chunks(setting), self._limit(setting))

    async def document(self, form_fields: Collection[str] = ()) -> dict[str, Any]:
        """The body as JSON or MessagePack, whatever its Content-Type says.

        A form holds either the document as its only part, or some of `form_fields`.
        """
        body = await (self._form_as_json(form_fields) if self.is_form else self.body())
        if body.startswith(bodies.GZIP_MAGIC):
            inflated = self._limited(bodies.inflated(_once(body)), _REQUEST_LIMIT)
            body = await bodies.joined(self._counted(inflated))
        self._was_msgpack, self.is_bulky = is_msgpack(body), is_bulky(body)
        if self.is_bulky:
            return await asyncio.to_thread(parse_document, body)
        return parse_document(body)

    async def upload(self) -> Chunks:
        """A large file: the body, or the only part of a form."""
        file = self._only_part() if self.is_form else self._chunks(_UPLOAD_LIMIT)
        async for chunk in self._limited(bodies.inflated_if_gzip(file), _UPLOAD_LIMIT):
            yield chunk

    async def reply(self, document: dict[str, Any]) -> Reply:
        """Plain values, in the format that the caller wants. A result is under `stack`."""
        accept = self.headers.get(b"accept", b"")
        media_type, encode, bulky_bytes = reply_format(accept, self._was_msgpack)
        if size_in_bytes(document.get("stack")) > bulky_bytes:
            return Reply(await asyncio.to_thread(encode, document), media_type)
        return Reply(encode(document), media_type)

    async def send_event(self, head: Reply, data: bytes, name: bytes = b"") -> None:
        """One server-sent event, at the reader's pace. The first begins the reply as `head`."""
        if self.stream_head is None:
            self.stream_head = head
            await self.send(head.start((b"cache-control", b"no-cache")))
        event = b"%sdata: %s\n\n" % (name and b"event: %s\n" % name, data)
        await self.send({"type": "http.response.body", "body": event, "more_body": True})

    async def finish(self, reply: Reply) -> None:
        """Send the reply, or end the stream."""
        if self.stream_head is None:
            await self.send(reply.start((b"content-length", b"%d" % len(reply.body))))
        await self.send({"type": "http.response.body", "body": reply.body})

    @types.coroutine
    def keep_in_step(self, keeps_order: bool = False) -> Generator[None, None, None]:
        """Let the requests that came with this one catch up.

        A step's code and data then stay in the CPU's caches while it is taken for all of them.
        A later request may overtake meanwhile, so a call that `keeps_order` does not wait.
        """
        if not keeps_order and self.scope.get(COMPANY_KEY):
            yield  # as `asyncio.sleep(0)` does, without two more coroutines

    async def while_connected(self, work: Awaitable[T]) -> T:
        """Await `work`, which is cancelled if the caller leaves. Read the body first."""
        task, watchers = cast(asyncio.Task[Any], asyncio.current_task()), []

        def watch() -> None:
            watchers.append(asyncio.create_task(self._cancel_on_disconnect(task)))

        # Most calls end sooner than this, and so never pay for a task.
        timer = asyncio.get_running_loop().call_later(_DISCONNECT_CHECK_SECONDS, watch)
        try:
            return await work
        except asyncio.CancelledError:
            if watchers and watchers[0].done() and not task.uncancel():
                raise RunCancelledError("the caller disconnected") from None
            raise
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()

    async def _cancel_on_disconnect(self, task: asyncio.Task[Any]) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    def _limit(self, setting: str) -> int:
        """The limit, unless the declared length already exceeds it."""
        limit: int = getattr(self.service.settings, setting)
        if int(self.headers.get(b"content-length", 0)) > limit:
            raise bodies.too_large(setting, limit)
        return limit

    def _limited(self, chunks: Chunks, setting: str) -> Chunks:
        return bodies.limited(chunks, setting, self._limit(setting))

    def _chunks(self, setting: str, first: Message | None = None) -> Chunks:
        chunks = self._limited(self._received(first), setting)
        encoding = self.headers.get(b"content-encoding", b"identity").lower()
        if encoding in _COMPRESSED:
            chunks = self._limited(bodies.inflated(chunks), setting)
        elif encoding != b"identity":
            name = self.header("content-encoding")
            raise InvalidRequestError(f"the Content-Encoding {name!r} is not gzip or deflate")
        return chunks if setting == _UPLOAD_LIMIT else self._counted(chunks)  # It goes to disk.

    async def _counted(self, chunks: Chunks) -> Chunks:
        self.ticket.check_room(int(self.headers.get(b"content-length", 0)))
        async for chunk in chunks:
            self.ticket.take(self.ticket.bytes + len(chunk))
            yield chunk

    async def _received(self, message: Message | None) -> Chunks:
        while True:
            message = message or await self._receive()
            if message["type"] == "http.disconnect":
                raise RunCancelledError("the caller disconnected")
            if chunk := message.get("body"):
                yield chunk
            if not message.get("more_body"):
                return
            message = None

    async def _only_part(self) -> Chunks:
        async with self.form(_UPLOAD_LIMIT) as form:
            async for chunk in bodies.part_chunks(_only_value(form)):
                yield chunk

    async def _form_as_json(self, fields: Collection[str]) -> bytes:
        async with self.form() as form:
            if not set(form) <= set(fields):
                return await bodies.joined(bodies.part_chunks(_only_value(form)))
            members = [
                b'"%s": %s' % (name.encode(), await bodies.joined(bodies.part_chunks(part)))
                for name, part in form.items()
            ]
        return b"{%s}" % b", ".join(members)


def _only_value(form: FormData) -> Any:
    parts = form.multi_items()
    if len(parts) != 1:
        names = ", ".join(name for name, _ in parts) or "none"
        raise InvalidRequestError(f"the form must have exactly one part, and has {names}")
    return parts[0][1]


async def _once(chunk: bytes) -> Chunks:
    yield chunk


async def _current_exchange(request: Request) -> Exchange:
    exchange: Exchange = request.scope[SCOPE_KEY]
    return exchange


CurrentExchange = Annotated[Exchange, Depends(_current_exchange)]
