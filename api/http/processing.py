"""Runs one app's processors, within the same bounds as any other call."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from ...engine.threads import available_cpus
from ...service.jobs import Target
from ...service.pipelines.processor import Processor, Request
from ...service.sequences import SequenceStep, in_sequence
from ...service.values import map_leaves
from ...service.versions import Version
from ..wire.documents import JSON, check_fits_json
from . import bodies
from .exchange import Exchange, Reply

_MAIN_PARTS = ("data", "body")


class ProcessorHost:
    def __init__(self, attached: Mapping[str, Processor]) -> None:
        """The keys are `MODULE/METHOD`, or `MODULE` for its `forward`."""
        self._attached: dict[str, dict[str, Processor]] = {}
        for key, processor in attached.items():
            module, _, method = key.partition("/")
            self._attached.setdefault(module, {})[method or "forward"] = processor
        # Loading and storage share asyncio's threads, of which there are a few more than this.
        self._threads = asyncio.Semaphore(min(available_cpus(), 24))

    def attached_to(self, module: str) -> Mapping[str, Processor]:
        """By method."""
        return self._attached.get(module, {})

    def attach(self, module: str, by_method: dict[str, Processor]) -> None:
        """In place of the module's present ones."""
        self._attached[module] = by_method

    async def answer(
        self, exchange: Exchange, processor: Processor, target: Target, session_id: str | None
    ) -> Reply:
        exchange.ticket.target = target
        body, form = await _read_body(exchange)
        state = exchange.service.session(session_id).notes if session_id else {}

        async def take_turn() -> Reply:
            async with exchange.ticket.place(target.module, session_id):
                return await self._process(exchange, processor, target, state, body, form)

        return await exchange.while_connected(asyncio.create_task(take_turn()))

    async def answer_in_sequence(
        self,
        exchange: Exchange,
        processor: Processor,
        version: Version,
        method: str,
        step: SequenceStep,
    ) -> Reply:
        body, form = await _read_body(exchange)

        async def take_turn() -> Reply:
            async with in_sequence(exchange.service, exchange.ticket, version, step) as session:
                with session.target(method) as target:
                    exchange.ticket.target, state = target, session.notes
                    return await self._process(exchange, processor, target, state, body, form)

        return await exchange.while_connected(asyncio.create_task(take_turn()))

    async def _process(
        self,
        exchange: Exchange,
        processor: Processor,
        target: Target,
        state: dict[str, Any],
        body: bytes,
        form: dict[str, bytes],
    ) -> Reply:
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in exchange.headers.items()}
        service, ticket = exchange.service, exchange.ticket
        request = Request(
            body, form, exchange.query, headers, state, target, service, self._threads, ticket
        )
        return await request.in_thread(_as_reply, await processor.process(request))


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


def _as_reply(answer: Any) -> Reply:
    if isinstance(answer, bytes):
        return Reply(answer, "application/octet-stream")
    if isinstance(answer, str):
        return Reply(answer.encode(errors="replace"), "text/plain; charset=utf-8")
    return Reply(JSON.encode(map_leaves(_without_numpy, answer)), JSON.media_type)


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        check_fits_json(value.shape)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
