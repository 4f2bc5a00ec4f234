"""The layer that every request passes: its id, its ticket, the site checks, errors and the log."""

import itertools
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Sequence

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...service import Service
from ...service.admission import SMALL_BYTES, Ticket
from ...service.errors import Failure
from ...service.jobs import trace_headers
from ...service.logs import log
from ..wire.documents import JSON
from .access import AccessPolicy
from .errors import failure_of, headers_of, status_of
from .exchange import SCOPE_KEY, Exchange, Reply
from .families import HotRoute, RouteFamily, native_error

_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_REMEMBERED_ROUTES = 1024
_SLICE_BYTES = 1 << 20


class Gate:
    """The innermost of the app's middleware, so that the others see its replies too."""

    def __init__(self, service: Service, families: Sequence[RouteFamily]) -> None:
        self.responses: Counter[int] = Counter()  # by status
        self._service = service
        self._families = families
        self._access = AccessPolicy(service.settings)
        self._routed: dict[tuple[str, str], tuple[HotRoute, dict[str, str]]] = {}
        self._logs_all = service.settings.access_log
        self._ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, itertools.count(1))

    def before(self, app: ASGIApp, /) -> ASGIApp:
        self._routes = app
        return self.answer

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._routes(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        exchange = scope[SCOPE_KEY] = Exchange(self._service, self._access, scope, receive)
        headers, ticket, failure, cause = exchange.headers, exchange.ticket, None, None
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = next(self._ids)

        if parent := headers.get(b"traceparent"):
            state = exchange.header("tracestate") or ""
            trace_headers.set({"traceparent": parent.decode("latin-1"), "tracestate": state})

        def send_reply(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            elif len(message.get("body", b"")) > SMALL_BYTES:
                return _send_slowly(message, ticket, send)
            return send(message)

        exchange.send = send_reply
        try:
            self._access.check_site(
                headers.get(b"host", b""), headers.get(b"origin"), exchange.server
            )
            await exchange.keep_in_step()  # Every request waits here alike, so none overtakes.
            if routed := self._routed.get(key := (scope["method"], scope["path"])):
                scope["route"], scope["path_params"] = routed
                await routed[0].handle(scope, receive, send_reply)
            else:
                await self._routes(scope, receive, send_reply)
                self._remember_route(key, scope)
        except Exception as error:
            failure, cause = failure_of(error), error
            if failure.code == "internal_error":
                log("unexpected error", logging.ERROR, error, request_id=request_id.decode())
            if head := exchange.stream_head:
                await exchange.send_event(head, JSON.encode(native_error(failure, 0)[0]), b"error")
                await exchange.finish(head)
            elif not status:
                await exchange.finish(self._error_reply(scope, error, failure))
        finally:
            ticket.close(cause)
            if parent:
                trace_headers.set({})  # The connection's next request may inherit this context.
            del scope[SCOPE_KEY], cause  # Cycles would keep the body until the next collection.
        self.responses[status] += 1
        # Shedding load must stay cheap; the metrics count it.
        if self._logs_all or (failure and failure.code != "overloaded"):
            _log_request(scope, request_id, status, time.perf_counter() - started, failure)

    def _remember_route(self, key: tuple[str, str], scope: Scope) -> None:
        """The router's search costs as much as a small model's run, and its answer stays."""
        if scope["method"] == "POST" and isinstance(route := scope.get("route"), HotRoute):
            if len(self._routed) >= _REMEMBERED_ROUTES:
                self._routed.clear()
            self._routed[key] = route, scope["path_params"]

    def _error_reply(self, scope: Scope, error: Exception, failure: Failure) -> Reply:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        formats = (each.error_format for each in self._families if path.startswith(each.prefixes))
        document, status = next(formats, native_error)(failure, status_of(failure))
        return Reply(JSON.encode(document), JSON.media_type, status, headers_of(error, status))


async def _send_slowly(message: Message, ticket: Ticket, send: Send) -> None:
    """At the reader's pace, so that the ticket counts the bytes until they have gone."""
    body = message["body"]
    ticket.hold(len(body))
    for start in range(0, len(body), _SLICE_BYTES):
        await send({**message, "body": body[start : start + _SLICE_BYTES], "more_body": True})
    await send({**message, "body": b""})


def _log_request(
    scope: Scope, request_id: bytes, status: int, seconds: float, failure: Failure | None
) -> None:
    log(
        "request",
        logging.WARNING if status >= 500 else logging.INFO,
        request_id=request_id.decode(),
        method=scope["method"],
        path=scope["path"],
        status=status,
        seconds=round(seconds, 6),
        code=failure and failure.code,
    )
