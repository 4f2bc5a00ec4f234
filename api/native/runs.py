"""Running a method, at once or as a stored future."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import msgspec

from ...engine.errors import JitError
from ...service.errors import InvalidRequestError
from ...service.jobs import Target
from ...service.runners.protocol import Arguments
from ...service.store.futures import FutureRecord
from ..http.exchange import Exchange, Reply
from ..http.families import OwnFamily, parameter
from ..wire.arguments import decode_arguments
from .methods import METHOD
from .models import ErrorReply, FutureReply, RunReply, RunRequest

family = OwnFamily("runs", error_model=ErrorReply)

_FIELDS = RunRequest.__struct_fields__
IDEMPOTENCY_KEY = parameter(
    "Idempotency-Key", "header", "string", "A repeat with this key gets the first call's future."
)


@family.hot("POST", f"{METHOD}/run", body=RunRequest, response_model=RunReply)
async def run(exchange: Exchange, name: str, method: str) -> Reply:
    """Run a method and return its result. Disconnecting cancels the run."""
    request = await _read(exchange, name, method)
    with await _resolve(exchange, name, method, request) as target:
        args, kwargs = await _arguments(exchange, target, request)
        await exchange.keep_in_step(keeps_order=target.touches_state)
        running = exchange.service.run(
            target, args, kwargs, request.timeout, ticket=exchange.ticket
        )
    result = running.result() if running.done() else await exchange.while_connected(running)
    await exchange.keep_in_step()
    return await exchange.reply({"stack": [result]})


@family.hot(
    "POST",
    f"{METHOD}/run-async",
    body=RunRequest,
    parameters=[IDEMPOTENCY_KEY],
    response_model=FutureReply,
    status_code=202,
)
async def run_async(exchange: Exchange, name: str, method: str) -> Reply:
    """Accept a call as a future. It is on disk when the reply comes."""
    request = await _read(exchange, name, method)
    key = exchange.header("idempotency-key") or None
    with await _resolve(exchange, name, method, request) as target:
        args, kwargs = await _arguments(exchange, target, request)
        future = await exchange.service.submit(
            target, args, kwargs, request.timeout, key, priority=request.priority
        )
    return await accepted(exchange, future)


async def accepted(exchange: Exchange, future: FutureRecord) -> Reply:
    location = {"location": exchange.url_of(f"/v1/futures/{future.id}")}
    reply = await exchange.reply({"id": future.id, "state": future.state})
    return reply._replace(status=202, headers=location)


async def _read(exchange: Exchange, name: str, method: str) -> RunRequest:
    try:
        request = _checked(await exchange.document(_FIELDS))
    except JitError:
        with suppress(JitError):  # It counts against the default version, if that is loaded.
            exchange.ticket.target = exchange.service.version(name).target(method)
        raise
    exchange.ticket.priority = request.priority
    return request


def _checked(document: dict[str, Any]) -> RunRequest:
    try:
        return msgspec.convert(document, RunRequest)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRequestError(f"{error}; a run has the fields {', '.join(_FIELDS)}") from error


async def _arguments(exchange: Exchange, target: Target, request: RunRequest) -> Arguments:
    """Takes them out of the request, where numbers need far more memory than in arrays."""
    exchange.ticket.target = target
    method, stack, kwargs = target.description, request.stack, request.kwargs
    request.stack, request.kwargs = [], {}
    if exchange.is_bulky:
        return await asyncio.to_thread(decode_arguments, method, stack, kwargs)
    return decode_arguments(method, stack, kwargs)


def _resolve(exchange: Exchange, name: str, method: str, request: RunRequest) -> Awaitable[Target]:
    """The version may be pinned in the query too, as it is for the routes that have no body."""
    version = version_in_query(exchange) if request.version is None else request.version
    return exchange.service.resolve(name, method, version, request.session)


def version_in_query(exchange: Exchange) -> int | None:
    text = exchange.scope["query_string"] and exchange.query.get("version")
    if text and (not text.isdecimal() or len(text) > 18):
        raise InvalidRequestError(f"the version must be a number, not {text!r}")
    return int(text) if text else None
