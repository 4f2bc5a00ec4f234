"""`ModelInfer` and `ModelStreamInfer`."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc
from tritonclient.grpc import service_pb2

from ...service.admission import Ticket
from ...service.pipelines.tasks import failing_together
from ...service.repository.triton.binding import METHOD
from ...service.repository.triton.tensors import Tensors
from .grpc_calls import Call, report
from .grpc_messages import Message, decode_inputs, encode_reply, values_of, wanted_outputs
from .inference import Inference
from .model import choose_version, model_of
from .operations import number_of

_MOST_UNANSWERED = 256  # in one stream; past that, the next request is not read yet
_IS_FINAL, _WANTS_FINAL = "triton_final_response", "triton_enable_empty_final_response"


async def infer(
    call: Call,
    ticket: Ticket,
    message: Message,
    emit: Callable[[Message], Awaitable[None]] | None = None,
) -> Message | None:
    """The reply; or None, if there was a stream of them for `emit`."""
    service, name = call.service, message.model_name
    request = Inference(ticket, call.headers, values_of(message.parameters))
    number = number_of(name, message.model_version)
    version = choose_version(service, name, number, request.parameters.sequence_id)
    model = await model_of(service, version)

    def reply_with(outputs: Tensors) -> Message:
        return encode_reply(message, model.number, outputs)

    if emit:
        request.emit = lambda outputs: emit(reply_with(outputs))
    with version.target(METHOD) as target:
        ticket.target = target
        request.inputs, request.outputs = decode_inputs(message), wanted_outputs(message)
        outputs = await model.infer(target, request)
    return None if outputs is None else reply_with(outputs)


async def stream_infer(call: Call) -> None:
    """Requests run side by side. Single replies keep their order, and streams go as they come."""
    room, writing = asyncio.Semaphore(_MOST_UNANSWERED), asyncio.Lock()
    (turn := asyncio.Event()).set()
    with failing_together():
        async with asyncio.TaskGroup() as requests:
            while await room.acquire() and (data := await call.context.read()) is not grpc.aio.EOF:
                request = _StreamedRequest(call, writing, turn)
                turn = request.next_turn
                task = requests.create_task(request.answer(data))
                task.add_done_callback(lambda _: room.release())


class _StreamedRequest:
    def __init__(self, call: Call, writing: asyncio.Lock, turn: asyncio.Event) -> None:
        self.next_turn = asyncio.Event()
        self._call, self._writing, self._turn = call, writing, turn
        self._ticket = Ticket(call.service.admission)
        self._write_error: Exception | None = None

    async def answer(self, data: bytes) -> None:
        message, cause = service_pb2.ModelInferRequest(), None
        try:
            try:
                message = self._call.parse(data, self._ticket)
                reply, problem = await self._last_reply(message), ""
            except Exception as error:
                if self._write_error:
                    raise self._write_error from None
                cause, reply = error, _empty_reply(message)
                problem = report(error, self._call.service, type(message)).full_text
            await self._turn.wait()
            if reply is not None:
                await self._write(reply, is_final=True, problem=problem)
        finally:
            self.next_turn.set()
            self._ticket.close(cause)

    async def _last_reply(self, message: Message) -> Message | None:
        if (reply := await infer(self._call, self._ticket, message, self._emit)) is not None:
            self._ticket.take_for_reply(reply.ByteSize())
            return reply
        return _empty_reply(message) if values_of(message.parameters).get(_WANTS_FINAL) else None

    async def _emit(self, reply: Message) -> None:
        await self._turn.wait()
        self.next_turn.set()
        self._ticket.hold(reply.ByteSize())
        await self._write(reply, is_final=False)

    async def _write(self, reply: Message, is_final: bool, problem: str = "") -> None:
        reply.parameters[_IS_FINAL].bool_param = is_final
        wrapped = service_pb2.ModelStreamInferResponse(error_message=problem, infer_response=reply)
        async with self._writing:
            try:
                await self._call.write_promptly(wrapped)
            except Exception as error:  # It ends the whole stream, and not just this request.
                self._write_error = error
                raise


def _empty_reply(request: Message) -> Message:
    return service_pb2.ModelInferResponse(
        model_name=request.model_name, model_version=request.model_version, id=request.id
    )
