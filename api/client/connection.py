"""Sends requests, repeats those that are safe to repeat, and turns failures into our errors."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Mapping
from functools import lru_cache
from typing import Any

import httpx

from ..wire.packing import MSGPACK, TAGGED_MSGPACK, unpack
from .errors import ClientError, OverloadedError, TransportError, error_from

Body = bytes | Callable[[], AsyncIterator[bytes]]  # a stream is made afresh for each attempt

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_CONNECT_SECONDS = 10.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_GATEWAY_STATUSES = (502, 503, 504)

_parse_url = lru_cache(maxsize=256)(httpx.URL)  # Parsing is a tenth of a small request's cost.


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
        self._http = httpx.AsyncClient(
            headers={"accept": TAGGED_MSGPACK}
            | ({"authorization": f"Bearer {api_key}"} if api_key else {}),
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),  # A run has its own timeout.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            transport=transport,
        )

    async def close(self) -> None:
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
        params = {name: value for name, value in (query or {}).items() if value is not None}
        url, attempt = _parse_url(self._url + path), 0
        while True:
            content = body() if callable(body) else body
            pause = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
            try:
                response = await self._http.request(
                    verb, url, content=content, params=params or None, headers=headers
                )
            except httpx.TransportError as cause:
                if attempt >= self._retries or not (
                    is_idempotent or isinstance(cause, _NEVER_SENT)
                ):
                    raise TransportError(f"{verb} {url} failed: {cause!r}") from cause
            else:
                if response.is_success:
                    return _decode(response)
                error = _error_of(response)
                if attempt >= self._retries or not _is_worth_repeating(error, is_idempotent):
                    raise error
                pause = max(pause, _retry_after(response))
            await asyncio.sleep(pause * random.uniform(1.0, 1.5))  # or clients return in step
            attempt += 1


def _decode(response: httpx.Response) -> Any:
    media_type = response.headers.get("content-type", "")
    if media_type.startswith(MSGPACK):
        return unpack(response.content)
    return response.json() if "json" in media_type and response.content else response.text


def _error_of(response: httpx.Response) -> ClientError:
    try:
        return error_from(response.json()["error"], response.status_code)
    except (ValueError, LookupError, TypeError, AttributeError):  # A proxy answered.
        message = f"{response.status_code} {response.reason_phrase}: {response.text[:200]}"
        return error_from({"message": message}, response.status_code)


def _is_worth_repeating(error: ClientError, is_idempotent: bool) -> bool:
    is_from_gateway = error.code is None and error.status in _GATEWAY_STATUSES
    return isinstance(error, OverloadedError) or (is_idempotent and is_from_gateway)


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(float(seconds), _LONGEST_PAUSE_SECONDS) if seconds.isdecimal() else 0.0
