"""The inside of a worker: a local runner that answers the server's requests."""

import asyncio
import logging
import sys
from collections.abc import Callable
from typing import Any

from ....engine import allocator
from ....engine.errors import JitError
from ...logs import log, log_to_stderr
from ...settings import Settings
from ...store.files import check_file
from ..local import LocalRunner
from ..protocol import Call
from .worker import Reply, Request

# A model that holds the GIL must let requests in, and replies out, sooner than Python's 5 ms.
_GIL_SWITCH_SECONDS = 0.001


class Host:
    def __init__(self) -> None:
        self._running: dict[int, Call] = {}  # by the server's number for the call
        self._unfinished: set[asyncio.Future[Any]] = set()

    def answer(self, request: Request, send: Callable[[Reply], object]) -> None:
        """Call `send` with the reply: before returning, if the request is a tiny call."""

        def finish(outcome: asyncio.Future[Any]) -> None:
            self._unfinished.discard(outcome)
            if request.operation == "run":
                self._running.pop(request.arguments[0], None)
            send(_reply_to(request, outcome))

        if request.operation == "run":
            outcome = self._run(*request.arguments)
        else:
            outcome = asyncio.create_task(self._manage(request))
        if outcome.done():
            finish(outcome)
        else:
            self._unfinished.add(outcome)
            outcome.add_done_callback(finish)

    def _run(self, number: int, call: Call) -> asyncio.Future[Any]:
        self._running[number] = call
        return self._runner.run(call)

    async def _manage(self, request: Request) -> Any:
        match request.operation:
            case "start":
                return await self._start(*request.arguments)
            case "cancel":
                return self._cancel(*request.arguments)
            case "load" if digest := request.arguments[0].digest:
                await asyncio.to_thread(check_file, request.arguments[0].path, digest)
        return await getattr(self._runner, request.operation)(*request.arguments)

    async def _start(self, settings: Settings) -> None:
        log_to_stderr(settings.log_level)
        sys.setswitchinterval(_GIL_SWITCH_SECONDS)
        allocator.share_between_threads()
        self._runner: LocalRunner = LocalRunner(settings)
        await self._runner.start()

    def _cancel(self, number: int) -> None:
        if call := self._running.get(number):
            self._runner.cancel(call)


def _reply_to(request: Request, outcome: asyncio.Future[Any]) -> Reply:
    error = outcome.exception()
    if error is None:
        return Reply(request.number, outcome.result())
    if not isinstance(error, JitError):  # Only our own errors are sure to survive pickling.
        log("worker request failed", logging.ERROR, error, operation=request.operation)
        error = RuntimeError(f"{error!r} in a worker")
    return Reply(request.number, error=error)
