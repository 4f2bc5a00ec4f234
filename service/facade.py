"""`Service`: everything that a protocol needs, in one typed object."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from ..engine.errors import JitError, NotFoundError
from ..engine.runtime.signature import Signature
from .admission import Admission, Backlog, Ticket
from .catalog import Catalog, ModuleEntry
from .errors import (
    DatabaseAwayError,
    InvalidRequestError,
    OverloadedError,
    StateLostError,
    StorageError,
)
from .futures import StoredFutures
from .handover import Handover
from .jobs import CALLER_PRIORITY, FUTURE_PRIORITY, Job, Pipelines, Target
from .logs import log
from .previews import Preview, parameter_names, preview
from .registry import Registration, Registry, Rollout, Staged
from .relay import Relay, RemoteTarget
from .runners import create_runner
from .runners.protocol import Runner, View
from .scheduler import Scheduler
from .sessions import Session, Sessions
from .settings import Settings
from .shadows import Shadows
from .store import open_store
from .store.files import Content
from .store.futures import FutureRecord
from .store.modules import Reading
from .tracing import open_tracer
from .versions import Version

_TIDY_SECONDS = 1.0
_DRAIN_POLL_SECONDS = 0.02


class Service:
    """Open it with `async with`, and use it from that event loop only."""

    def __init__(self, settings: Settings | None = None, runner: Runner | None = None) -> None:
        self.settings = settings or Settings()
        self.admission = Admission(self.settings)
        self._runner = runner or create_runner(self.settings)
        self.pipelines: Pipelines | None = None
        self.skipped: dict[str, str] = {}  # why a model in a folder is not served, by its name

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opened:
            self._store = store = await opened.enter_async_context(open_store(self.settings))
            await self._runner.start()
            opened.push_async_callback(self._runner.close)
            self._loop = asyncio.get_running_loop()
            self.admission.is_draining = False
            self._scheduler = Scheduler(
                self._runner, self.admission, lambda: self.pipelines, self.settings
            )
            self._scheduler.tracer = opened.enter_context(open_tracer())
            front = store.fronts.own_id if store.is_shared else None
            self._sessions = Sessions(self._runner, self.settings, front)
            self._catalog = Catalog(store, self._runner, self._sessions.close_all_of)
            self._registry = Registry(self._catalog, store.files, self.settings)
            self._futures = StoredFutures(store, self._scheduler, self.settings)
            self._handover = Handover(
                store, self._catalog, self._futures, self._scheduler, self._sessions, self.settings
            )
            self._relay = Relay(store, self._catalog, self._futures)
            self._shadows = Shadows(self._catalog, self._scheduler)
            await self._catalog.open()
            await self._futures.recount()
            await self._handover.look()
            self._restoring = asyncio.create_task(self._catalog.load_serving())
            self._draining: asyncio.Task[None] | None = None
            opened.callback(self._restoring.cancel)
            duties = [self._keep_tidy, self._handover.keep_going, self._shadows.keep_going]
            if store.is_shared:
                duties += [self._catalog.follow_others, self._keep_shared_store_tidy]
            for duty in duties:
                opened.callback(asyncio.create_task(_until_done(duty)).cancel)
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

    def stored_entry(self, name: str) -> ModuleEntry | None:
        """Of a module that is served, or withdrawn."""
        return self._catalog.stored_entry(name)

    def version(self, name: str, number: int | None = None) -> Version:
        """A module's default version or a given one. `await version.load()` describes it."""
        return self._catalog.find(name, number)

    def version_of(self, target: Target) -> Version:
        """It may have been deleted since, and be finishing its calls."""
        return self._catalog.by_key(target.key) or self.version(target.module, target.version)

    def choose(self, name: str, sequence: int | str | None = None) -> Version:
        """The version for a call that pins none: its sequence's, or one by the traffic's shares."""
        entry = self._catalog.entry(name)
        if sequence:
            for version in entry.versions.values():
                if version.session_of_sequence(sequence) in self._sessions:
                    return version
        return entry.choose()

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
        await self._registry.roll_out(name, Rollout(version=number))
        return self.version(name, number)

    async def roll_out(self, name: str, rollout: Rollout) -> None:
        await self._registry.roll_out(name, rollout)

    async def note_reading(self, name: str, source: str, reading: Reading) -> None:
        """Remember, with a module, what one of the operator's sources held."""
        await self._registry.note_reading(name, source, reading)

    async def set_withdrawn(self, name: str, is_withdrawn: bool) -> None:
        """Stop serving a module but keep all of it, or serve it again as it was."""
        await self._registry.set_withdrawn(name, is_withdrawn)
        await self._sessions.free_closed()
        await self._catalog.unload_unused()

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
            return await self._resolve_in_session(name, method, version, session)
        found = self.choose(name) if version is None else self._catalog.find(name, version)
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
            ticket.note_effect()
        arguments = (args, kwargs or {})
        if type(target) is RemoteTarget:
            job = Job(target, *arguments, timeout, self._loop.create_future())
            return asyncio.create_task(self._relay.run(job))
        copy = self._shadows.copy(target, arguments)
        if self._scheduler.has_room_for(target):
            running = self._scheduler.start(target, arguments, timeout)
        else:
            job = Job(target, *arguments, timeout, self._loop.create_future())
            running = self._line_up(job, max_wait, ticket)
        if copy:
            self._shadows.follow(copy, running)
        return running

    def _line_up(
        self, job: Job, max_wait: float | None, ticket: Ticket | None
    ) -> asyncio.Future[Any]:
        job.is_stored, job.priority = False, (ticket and ticket.priority) or CALLER_PRIORITY
        if ticket and ticket.module:  # The request was accepted earlier, so its steps go on.
            job.has_place = ticket.is_stored or ticket.module == job.target.module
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
        job = Job(target, args, kwargs or {}, timeout, self._loop.create_future())
        job.priority = priority or FUTURE_PRIORITY
        if job.is_for_processor:
            return await self._futures.submit(job, idempotency_key)
        Signature(target.description.schema).bind(args, kwargs)  # A misfit is refused, not stored.
        if type(target) is RemoteTarget:
            return await self._futures.post(job, idempotency_key)
        copy = self._shadows.copy(target, (job.args, job.kwargs))
        record = await self._futures.submit(job, idempotency_key)
        if copy and (job.result.done() or job.execution or job.queued_bytes is not None):
            self._shadows.follow(copy, job.result)  # A repeat's job is never admitted.
        return record

    async def future(self, future_id: str, wait: float = 0) -> FutureRecord:
        return await self._futures.get(future_id, wait)

    async def future_arguments(self, future_id: str) -> Preview | None:
        """Each as a short text, by its name. None if they are no longer at hand."""
        record = await self._futures.record(future_id)
        if (remembered := self._futures.previews.recall(record)) is not None:
            return remembered
        if (arguments := await self._futures.stored_arguments(future_id)) is None:
            return None
        version = self._catalog.by_key(record.version_key)
        methods = version.description.methods if version and version.description else {}
        method = methods.get(record.method)
        return preview(parameter_names(method) if method else [], arguments)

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
        found = self.choose(name) if version is None else self.version(name, version)
        session = await self._sessions.open(found, session_id, idle_seconds)
        if name not in self.modules:
            self._sessions.close(session)
            raise NotFoundError(f"{name} was deleted while the session was opening")
        return session

    def session(self, session_id: str) -> Session:
        if self._relay.is_remote(session_id):
            raise StateLostError(
                "another front holds the session, and its processor's state: "
                "send all of its requests to that front"
            )
        return self._sessions.find(session_id)

    async def close_session(self, session_id: str) -> None:
        if self._relay.is_remote(session_id):
            return await self._relay.close(session_id)
        if self._store.fronts.others:
            await self._handover.take_addressed()
        self._sessions.close(self._sessions.find(session_id))
        await self._sessions.free_closed()
        with suppress(StorageError):
            await self._store.sequences.release_closed(lambda each: each != session_id)
        return None

    async def claim_sequence(
        self, version: Version, sequence: int | str, starts: bool | None
    ) -> None:
        """Raises if a sequence that is not open here is another front's, or was lost with one."""
        if self._store.is_shared:
            name = f"{version.record.module}/{sequence!r}"
            await self._store.sequences.claim(name, version.session_of_sequence(sequence), starts)

    async def inspect(self, target: Target, view: View) -> Any:
        return await self._runner.inspect(target.key, target.method, view)

    async def profile(self, target: Target) -> dict[str, Any]:
        """Repeat a recent call, and say what share of it ran outside compiled groups, and why."""
        if (sample := target.history.sample) is None:
            raise InvalidRequestError("there is no quick call to repeat: call the method first")
        return await self._runner.profile(target.key, target.method, sample)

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
            "fronts": ("Servers that share the store.", len(self._store.fronts.others) + 1),
            "futures_stored": ("Futures in the store.", self._futures.count),
            "futures_unfinished": ("Pending and running futures here.", len(self._futures.own)),
        }
        backlogs = {name: self.backlog(name) for name in self.modules}
        return Snapshot(methods, backlogs, gauges, responses, self.modules).render()

    async def _debug_state_if_loaded(self, version: Version, method: str) -> Any:
        if version.description:
            with suppress(JitError):  # It may be unloaded meanwhile.
                return await self._runner.inspect(version.record.key, method, "debug-state")
        return {}

    async def _resolve_in_session(
        self, name: str, method: str, number: int | None, session_id: str
    ) -> Target:
        if self._relay.is_remote(session_id):
            version = await self._relay.version_of(session_id)
            _check_belongs(version, name, number)
            return await self._relay.target(version, method, session_id)
        if self._store.fronts.others:  # What they accepted earlier goes first.
            await self._handover.take_addressed()
        session = self._sessions.find(session_id)
        _check_belongs(session.version, name, number)
        return session.target(method)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            with suppress(DatabaseAwayError):  # The store has logged that.
                self._sessions.close_expired()
                await self._sessions.free_closed()
                await self._catalog.unload_unused()
                await self._futures.remove_expired()

    async def _keep_shared_store_tidy(self) -> None:
        def close_if_taken_over(announcement: str) -> None:
            with suppress(NotFoundError):
                self._sessions.close(self._sessions.find(sequences.taken_over(announcement) or ""))

        def is_open_or_opening(session_id: str) -> bool:
            return session_id in self._sessions or session_id in self.admission.turns

        sequences, lease = self._store.sequences, self.settings.front_lease_seconds
        with self._store.fronts.subscribed("sequence", close_if_taken_over):
            while True:
                await asyncio.sleep(lease / 2)
                with suppress(StorageError):
                    await sequences.release_closed(is_open_or_opening)
                    await sequences.forget_lost(self.settings.session_idle_seconds)
                    await self._catalog.remove_retired(before=time.time() - 3 * lease)

    async def _finish_accepted_work(self) -> None:
        self._scheduler.cancel_spare()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_seconds):
                while self._futures.own or not self._scheduler.is_idle:
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        await self._futures.abandon()
        self._scheduler.interrupt_all()


async def _until_done(duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await duty()
        except Exception as error:
            log("background work failed, and starts again", logging.ERROR, error)
            await asyncio.sleep(_TIDY_SECONDS)


def _check_belongs(version: Version, name: str, number: int | None) -> None:
    record = version.record
    if name != record.module or number not in (None, record.number):
        raise InvalidRequestError(
            f"the session belongs to version {record.number} of {record.module}"
        )
