"""The part of a runner that is the same wherever its workers are."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from ....engine.errors import NotFoundError
from ...errors import OverloadedError, WorkerLostError
from ...settings import Settings
from ..protocol import Arguments, Call, ModuleDescription, ModuleSpec, View
from .router import Router
from .worker import Operation

_ANSWER_SECONDS = 10.0  # A stuck worker must not hold up the metrics.
_COUNTERS = ("guard_hits", "guard_misses", "compile_seconds", "group_runs", "group_declines")


class _Loaded(NamedTuple):
    router: Router
    description: ModuleDescription


class PooledRunner(ABC):
    """A subclass says which pool a module goes to."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._modules: dict[str, _Loaded] = {}

    @abstractmethod
    async def load(self, spec: ModuleSpec) -> ModuleDescription: ...

    async def unload(self, key: str) -> None:
        if module := self._modules.pop(key, None):
            module.router.unload(key)

    def run(self, call: Call) -> asyncio.Future[Any]:
        router, description = self._module(call.key)
        return router.run(call, description.methods[call.method].is_stateful)

    def cancel(self, call: Call) -> None:
        if module := self._modules.get(call.key):
            module.router.cancel(call)

    async def open_session(self, key: str, session: str) -> None:
        await self._module(key).router.open_session(key, session)

    async def close_session(self, key: str, session: str) -> None:
        if module := self._modules.get(key):
            module.router.close_session(key, session)

    async def inspect(self, key: str, method: str, view: View) -> Any:
        """Each worker has its own plans. These are the first one's, with the counters of all."""
        answers = await self._ask_holders("inspect", key, method, view)
        if not answers:
            raise OverloadedError("no worker is available to answer")
        if view != "debug-state":
            return answers[0]
        sums = {name: sum(each[name] for each in answers) for name in _COUNTERS}
        reasons = sorted({reason for each in answers for reason in each["last_declines"]})
        return answers[0] | sums | {"last_declines": reasons}

    async def profile(self, key: str, method: str, arguments: Arguments) -> dict[str, Any]:
        for worker in self._module(key).router.pool.holders(key):
            return dict(await worker.ask("profile", key, method, arguments))
        raise OverloadedError("no worker is available to answer")

    async def flush(self, key: str, method: str) -> None:
        await self._ask_holders("flush", key, method)

    async def _load_through(self, router: Router, spec: ModuleSpec) -> ModuleDescription:
        pool = router.pool
        description = await pool.load(spec)
        self._modules[spec.key] = _Loaded(router, description)
        slots = self._settings.concurrency or pool.capacity
        # A busy method leaves a quarter of the slots to the others.
        return replace(description, slots=slots - slots // 4, batch_slots=len(pool))

    def _module(self, key: str) -> _Loaded:
        if key not in self._modules:
            raise NotFoundError("the module is not loaded")
        return self._modules[key]

    async def _ask_holders(self, operation: Operation, key: str, *arguments: Any) -> list[Any]:
        """The answers of those workers that give one in time."""
        asked = [
            asyncio.wait_for(worker.ask(operation, key, *arguments), _ANSWER_SECONDS)
            for worker in self._module(key).router.pool.holders(key)
        ]
        answers = []
        for outcome in await asyncio.gather(*asked, return_exceptions=True):
            if not isinstance(outcome, BaseException):
                answers.append(outcome)
            elif not isinstance(outcome, WorkerLostError | TimeoutError):
                raise outcome
        return answers
