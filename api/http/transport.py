"""Shortcuts through uvicorn, whose work for each request outweighs a small model's."""

import asyncio
from typing import Any, cast

from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_MOST_HELD_BYTES = 1 << 16
_MOST_GATHERED_BYTES = 1 << 20


class JoiningTransport:
    """Holds small writes until the event loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = loop
        self._held = b""

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _MOST_HELD_BYTES:
            self._flush()
            self._transport.write(data)
            return
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)


def send_at_once(send: Send, header_lines: bytes, body: bytes) -> bool:
    """Write a 200 reply, if `send` is our own server's and the connection needs no care.

    Checking and rebuilding the headers is otherwise a tenth of a small call's cost.
    """
    cycle = getattr(send, "__self__", None)
    if type(cycle) is not RequestResponseCycle or not isinstance(cycle.transport, JoiningTransport):
        return False
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    cycle.response_started = cycle.response_complete = True
    defaults = b"".join([b"%s: %s\r\n" % header for header in cycle.default_headers])
    cycle.transport.write(b"HTTP/1.1 200 OK\r\n%s%s\r\n%s" % (defaults, header_lines, body))
    cycle.on_response()
    return True


class JoiningProtocol(HttpToolsProtocol):
    """Also looks for idleness now and then, where uvicorn would set a timer for each request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, JoiningTransport(transport, self.loop)))
        self._was_active = True
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_check.cancel()
        super().connection_lost(exc)

    def on_body(self, body: bytes) -> None:
        """A body the size of an image reaches the app in one piece, with no pause in reading."""
        if self.cycle.response_complete or len(self.cycle.body) + len(body) > _MOST_GATHERED_BYTES:
            super().on_body(body)
        else:
            self.cycle.body += body

    def on_response_complete(self) -> None:
        self._was_active = True
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()

    def _close_if_idle(self) -> None:
        if self._was_active or (self.cycle and not self.cycle.response_complete):
            self._was_active = False
            self._idle_check = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        else:
            self.transport.close()
