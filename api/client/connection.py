"""Sends requests, repeats those that are safe to repeat, and turns failures into our errors."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import httpx

from ..wire.packing import MSGPACK, TAGGED_MSGPACK, unpack
from .direct import CONNECT_SECONDS, DirectPool, Response, is_direct
from .errors import ClientError, OverloadedError, TransportError, error_from

Body = bytes | Callable[[], AsyncIterator[bytes]]  # a stream is made afresh for each attempt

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
        self._url = url.rstrip("/")
        self._retries = retries
        headers = {"accept": TAGGED_MSGPACK}
        if api_key:
            headers["authorization"] = f"Bearer {header_value('api_key', api_key)}"
        self._http = httpx.AsyncClient(
            headers=headers,
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),  # A run has its own timeout.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            transport=transport,
        )
        parsed = _parse_url(self._url)
        self._direct = DirectPool(parsed, headers) if not transport and is_direct(parsed) else None

    async def close(self) -> None:
        if self._direct:
            self._direct.close()
            self._direct = None
        await self._http.aclose()

    async def request(
        self,
        verb: str,
        path: str,
        body: Body | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        is_idempotent: bool = False,
    ) -> Any:
        """The decoded reply. A request that may have run is repeated only if it is idempotent."""
        is_idempotent |= verb == "GET"
        attempt, pause = 0, _FIRST_PAUSE_SECONDS
        while True:
            try:
                response = await self._send(verb, path, body, query or {}, headers or {})
            except httpx.TransportError as cause:
                is_safe = is_idempotent or isinstance(cause, _NEVER_SENT)
                if attempt >= self._retries or not is_safe:
                    raise TransportError(f"{verb} {self._url}{path} failed: {cause!r}") from cause
            else:
                if response.status < 300:
                    return _decode(response)
                error = _error_of(response)
                if attempt >= self._retries or not _is_worth_repeating(error, is_idempotent):
                    raise error
                pause = max(pause, _retry_after(response))
            await asyncio.sleep(pause * random.uniform(1.0, 1.5))  # or clients return in step
            attempt, pause = attempt + 1, min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _send(
        self,
        verb: str,
        path: str,
        body: Body | None,
        query: Mapping[str, Any],
        headers: Mapping[str, str],
    ) -> Response:
        if self._direct and verb == "POST" and isinstance(body, bytes) and not query:
            return await self._direct.post(path, headers, body)
        response = await self._http.request(
            verb,
            self._url + path,
            content=body() if callable(body) else body,
            params={name: value for name, value in query.items() if value is not None},
            headers=headers,
        )
        return Response(response.status_code, response.headers, response.content)


def header_value(name: str, text: str) -> str:
    """Without the line break that follows a key read from a file."""
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError(f"{name} must be printable ASCII, because it is sent as a header")
    return text


def _parse_url(url: str) -> httpx.URL:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"the server's URL must begin with http:// or https://, unlike {url!r}")
    return httpx.URL(url)


def _decode(response: Response) -> Any:
    media_type, body = response.headers.get("content-type", ""), response.body
    if media_type.startswith(MSGPACK):
        return unpack(body)
    return json.loads(body) if "json" in media_type and body else body.decode(errors="replace")


def _error_of(response: Response) -> ClientError:
    status, _, body = response
    try:
        return error_from(json.loads(body)["error"], status)
    except (ValueError, LookupError, TypeError, AttributeError):  # A proxy answered.
        reason, text = httpx.codes.get_reason_phrase(status), body[:200].decode(errors="replace")
        return error_from({"message": f"{status} {reason}: {text}"}, status)


def _is_worth_repeating(error: ClientError, is_idempotent: bool) -> bool:
    is_from_gateway = error.code is None and error.status in _GATEWAY_STATUSES
    may_have_run = is_from_gateway or error.code == "database_away"
    return isinstance(error, OverloadedError) or (is_idempotent and may_have_run)


def _retry_after(response: Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_PAUSE_SECONDS) if seconds.isdecimal() else 0.0
