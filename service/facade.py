"""`Service`: everything that a protocol needs, in one typed object."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from ..engine.errors import JitError, NotFoundError
from ..engine.runtime.signature import Signature
from .admission import Admission, Backlog, Ticket
from .catalog import Catalog, ModuleEntry
from .errors import DatabaseAwayError, InvalidRequestError, OverloadedError
from .futures import StoredFutures
from .handover import Handover
from .jobs import CALLER_PRIORITY, FUTURE_PRIORITY, Job, Target
from .logs import log
from .registry import Registration, Registry, Staged
from .runners import create_runner
from .runners.protocol import Runner, View
from .scheduler import Scheduler
from .sessions import Session, Sessions
from .settings import Settings
from .store import open_store
from .store.files import Content
from .store.futures import FutureRecord
from .store.modules import Reading
from .versions import Version

_TIDY_SECONDS = 1.0
_DRAIN_POLL_SECONDS = 0.02


class Service:
    """Open it with `async with`, and use it from that event loop only."""

    def __init__(self, settings: Settings | None = None, runner: Runner | None = None) -> None:
        self.settings = settings or Settings()
        self.admission = Admission(self.settings)
        self._runner = runner or create_runner(self.settings)
        self.skipped: dict[str, str] = {}  # why a model in a folder is not served, by its name

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opened:
            self._store = store = await opened.enter_async_context(open_store(self.settings))
            await self._runner.start()
            opened.push_async_callback(self._runner.close)
            self._loop = asyncio.get_running_loop()
            self.admission.is_draining = False
            self._scheduler = Scheduler(self._runner, self.admission, self.settings)
            self._sessions = Sessions(self._runner, self.settings)
            self._catalog = Catalog(store, self._runner, self._sessions.close_all_of)
            self._registry = Registry(self._catalog, store.files, self.settings)
            self._futures = StoredFutures(store, self._scheduler, self.settings)
            self._handover = Handover(
                store, self._catalog, self._futures, self._scheduler, self.settings
            )
            await self._catalog.open()
            await self._futures.recount()
            await self._handover.look()
            self._restoring = asyncio.create_task(self._catalog.load_serving())
            self._draining: asyncio.Task[None] | None = None
            opened.callback(self._restoring.cancel)
            opened.callback(asyncio.create_task(self._keep_tidy()).cancel)
            opened.callback(asyncio.create_task(self._handover.keep_going()).cancel)
            self._opened = opened.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._opened:
            await self.drain()

    @property
    def is_ready(self) -> bool:
        """Whether the stored modules have loaded, and draining has not begun."""
        has_restored = self._restoring.done() or not self.modules
        return has_restored and not self.admission.is_draining

    def drain(self) -> asyncio.Task[None]:
        """Refuse new calls from now on, and give accepted ones `drain_seconds` to finish."""
        self.admission.is_draining = True
        self._draining = self._draining or asyncio.create_task(self._finish_accepted_work())
        return self._draining

    @property
    def modules(self) -> Mapping[str, ModuleEntry]:
        return self._catalog.modules

    def entry(self, name: str) -> ModuleEntry:
        return self._catalog.entry(name)

    def version(self, name: str, number: int | None = None) -> Version:
        """A module's default version or a given one. `await version.load()` describes it."""
        return self._catalog.find(name, number)

    async def register(self, registration: Registration) -> tuple[Version, bool]:
        """Make a new version the default, and say whether the module is new too."""
        async with self.staged(registration) as staged:
            return await staged.commit()

    def staged(self, registration: Registration) -> AbstractAsyncContextManager[Staged]:
        """Store a version's files, so that it can be loaded before anything changes."""
        return self._registry.staged(registration)

    def stored(self, content: Content) -> AbstractAsyncContextManager[Path]:
        """Keep an upload in a file, to look into it before it is registered."""
        return self._registry.stored(content)

    async def set_default_version(self, name: str, number: int) -> Version:
        await self._registry.roll_out(name, default=number)
        return self.version(name, number)

    async def note_reading(self, name: str, source: str, reading: Reading) -> None:
        """Remember, with a module, what one of the operator's sources held."""
        await self._registry.note_reading(name, source, reading)

    async def delete(self, name: str) -> None:
        """Remove every version and session of a module. Calls already accepted still finish."""
        await self._registry.delete(name)
        await self._sessions.free_closed()
        await self._catalog.unload_unused()

    async def delete_version(self, name: str, number: int) -> None:
        """Remove a version other than the default. Its open sessions go on."""
        await self._registry.delete_version(name, number)
        await self._catalog.unload_unused()

    async def resolve(
        self, name: str, method: str, version: int | None = None, session: str | None = None
    ) -> Target:
        """Find a method, and load its version if need be. Enter the result at once, by `with`."""
        if session is not None:
            return self._session_of(name, version, session).target(method)
        found = self._catalog.find(name, version)
        if found.description is None:
            await found.load()
        return found.target(method)

    def run(
        self,
        target: Target,
        args: list[Any],
        kwargs: dict[str, Any] | None = None,
        timeout: float | None = None,
        max_wait: float | None = None,
        *,
        ticket: Ticket | None = None,
    ) -> asyncio.Future[Any]:
        """Start a call with plain values. Cancelling the future cancels the run.

        `timeout` bounds the whole call, and `max_wait` only its time in the queue.
        """
        if ticket and target.touches_state:
            ticket.is_repeatable = False
        if self._scheduler.has_room_for(target):
            return self._scheduler.start(target, (args, kwargs or {}), timeout)
        job = Job(target, args, kwargs or {}, timeout, self._loop.create_future())
        job.is_stored, job.priority = False, (ticket and ticket.priority) or CALLER_PRIORITY
        if ticket and ticket.module:  # The request was accepted earlier, so its steps go on.
            job.has_place = ticket.module == target.module
        else:
            self.admission.check_open()
        self._scheduler.admit(job)
        self._scheduler.enqueue(job)
        if max_wait is not None:
            late = OverloadedError(f"the call passed its timeout of {max_wait:g} s in the queue")
            timer = self._loop.call_later(max_wait, job.fail_if_waiting, late)
            job.result.add_done_callback(lambda _: timer.cancel())
        return job.result

    async def submit(
        self,
        target: Target,
        args: list[Any],
        kwargs: dict[str, Any] | None = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        *,
        priority: int = 0,
    ) -> FutureRecord:
        """Accept a call as a stored future. It is on disk when this returns."""
        Signature(target.description.schema).bind(args, kwargs)  # A misfit is refused, not stored.
        job = Job(target, args, kwargs or {}, timeout, self._loop.create_future())
        job.priority = priority or FUTURE_PRIORITY
        return await self._futures.submit(job, idempotency_key)

    async def future(self, future_id: str, wait: float = 0) -> FutureRecord:
        return await self._futures.get(future_id, wait)

    async def cancel_future(self, future_id: str) -> FutureRecord:
        return await self._futures.cancel(future_id)

    def list_futures(self, limit: int = 100) -> list[FutureRecord]:
        """It waits for the database, so call it on a thread."""
        return self._futures.latest(limit)

    async def open_session(
        self,
        name: str,
        version: int | None = None,
        *,
        session_id: str | None = None,
        idle_seconds: float | None = None,
    ) -> Session:
        """Open a session. One that already has the chosen `session_id` is closed."""
        session = await self._sessions.open(self.version(name, version), session_id, idle_seconds)
        if name not in self.modules:
            self._sessions.close(session)
            raise NotFoundError(f"{name} was deleted while the session was opening")
        return session

    def session(self, session_id: str) -> Session:
        return self._sessions.find(session_id)

    async def close_session(self, session_id: str) -> None:
        self._sessions.close(self._sessions.find(session_id))
        await self._sessions.free_closed()

    async def inspect(self, target: Target, view: View) -> Any:
        return await self._runner.inspect(target.key, target.method, view)

    async def flush(self, target: Target) -> None:
        await self._runner.flush(target.key, target.method)

    def backlog(self, name: str) -> Backlog:
        return self.admission.backlogs.get(name, Backlog())

    async def metrics(self, responses: Mapping[int, int]) -> bytes:
        """Prometheus's text format. `responses` counts the protocols' replies by status."""
        from .metrics import MethodSample, Snapshot

        methods = []
        for version in list(self._catalog.all_versions()):
            for name, history in list(version.histories.items()):
                labels = [version.record.module, str(version.record.number), name]
                state = await self._debug_state_if_loaded(version, name)
                methods.append(MethodSample(labels, history.statistics, state))
        gauges = {
            "running": ("Executions in progress.", self._scheduler.running),
            "bytes_in_flight": ("Bodies and replies in memory.", self.admission.bytes_in_flight),
            "sessions": ("Open sessions.", len(self._sessions)),
            "futures_stored": ("Futures in the data directory.", self._futures.count),
            "futures_unfinished": ("Pending and running futures here.", len(self._futures.own)),
        }
        backlogs = {name: self.backlog(name) for name in self.modules}
        return Snapshot(methods, backlogs, gauges, responses).render()

    async def _debug_state_if_loaded(self, version: Version, method: str) -> Any:
        if version.description:
            with suppress(JitError):  # It may be unloaded meanwhile.
                return await self._runner.inspect(version.record.key, method, "debug-state")
        return {}

    def _session_of(self, name: str, version: int | None, session_id: str) -> Session:
        session = self._sessions.find(session_id)
        record = session.version.record
        if name != record.module or version not in (None, record.number):
            raise InvalidRequestError(
                f"the session belongs to version {record.number} of {record.module}"
            )
        return session

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            try:
                self._sessions.close_expired()
                await self._sessions.free_closed()
                await self._catalog.unload_unused()
                await self._futures.remove_expired()
            except DatabaseAwayError:
                pass  # The store has logged that.
            except Exception as error:
                log("tidying failed", logging.ERROR, error)

    async def _finish_accepted_work(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_seconds):
                while self._futures.own or not self._scheduler.is_idle:
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        await self._futures.abandon()
        self._scheduler.interrupt_all()
