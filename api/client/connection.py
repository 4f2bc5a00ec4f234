"""Sends requests, repeats those that are safe to repeat, and turns failures into our errors."""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from typing import Any

import httpx
from httpx_sse import EventSource

from ..wire.packing import MSGPACK, TAGGED_MSGPACK, unpack
from .errors import ClientError, OverloadedError, TransportError, error_from

Body = bytes | Callable[[], AsyncIterator[bytes]]  # a stream is made afresh for each attempt

_CONNECT_SECONDS = 10.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_GATEWAY_STATUSES = (502, 503, 504)


class Connection:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        retries: int,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"the URL must begin with http:// or https://, unlike {url!r}")
        self._url = url.rstrip("/")
        self._retries = retries
        headers = {"accept": TAGGED_MSGPACK}
        if api_key:
            headers["authorization"] = f"Bearer {header_value('api_key', api_key)}"
        self._http = httpx.AsyncClient(
            headers=headers,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),  # A run has its own timeout.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            transport=transport,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def request(self, verb: str, path: str, body: Body | None = None, **options: Any) -> Any:
        """The decoded reply. `options` are those of `_send`."""
        return _decode(await self._send(verb, path, body, **options))

    async def events(self, path: str, body: Body, **options: Any) -> AsyncGenerator[Any, None]:
        """The items of a streamed reply. Any other reply counts as one item."""
        async with aclosing(await self._send("POST", path, body, stream=True, **options)) as reply:
            try:
                if not reply.headers.get("content-type", "").startswith("text/event-stream"):
                    await reply.aread()
                    yield _decode(reply)
                    return
                async for event in EventSource(reply).aiter_sse():
                    if event.event == "error":
                        raise error_from(event.json()["error"])
                    yield event.json()
            except httpx.TransportError as cause:
                raise TransportError(f"the stream from {reply.url} broke: {cause!r}") from cause

    async def _send(
        self,
        verb: str,
        path: str,
        body: Body | None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        is_idempotent: bool = False,
        stream: bool = False,
    ) -> httpx.Response:
        """A request that may have run is repeated only if it is idempotent."""
        is_idempotent |= verb == "GET"
        given = {name: value for name, value in (query or {}).items() if value is not None}
        attempt, pause = 0, _FIRST_PAUSE_SECONDS
        while True:
            content = body() if callable(body) else body
            request = self._http.build_request(
                verb, self._url + path, content=content, params=given or None, headers=headers
            )
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            except httpx.TransportError as cause:
                is_safe = is_idempotent or isinstance(cause, _NEVER_SENT)
                if attempt >= self._retries or not is_safe:
                    raise TransportError(f"{verb} {self._url}{path} failed: {cause!r}") from cause
            else:
                error = _error_of(response)
                if attempt >= self._retries or not _is_worth_repeating(error, is_idempotent):
                    raise error
                pause = max(pause, _retry_after(response))
            await asyncio.sleep(pause * random.uniform(1.0, 1.5))  # or clients return in step
            attempt, pause = attempt + 1, min(2 * pause, _LONGEST_PAUSE_SECONDS)


def header_value(name: str, text: str) -> str:
    """Without the line break that follows a key read from a file."""
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError(f"{name} must be printable ASCII, because it is sent as a header")
    return text


def _decode(response: httpx.Response) -> Any:
    media_type = response.headers.get("content-type", "text/plain")
    if media_type.startswith(MSGPACK):
        return unpack(response.content)
    if "json" in media_type and response.content:
        return response.json()
    return response.text if media_type.startswith("text/") else response.content


def _error_of(response: httpx.Response) -> ClientError:
    status = response.status_code
    try:
        return error_from(response.json()["error"], status)
    except (ValueError, LookupError, TypeError, AttributeError):  # A proxy or a processor answered.
        message = f"{status} {httpx.codes.get_reason_phrase(status)}: {response.text[:200]}"
        return error_from({"message": message}, status)


def _is_worth_repeating(error: ClientError, is_idempotent: bool) -> bool:
    is_from_gateway = error.code is None and error.status in _GATEWAY_STATUSES
    may_have_run = is_from_gateway or error.code == "database_away"
    return isinstance(error, OverloadedError) or (is_idempotent and may_have_run)


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_PAUSE_SECONDS) if seconds.isdecimal() else 0.0
