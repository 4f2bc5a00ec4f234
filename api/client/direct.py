"""Posts calls over plain sockets. Through httpx, a call costs several times as much CPU."""

import asyncio
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httptools
import httpx

CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 4.0  # Many servers and proxies close an idle connection after five.
_READ_BYTES = 1 << 16


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # by names in lower case
    body: bytes


def is_direct(url: httpx.URL) -> bool:
    """TLS, passwords in the URL and proxies are left to httpx."""
    has_proxy = getproxies().keys() & {"http", "all"} and not proxy_bypass(url.host)
    return url.scheme == "http" and not url.userinfo and not has_proxy


class DirectPool:
    """Connections to one server. It fails with httpx's exceptions, as httpx would."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self._address = url.host, url.port or 80
        self._prefix = url.raw_path.decode().rstrip("/")
        self._headers = _header_lines({"host": url.netloc.decode(), **headers})
        self._idle: list[tuple[socket.socket, float]] = []  # each with the time of its last use

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        head = (
            f"POST {self._prefix}{path} HTTP/1.1\r\n{self._headers}{_header_lines(headers)}"
            f"content-length: {len(body)}\r\n\r\n"
        )
        connection, reader = self._take_idle() or await self._connect(), _ResponseReader()
        try:
            await _send(connection, head.encode(), body)
            return await reader.read(connection)
        except (OSError, httptools.HttpParserError) as error:
            raise httpx.ReadError(str(error)) from error
        finally:
            if reader.keeps_alive:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()  # If the caller was cancelled, this cancels the run.

    def _take_idle(self) -> socket.socket | None:
        while self._idle:
            connection, last_used = self._idle.pop()
            if time.monotonic() - last_used < _IDLE_SECONDS and _is_open(connection):
                return connection
            connection.close()
        return None

    async def _connect(self) -> socket.socket:
        try:
            connection = await asyncio.to_thread(
                socket.create_connection, self._address, CONNECT_SECONDS
            )
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection


class _ResponseReader:
    """The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.keeps_alive = False
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._is_complete = self._ends_by_closing = False

    async def read(self, connection: socket.socket) -> Response:
        loop = asyncio.get_running_loop()
        while not self._is_complete and (data := await loop.sock_recv(connection, _READ_BYTES)):
            self._parser.feed_data(data)
        if not self._is_complete and not self._ends_by_closing:
            raise ConnectionResetError("the connection closed before the reply was complete")
        return Response(self._parser.get_status_code(), self._headers, b"".join(self._chunks))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        is_sized = "content-length" in self._headers or "transfer-encoding" in self._headers
        self._ends_by_closing = not is_sized and self._parser.get_status_code() >= 200

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._is_complete = self._parser.get_status_code() >= 200  # Others precede the reply.
        self.keeps_alive = self._is_complete and self._parser.should_keep_alive()


async def _send(connection: socket.socket, head: bytes, body: bytes) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):  # A server may refuse the body early; its reply says why.
        for part in (head + body,) if len(body) < _READ_BYTES else (head, body):
            await loop.sock_sendall(connection, part)


def _is_open(idle: socket.socket) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    try:
        idle.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _header_lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
