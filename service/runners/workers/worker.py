"""The server's handle on one worker, from its start to its death."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from ...errors import WorkerLostError

Operation = Literal[
    "start",
    "load",
    "unload",
    "run",
    "cancel",
    "open_session",
    "close_session",
    "inspect",
    "profile",
    "flush",
]

_numbers = itertools.count()


class Request(NamedTuple):
    number: int
    operation: Operation
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    number: int
    value: Any = None
    error: BaseException | None = None


class Worker(ABC):
    """A replacement is another `Worker`, so that nothing takes its state for this one's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.modules: set[str] = set()
        self.states = 0  # the sessions and module states that would die with it
        self.loss: str | None = None  # what happened to it, as in "was killed by SIGSEGV"
        self.ended = asyncio.Event()
        self._replies: dict[int, asyncio.Future[Any]] = {}

    def ask(self, operation: Operation, *arguments: Any) -> asyncio.Future[Any]:
        """The future fails with `WorkerLostError` if the worker ends before it answers."""
        reply = asyncio.get_running_loop().create_future()
        if self.loss:
            reply.set_exception(self._loss_error())
            return reply
        number = next(_numbers)
        self._send(Request(number, operation, arguments))
        self._replies[number] = reply
        return reply

    def tell(self, operation: Operation, *arguments: Any) -> None:
        """Like `ask`, where the answer does not matter."""
        if not self.loss:
            self._send(Request(next(_numbers), operation, arguments))

    def end(self, loss: str) -> None:
        """Kill the worker, unless it is dead, and fail what it has not answered."""
        if self.loss:
            return
        self.loss = loss
        self.ended.set()
        self._kill()
        for number in list(self._replies):
            self._receive(Reply(number, error=self._loss_error()))

    def _receive(self, reply: Reply) -> None:
        future = self._replies.pop(reply.number, None)
        if future is None or future.cancelled():
            return
        if reply.error is None:
            future.set_result(reply.value)
        else:
            future.set_exception(reply.error)

    def _loss_error(self) -> WorkerLostError:
        return WorkerLostError(f"the worker {self.loss}")

    @abstractmethod
    def _send(self, request: Request) -> None: ...

    @abstractmethod
    def _kill(self) -> None: ...

    @abstractmethod
    async def until_gone(self) -> None:
        """After `end`, wait until a replacement may be started."""
