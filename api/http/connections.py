"""Bounds what peers can cost: their number, the size of their heads, and their time.

A `Connection` stands between the socket and uvicorn's protocol, and deals with both through
asyncio's interfaces only.
"""

import asyncio
import re
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..wire.documents import JSON
from .app import App
from .exchange import COMPANY_KEY

Flush = Callable[[], None]

_STATE_KEY = "jitserve.connection"
_END_OF_HEAD = b"\r\n\r\n"
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_MOST_PIPELINED = 1024
_MOST_JOINED_BYTES = 1 << 16
_LEAST_PROGRESS_BYTES = 1 << 10  # A trickle must not hold memory for ever either.
_CROWDED_STALL_SECONDS = 2.0
_LINGER_SECONDS = 0.02


class Connections:
    """Give uvicorn `protocol` as its HTTP protocol, and `answer` as its app."""

    def __init__(self, app: App, limit: int, tls: ssl.SSLContext | None) -> None:
        self.settings, self.tls = app.service.settings, tls
        self.open: set[Connection | Handshake] = set()
        self.latest: Connection | None = None  # to bring a request
        self.more_follow = False  # the request that was begun last
        self._app, self._middleware = app, app.build_middleware_stack()
        self._admission = app.service.admission
        self._limit = limit
        self._flushes: list[Flush] = []

    def protocol(self, app_state: dict[str, Any], **arguments: Any) -> asyncio.Protocol:
        state = dict(app_state)
        state[_STATE_KEY] = connection = Connection(self)
        connection.inner = HttpToolsProtocol(app_state=state, **arguments)
        return Handshake(self, connection) if self.tls else connection

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self._app  # Calling the app itself would add only this, in three layers.
        connection: Connection = scope["state"][_STATE_KEY]
        scope[COMPANY_KEY] = connection.note_begun()
        try:
            await self._middleware(scope, receive, send)
        finally:
            connection.note_answered()

    def flush_soon(self, flush: Flush) -> None:
        """In the event loop's next turn, with one callback for all connections."""
        if not self._flushes:
            asyncio.get_running_loop().call_soon(self._flush_all)
        self._flushes.append(flush)

    def _flush_all(self) -> None:
        flushes, self._flushes = self._flushes, []
        for flush in flushes:
            flush()

    def admit(self, newcomer: "Connection | Handshake") -> None:
        """At the limit, the connection that has been of no use for longest makes room."""
        if len(self.open) >= self._limit:
            limit = f"the connections are at the limit max_connections={self._limit}"
            waiting = (each for each in self.open if each.waits_for_peer)
            oldest = min(waiting, key=lambda each: each.last_progress, default=None)
            if oldest is None:
                newcomer.refuse(503, "overloaded", limit)
                return
            oldest.drop(503, "overloaded", limit)
        self.open.add(newcomer)

    async def keep_watch(self) -> None:
        settings = self.settings
        interval = min(0.5, settings.stall_seconds / 4, settings.keep_alive_seconds)
        while True:
            due = time.monotonic() + interval
            await asyncio.sleep(interval)
            now = time.monotonic()
            patience = settings.stall_seconds
            if self._admission.is_crowded:
                patience = min(patience, _CROWDED_STALL_SECONDS)
            for connection in list(self.open):
                # While this server was held up, it could not see anyone's progress.
                connection.last_progress = min(connection.last_progress + now - due, now)
                connection.close_if_silent(patience)


class Handshake(asyncio.Protocol):
    """A peer on its way to TLS. The event loop would hide it, so that nothing could drop it."""

    waits_for_peer = True

    def __init__(self, connections: Connections, secured: "Connection") -> None:
        self.last_progress = time.monotonic()
        self._connections, self._secured = connections, secured

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """It starts afresh on the socket, since uvloop would read from it before `start_tls`."""
        with suppress(OSError):  # No file is left for it.
            self._socket: socket.socket = transport.get_extra_info("socket").dup()
            self._secured.handshake = self
            self._securing = asyncio.create_task(self._secure())
            self._connections.admit(self)
        cast(asyncio.Transport, transport).abort()

    def close_if_silent(self, stall_seconds: float) -> None:
        if time.monotonic() - self.last_progress > stall_seconds:
            self.drop()

    def drop(self, *unsaid: object) -> None:
        self._connections.open.discard(self)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    refuse = drop

    async def _secure(self) -> None:
        connect = asyncio.get_running_loop().connect_accepted_socket
        try:
            with suppress(OSError):
                await connect(lambda: self._secured, self._socket, ssl=self._connections.tls)
        finally:
            self._connections.open.discard(self)
            self._secured.handshake = None


