"""A worker that is one life of a Ray actor."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import ray
from ray.exceptions import RayError

from ...errors import WorkerLostError
from ..workers.worker import Request, Worker


class ActorWorker(Worker):
    def __init__(self, actor: Any, name: str, memory_limit: int | None) -> None:
        super().__init__(name)
        self._actor = actor
        self._is_unreachable = False
        self._when_answered(actor.watch.remote(memory_limit), self.end)

    @classmethod
    async def launch(cls, archive: Any, memory_limit: int | None, actor: Any) -> Self:
        """Wait until Ray has placed the actor, or restarted it."""
        try:
            name = await actor.claim.options(max_task_retries=-1).remote([archive])
        except RayError as error:
            raise WorkerLostError(f"Ray cannot start a replica: {error}") from error
        return cls(actor, name, memory_limit)

    async def until_gone(self) -> None:
        """The next claim waits for the restart."""

    def _send(self, request: Request) -> None:
        self._when_answered(self._actor.answer.remote(request), self._receive)

    def _kill(self) -> None:
        if not self._is_unreachable:  # Otherwise this might hit the restarted actor.
            ray.kill(self._actor, no_restart=False)

    def _when_answered(self, reference: Any, accept: Callable[[Any], None]) -> None:
        def deliver(answer: asyncio.Future[Any]) -> None:
            if error := answer.exception():
                self._is_unreachable = True
                self.end(f"died or became unreachable ({type(error).__name__})")
            else:
                accept(answer.result())

        asyncio.wrap_future(reference.future()).add_done_callback(deliver)
