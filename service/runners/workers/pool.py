"""A fixed number of supervised workers, which all hold the same modules."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...errors import OverloadedError
from ...settings import Settings
from ..protocol import ModuleDescription, ModuleSpec
from .supervisor import LOAD_SECONDS, Launch, Supervisor
from .worker import Worker

_SECRETS = ("api_key", "inference_key", "management_key")


class Pool:
    def __init__(self, launches: Iterable[Launch], settings: Settings, threads: int) -> None:
        """Begins to start a worker with each launch. Each may use `threads` for one operator."""
        self.width = settings.concurrency or max(8, 2 * threads)  # calls at once, on one worker
        self.listeners: list[Callable[[], None]] = []
        self._start_seconds = settings.worker_start_seconds
        self._changed = asyncio.Event()
        changes = {"threads": threads, "concurrency": self.width, **dict.fromkeys(_SECRETS)}
        own_settings = settings.model_copy(update=changes)
        self._supervisors = [Supervisor(each, own_settings, self._announce) for each in launches]

    def __len__(self) -> int:
        return len(self._supervisors)

    @property
    def capacity(self) -> int:
        return self.width * len(self)

    @property
    def is_complete(self) -> bool:
        return all(supervisor.worker for supervisor in self._supervisors)

    def holders(self, key: str) -> list[Worker]:
        """The workers that can run a module now."""
        workers = (supervisor.worker for supervisor in self._supervisors)
        return [worker for worker in workers if worker and key in worker.modules]

    def refusal_of(self, key: str) -> Exception | None:
        """Why no worker will hold a module again, if that is so."""
        assignments = (supervisor.assignments.get(key) for supervisor in self._supervisors)
        refusals = [assignment.refusal if assignment else None for assignment in assignments]
        return refusals[0] if all(refusals) else None

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for workers to start, until `condition` holds."""
        try:
            async with asyncio.timeout(self._start_seconds):
                while not condition():
                    self._raise_failure_to_start()
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            limit = f"worker_start_seconds={self._start_seconds:g}"
            raise OverloadedError(f"no worker became available within {limit}") from None

    async def load(self, spec: ModuleSpec) -> ModuleDescription:
        """Try one worker first, so that a module that kills it costs no other."""
        await self.until(lambda: any(supervisor.worker for supervisor in self._supervisors))
        first, *others = sorted(self._supervisors, key=_state_at_stake)
        try:
            description = await _load_under(first, spec)
            await self._load_under_all(others, spec)
        except BaseException:
            self.unload(spec.key)
            raise
        return description

    def unload(self, key: str) -> None:
        for supervisor in self._supervisors:
            supervisor.withdraw(key)

    async def close(self) -> None:
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors))

    async def _load_under_all(self, supervisors: list[Supervisor], spec: ModuleSpec) -> None:
        """A worker that is absent or slow is not waited for. It catches up."""
        assignments = [(supervisor.worker, supervisor.assign(spec)) for supervisor in supervisors]
        with suppress(OverloadedError):
            await self.until(
                lambda: all(
                    not worker or worker.loss or assignment.settled.is_set()
                    for worker, assignment in assignments
                )
            )

    def _raise_failure_to_start(self) -> None:
        failures = [supervisor.failure_to_start for supervisor in self._supervisors]
        if failures[0] and all(failures):
            raise failures[0]

    def _announce(self) -> None:
        self._changed.set()
        for listener in self.listeners:
            listener()


def _state_at_stake(supervisor: Supervisor) -> float:
    return supervisor.worker.states if supervisor.worker else float("inf")


async def _load_under(supervisor: Supervisor, spec: ModuleSpec) -> ModuleDescription:
    assignment = supervisor.assign(spec)
    with suppress(TimeoutError):
        await asyncio.wait_for(assignment.settled.wait(), LOAD_SECONDS)
    if assignment.description is None:
        late = OverloadedError(f"no worker loaded the module within {LOAD_SECONDS:g} s")
        raise assignment.refusal or late
    return assignment.description
