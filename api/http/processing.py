"""Carries HTTP requests to processors, and their replies and streams back."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from ...service.jobs import Target
from ...service.pipelines.host import Processors
from ...service.pipelines.processor import Message, Processor, Response
from ...service.sequences import SequenceStep, in_sequence
from ...service.values import size_in_bytes
from ...service.versions import Version
from ..wire.documents import JSON, encode_answer
from . import bodies
from .exchange import EVENT_STREAM, Exchange, Reply

_MAIN_PARTS = ("data", "body")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection")

Turn = tuple[Target, dict[str, Any]]  # with the processor's state


async def answer(
    exchange: Exchange, processor: Processor, target: Target, session_id: str | None = None
) -> Reply:
    @asynccontextmanager
    async def turn() -> AsyncIterator[Turn]:
        state = exchange.service.session(session_id).notes if session_id else {}
        async with exchange.ticket.place(target.module, session_id):
            yield target, state

    exchange.ticket.target = target
    message = await read_message(exchange)
    return await exchange.while_connected(_respond(exchange, processor, message, turn()))


async def answer_in_sequence(
    exchange: Exchange, processor: Processor, version: Version, method: str, step: SequenceStep
) -> Reply:
    @asynccontextmanager
    async def turn() -> AsyncIterator[Turn]:
        async with in_sequence(exchange.service, exchange.ticket, version, step) as session:
            with session.target(method) as target:
                exchange.ticket.target = target
                yield target, session.notes

    message = await read_message(exchange)
    return await exchange.while_connected(_respond(exchange, processor, message, turn()))


async def read_message(exchange: Exchange) -> Message:
    """It also gives the ticket the priority that the query names."""
    body, form = await _read_body(exchange)
    query = exchange.query
    if (priority := query.get("priority", "")).isdecimal() and len(priority) < 10:
        exchange.ticket.priority = int(priority)
    headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in exchange.headers.items()}
    return Message(body, form, query, headers, {})


async def _respond(
    exchange: Exchange,
    processor: Processor,
    message: Message,
    turn: AbstractAsyncContextManager[Turn],
) -> Reply:
    host = Processors.of(exchange.service)
    async with (
        turn as (target, state),
        host.responding(processor, target, message, exchange.ticket, state) as response,
    ):
        if not response.is_stream:
            return await host.in_thread(_as_reply, response)
        head = _reply(response, b"", EVENT_STREAM)
        async for item in response.body:
            await exchange.send_event(head, await _encoded(host, item))
        return head


async def _encoded(host: Processors, item: Any) -> bytes:
    is_bulky = size_in_bytes(item) > JSON.bulky_bytes
    return await host.in_thread(encode_answer, item) if is_bulky else encode_answer(item)


def _as_reply(response: Response) -> Reply:
    body = b"" if response.status in (204, 304) else response.body
    if isinstance(body, bytes):
        return _reply(response, body, "application/octet-stream")
    if isinstance(body, str):
        return _reply(response, body.encode(errors="replace"), "text/plain; charset=utf-8")
    return _reply(response, encode_answer(body), JSON.media_type)


def _reply(response: Response, body: bytes, media_type: str) -> Reply:
    headers = {name.lower(): value.strip() for name, value in response.headers.items()}
    media_type = headers.pop("content-type", media_type)
    kept = {name: value for name, value in headers.items() if name not in _FRAMING_HEADERS}
    return Reply(body, media_type, response.status, kept)


async def _read_body(exchange: Exchange) -> tuple[bytes, dict[str, bytes]]:
    if exchange.is_form:
        async with exchange.form() as parts:
            form = {
                name: await bodies.joined(bodies.part_chunks(part)) for name, part in parts.items()
            }
    else:
        body = await exchange.body()
        # `curl -d` calls any body a form, so the type alone proves nothing.
        is_form = "urlencoded" in (exchange.header("content-type") or "")
        if not (is_form and body.startswith((b"data=", b"body="))):
            return body, {}
        fields = parse_qsl(body.decode("latin-1"), encoding="latin-1")
        bodies.check_distinct(name for name, _ in fields)
        form = {name: value.encode("latin-1") for name, value in fields}
    candidates = [*(form[name] for name in _MAIN_PARTS if name in form), *form.values(), b""]
    return candidates[0], form
