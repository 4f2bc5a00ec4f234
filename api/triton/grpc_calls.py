"""One gRPC call: its key, its limits and its errors, as the gate sees to them for HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from ...service import Service
from ...service.admission import Ticket
from ...service.errors import Failure, InvalidRequestError
from ...service.jobs import trace_headers
from ...service.logs import log
from ...service.waiting import shielded
from ..http.access import AccessPolicy, Role
from ..http.errors import status_of
from .grpc_messages import Message

_Code = grpc.StatusCode
_CODES = {  # by HTTP status; any other is INVALID_ARGUMENT
    401: _Code.UNAUTHENTICATED,
    403: _Code.PERMISSION_DENIED,
    404: _Code.NOT_FOUND,
    409: _Code.FAILED_PRECONDITION,
    410: _Code.ABORTED,
    413: _Code.RESOURCE_EXHAUSTED,
    429: _Code.RESOURCE_EXHAUSTED,
    499: _Code.CANCELLED,
    500: _Code.INTERNAL,
    503: _Code.UNAVAILABLE,
    504: _Code.DEADLINE_EXCEEDED,
    507: _Code.RESOURCE_EXHAUSTED,
}
_MOST_DETAIL_BYTES = 2000  # It travels as a header, escaped, and clients take 8 KiB of those.


@dataclass
class Call:
    service: Service
    context: Any
    headers: dict[bytes, bytes]
    request_type: Message
    _latest: tuple[asyncio.Task[None], int] | None = None

    def parse(self, data: bytes, ticket: Ticket) -> Message:
        ticket.take(len(data))
        try:
            return self.request_type.FromString(data)
        except DecodeError as error:
            raise InvalidRequestError(f"the message is malformed: {error}") from error

    async def write(self, reply: Message) -> None:
        """At the reader's pace."""
        await self.context.write(reply.SerializeToString())

    async def write_promptly(self, reply: Message) -> None:
        """Raises if the reader takes longer than `stall_seconds`."""
        self._latest = asyncio.create_task(self.write(reply)), reply.ByteSize()
        async with asyncio.timeout(self.service.settings.stall_seconds):
            await shielded(self._latest[0])

    async def finish_writing(self) -> None:
        """gRPC cannot take a message back, so its bytes count until the peer reads or leaves."""
        if self._latest:
            (writing, size), ticket = self._latest, Ticket(self.service.admission)
            ticket.hold(size)
            try:
                await asyncio.gather(writing, return_exceptions=True)
            finally:
                ticket.close()


Unary = Callable[[Call, Ticket, Message], Awaitable[Message]]
Streaming = Callable[[Call], Awaitable[None]]


def one_reply(answer: Unary) -> Streaming:
    """On the wire a single message is a stream of one. As such it is read only once admitted."""

    async def exchange(call: Call) -> None:
        ticket, cause = Ticket(call.service.admission), None
        try:
            async with asyncio.timeout(call.service.settings.stall_seconds):
                data = await call.context.read()
            if data is grpc.aio.EOF:
                raise InvalidRequestError("the call has no message")
            reply = await answer(call, ticket, call.parse(data, ticket))
            ticket.take_for_reply(reply.ByteSize())
            await call.write(reply)
        except Exception as error:
            cause = error
            raise
        finally:
            ticket.close(cause)

    return exchange


def handler_of(
    service: Service, access: AccessPolicy, role: Role, request_type: Message, answer: Streaming
) -> grpc.RpcMethodHandler:
    async def handle(_: AsyncIterator[bytes], context: Any) -> None:
        metadata = context.invocation_metadata() or ()
        headers = {k.encode(): v.encode() for k, v in metadata if isinstance(v, str)}
        if b"traceparent" in headers:
            trace_headers.set({k: v for k, v in metadata if k in ("traceparent", "tracestate")})
        call = Call(service, context, headers, request_type)
        try:
            access.authorize(role, headers, None)
            await answer(call)
        except Exception as error:
            failure = report(error, service, request_type)
            detail = failure.full_text.encode()[:_MOST_DETAIL_BYTES].decode(errors="ignore")
            context.set_code(_CODES.get(status_of(failure), _Code.INVALID_ARGUMENT))
            context.set_details(detail)
        finally:
            await call.finish_writing()

    return grpc.stream_stream_rpc_method_handler(handle)


def report(error: Exception, service: Service, request_type: Message) -> Failure:
    """Logs it too, unless it only sheds load."""
    failure = Failure.of(error)
    if type(error) is TimeoutError:
        limit = f"stall_seconds={service.settings.stall_seconds:g}"
        failure = Failure("timeout", f"a message was not sent or read within {limit}")
    if failure.code == "internal_error":
        log("unexpected error", logging.ERROR, error)
    if failure.code != "overloaded":
        log("grpc request", request=request_type.__name__, code=failure.code)
    return failure