class Connection(asyncio.Protocol):
    """Follows the requests with a parser of its own, which calls the `on_` methods."""

    inner: asyncio.Protocol

    def __init__(self, connections: Connections) -> None:
        self.last_progress = time.monotonic()
        self.handshake: Handshake | None = None  # which holds its place until it is made
        self._connections = connections
        self._max_head_bytes = connections.settings.max_head_bytes
        self._parser = self._create_parser()
        self._is_in_request = False
        self._is_refused = False
        self._head: bytes | None = None  # the start of a head, held back until it is whole
        self._unanswered = 0
        self._framing_bytes = 0  # since the last piece of a body, or the end of a request
        self._body_bytes = 0
        self._bytes_at_progress = 0

    @property
    def waits_for_peer(self) -> bool:
        """To begin a request, to go on with one, or to read a reply."""
        if self._socket.get_write_buffer_size() or not self._unanswered:
            return True
        return self._is_in_request and self._unanswered == 1 and self._socket.is_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._output = _JoiningTransport(self._socket, self._connections.flush_soon)
        self.inner.connection_made(cast(asyncio.Transport, self._output))
        self._connections.open.discard(self.handshake)
        self._connections.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.discard(self)
        self.inner.connection_lost(exc)
        del self.inner, self._parser  # Each refers back to this, and may hold part of a body.

    def eof_received(self) -> bool:
        """A peer that has only finished sending still gets an answer that is about to come."""
        lingers = bool(self._unanswered) and not (self._is_in_request or self._connections.tls)
        if lingers:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._output.close)
        return lingers

    def pause_writing(self) -> None:
        self.inner.pause_writing()

    def resume_writing(self) -> None:
        self.inner.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return None
        if not self._is_in_request:
            self._head, self.last_progress = b"", time.monotonic()
        held, self._framing_bytes = self._head, self._framing_bytes + len(data)
        whole = held + data if held else data
        limit = self._max_head_bytes
        if held is not None and len(whole) > limit and whole.find(_END_OF_HEAD, 0, limit) < 0:
            return self._refuse_head()
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            return self._ignore_upgrade(b"" if held is None else whole)
        except httptools.HttpParserError:
            return self.refuse(400, "invalid_request", "the request is not valid HTTP/1.1")
        if self._framing_bytes > limit:  # in a pipelined head, or in trailers
            return self._refuse_head()
        if self._unanswered > _MOST_PIPELINED:
            return self._socket.abort()
        if self._head is not None:
            self._head = whole
            return None
        return self.inner.data_received(whole)

    def on_message_begin(self) -> None:
        self._is_in_request = True

    def on_headers_complete(self) -> None:
        self._head, self._framing_bytes = None, 0
        self._unanswered += 1
        self._connections.latest = self

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        self._body_bytes += len(body)

    def on_message_complete(self) -> None:
        self._is_in_request, self._framing_bytes = False, 0

    def note_begun(self) -> bool:
        """Whether its request is one of several that were read together."""
        connections = self._connections
        follows, connections.more_follow = connections.more_follow, connections.latest is not self
        self._output.is_alone = not (follows or connections.more_follow)
        return not self._output.is_alone

    def note_answered(self) -> None:
        self._unanswered -= 1
        self.last_progress = time.monotonic()

    def close_if_silent(self, stall_seconds: float) -> None:
        now, unsent = time.monotonic(), self._socket.get_write_buffer_size()
        moved = self._body_bytes + self._output.written - unsent
        if moved >= self._bytes_at_progress + _LEAST_PROGRESS_BYTES or not self.waits_for_peer:
            self.last_progress, self._bytes_at_progress = now, moved
        settings = self._connections.settings
        is_idle = not (self._is_in_request or self._is_refused or unsent)
        if now - self.last_progress > (settings.keep_alive_seconds if is_idle else stall_seconds):
            limit = f"stall_seconds={stall_seconds:g}"
            self.drop(408, "stalled", f"the request made no progress within {limit}")

    def refuse(self, status: int, code: str, message: str) -> None:
        """Reply, and read on for a moment: closing on unread bytes would lose the reply."""
        self._is_refused, self._head = True, None
        if self._unanswered:
            self._output.close()
        else:
            self._output.write(_error_reply(status, code, message))
            asyncio.get_running_loop().call_later(0.5, self._socket.abort)

    def drop(self, status: int, code: str, message: str) -> None:
        """Close at once. A peer that is midway through a request learns why."""
        if self._is_in_request and not self._is_refused and not self._socket.is_closing():
            self._output.write(_error_reply(status, code, message))
        self._output.flush()
        self._connections.open.discard(self)
        self._socket.abort()  # To close TLS would be to wait for the peer again.

    def _refuse_head(self) -> None:
        limit = f"max_head_bytes={self._max_head_bytes}"
        self.refuse(431, "too_large", f"the request's head exceeds the limit {limit}")

    def _ignore_upgrade(self, request: bytes) -> None:
        """RFC 9110 allows it. With the header left in, the parser would skip the body."""
        head, end, rest = request.partition(_END_OF_HEAD)
        plain = _UPGRADE.sub(b"", head)
        self._unanswered -= 1
        if plain == head:
            self.refuse(400, "invalid_request", "the connection cannot change its protocol")
        else:
            self._parser, self._is_in_request = self._create_parser(), False
            self.data_received(plain + end + rest)

    def _create_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's has
        return parser


class _JoiningTransport:
    """Holds small writes until the event loop's next turn, so that a reply is one packet."""

    def __init__(self, transport: asyncio.Transport, flush_soon: Callable[[Flush], None]) -> None:
        self.written = 0
        self.is_alone = False  # A body then goes at once, with its head.
        self.is_closing = transport.is_closing
        self._transport = transport
        self._flush_soon = flush_soon
        self._held = b""

    def write(self, data: bytes) -> None:
        self.written += len(data)
        if len(self._held) + len(data) > _MOST_JOINED_BYTES:
            self.flush()
            if not self.is_closing():
                self._transport.write(data)
            return
        is_first, self._held = not self._held, self._held + data
        if is_first:
            self._flush_soon(self.flush)
        elif self.is_alone:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        info = self._transport.get_extra_info
        if not self.is_closing() and info("sslcontext") and not self.get_write_buffer_size():
            # TLS would wait for the peer's farewell, which one in a pool never sends.
            with suppress(OSError), info("socket").dup() as twin:
                twin.shutdown(socket.SHUT_RD)
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def _error_reply(status: int, code: str, message: str) -> bytes:
    body = JSON.encode({"error": {"code": code, "message": message}})
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: {JSON.media_type}\r\n"
        f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
    )
    return head.encode() + body
