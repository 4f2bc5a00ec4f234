"""The layer that every request passes: its id, the site checks, hot routes, errors and the log."""

import itertools
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Sequence

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...service import Service
from ...service.errors import Failure
from ...service.logs import log
from ..wire.documents import JSON
from .access import AccessPolicy, Role
from .errors import failure_of, headers_of, status_of
from .exchange import SCOPE_KEY, Exchange, Reply
from .families import RouteFamily, native_error
from .transport import send_at_once

_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_HEADER_LINES = b"content-type: %s\r\ncontent-length: %d\r\nx-request-id: %s\r\n"


class Gate:
    def __init__(self, service: Service, families: Sequence[RouteFamily], routes: ASGIApp) -> None:
        self.responses: Counter[int] = Counter()  # by status
        self._service = service
        self._families = families
        self._routes = routes
        self._access = AccessPolicy(service.settings)
        self._logs_all = service.settings.access_log
        self._hot_routes = [route for family in families for route in family.hot_routes]
        self._ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, itertools.count(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        exchange = Exchange(self._service, self._access, scope, receive)
        headers, failure = exchange.headers, None
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = next(self._ids)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            self._access.check_site(
                headers.get(b"host", b""), headers.get(b"origin"), exchange.server
            )
            for route in self._hot_routes:
                if route.verb == scope["method"] and (match := route.pattern.match(path)):
                    exchange.authorize(Role.INFERENCE)
                    reply = await route.handler(exchange, *match.groups())
                    status = await _send_reply(reply, request_id, send)
                    break
            else:
                scope[SCOPE_KEY] = exchange
                status = await self._pass_on(scope, receive, send, request_id)
        except Exception as error:
            failure = failure_of(error)
            if failure.code == "internal_error":
                log("unexpected error", logging.ERROR, error, request_id=request_id.decode())
            status = await _send_reply(self._error_reply(path, error, failure), request_id, send)
        self.responses[status] += 1
        # Shedding load must stay cheap; the metrics count it.
        if self._logs_all or (failure and failure.code != "overloaded"):
            _log_request(scope, request_id, status, time.perf_counter() - started, failure)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send, request_id: bytes) -> int:
        """Let FastAPI answer, and return the status that it gave."""
        status = 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        await self._routes(scope, receive, send_with_id)
        return status

    def _error_reply(self, path: str, error: Exception, failure: Failure) -> Reply:
        formats = (each.error_format for each in self._families if path.startswith(each.prefixes))
        document, status = next(formats, native_error)(failure, status_of(failure))
        return Reply(JSON.encode(document), JSON.media_type, status, headers_of(error, status))


async def _send_reply(reply: Reply, request_id: bytes, send: Send) -> int:
    body, media_type, status, extra_headers = reply
    if status == 200 and not extra_headers:
        lines = _HEADER_LINES % (media_type.encode(), len(body), request_id)
        if send_at_once(send, lines, body):
            return status
    headers = [
        (b"content-type", media_type.encode()),
        (b"content-length", b"%d" % len(body)),
        (b"x-request-id", request_id),
    ]
    if extra_headers:
        headers += [(name.encode(), value.encode()) for name, value in extra_headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status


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
