"""Polling, cancelling and listing stored futures."""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Response

from ...service.errors import InvalidRequestError
from ...service.store.futures import FutureRecord
from ..http.errors import error_document
from ..http.exchange import CurrentExchange, Exchange, Reply
from ..http.families import OwnFamily, parameter
from .models import (
    ArgumentPreview,
    ErrorReply,
    FutureArguments,
    FutureList,
    FutureReply,
    FutureSummary,
)

family = OwnFamily("futures", error_model=ErrorReply)

_LONGEST_WAIT_SECONDS = 300.0
_WAIT = parameter("wait", "query", "number", "Seconds to wait for the future to finish.")


@family.hot("GET", "/v1/futures/{future_id}", parameters=[_WAIT], response_model=FutureReply)
async def get_future(exchange: Exchange, future_id: str) -> Reply:
    """A future's state, and then its result or error."""
    wait = _seconds(exchange.query.get("wait", "0"))
    return await exchange.reply(_document(await exchange.service.future(future_id, wait)))


@family.inference.get("/v1/futures/{future_id}/arguments")
async def get_future_arguments(exchange: CurrentExchange, future_id: str) -> FutureArguments:
    """What a future was called with, in brief."""
    texts = await exchange.service.future_arguments(future_id)
    if texts is None:
        return FutureArguments(arguments=None)
    return FutureArguments(
        arguments=[ArgumentPreview(name=name, text=text) for name, text in texts.items()]
    )


@family.inference.delete("/v1/futures/{future_id}", response_model=FutureReply)
async def cancel_future(exchange: CurrentExchange, future_id: str) -> Response:
    """Cancel a future. One that has finished stays as it is."""
    reply = await exchange.reply(_document(await exchange.service.cancel_future(future_id)))
    return reply.as_response()


@family.management.get("/v1/futures")
async def list_futures(
    exchange: CurrentExchange, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> FutureList:
    """Unfinished futures and then finished ones, the newest first, without their results."""
    futures = await asyncio.to_thread(exchange.service.list_futures, limit)
    return FutureList(
        futures=[FutureSummary.model_validate(each, from_attributes=True) for each in futures]
    )


def _seconds(text: str) -> float:
    try:
        if (seconds := float(text)) >= 0:
            return min(seconds, _LONGEST_WAIT_SECONDS)
    except ValueError:
        pass
    raise InvalidRequestError(f"wait must be a number of seconds, not {text!r}")


def _document(future: FutureRecord) -> dict[str, Any]:
    document: dict[str, Any] = {"id": future.id, "state": future.state}
    if future.state == "done":
        document["stack"] = [future.result]
    if future.error:
        document["error"] = error_document(future.error)
    return document
