"""Stored futures: calls that are on disk before they are acknowledged, and outlive a crash."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..engine.errors import JitError, NotFoundError, RunCancelledError, RunTimeoutError
from .errors import ConflictError, Failure, RunInterruptedError, StorageError, TooManyError
from .jobs import Job
from .logs import log
from .registry import Registry
from .scheduler import Scheduler
from .settings import Settings
from .store.codec import pack
from .store.futures import FutureRecord, FutureTable, pack_payload
from .versions import Version

# After a restart each module resumes this many futures at a time. Only those spend an attempt,
# so a call that brings the server down does not use up the attempts of the whole queue.
_RESUMED_AT_ONCE = 4
_WRITE_RETRY_SECONDS = 1.0


@dataclass(eq=False)
class _Live:
    """A future whose outcome is not on disk yet."""

    record: FutureRecord
    outcome: asyncio.Future[Any]
    job: Job | None = None
    stored: asyncio.Future[int] | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def snapshot(self) -> FutureRecord:
        has_started = self.job is not None and (self.job.execution or self.outcome.done())
        if has_started and self.record.state == "pending":
            return replace(self.record, state="running")
        return self.record


class StoredFutures:
    def __init__(self, table: FutureTable, scheduler: Scheduler, settings: Settings) -> None:
        self._table = table
        self._scheduler = scheduler
        self._settings = settings
        self._live: dict[str, _Live] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.count = table.count()

    @property
    def unfinished(self) -> int:
        return len(self._live)

    async def submit(self, job: Job, idempotency_key: str | None) -> FutureRecord:
        arguments = pack_payload((job.args, job.kwargs))
        record = _create_record(job, arguments, idempotency_key)
        if idempotency_key is not None and (earlier := self._find(record.id)):
            if earlier.fingerprint != record.fingerprint:
                raise ConflictError("this idempotency key was used for a different call")
            await self._until_stored(record.id)
            return earlier
        if self.count >= self._settings.max_futures:
            limit = self._settings.max_futures
            raise TooManyError(f"the stored futures are at the limit max_futures={limit}")
        self._scheduler.admit(job)
        stored = self._table.add(record, arguments)
        self.count += 1
        live = _Live(record, job.result, job, stored)
        self._track(live, self._run_once_stored(live, job, stored))
        await self._until_stored(record.id)
        return record

    async def get(self, future_id: str, wait: float = 0) -> FutureRecord:
        """A future with its result, once it has finished or `wait` seconds have passed."""
        if live := self._live.get(future_id):
            if wait > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await live.settled.wait()
            return live.snapshot
        record = self._find(future_id)
        if record is None or (record.finished and record.finished < self._oldest_kept):
            raise NotFoundError(f"the future {future_id!r} is unknown or has expired")
        if record.state == "done":
            record.result = self._table.payload(future_id)
        return record

    async def cancel(self, future_id: str) -> FutureRecord:
        """Cancel a future, unless it has finished, and return it as it then is."""
        if live := self._live.get(future_id):
            if not live.outcome.done():
                live.outcome.set_exception(RunCancelledError("the future was cancelled"))
            await live.settled.wait()
        return await self.get(future_id)

    def latest(self, limit: int) -> list[FutureRecord]:
        """Unfinished futures and then finished ones, the newest first, without results."""
        live = [each.snapshot for each in list(self._live.values())[::-1][:limit]]
        stored = self._table.latest_finished(self._oldest_kept, limit - len(live))
        return live + [record for record in stored if record.id not in self._live]

    def resume(self, registry: Registry) -> None:
        """Take up what the last server left unfinished."""
        versions = {version.record.key: version for version in registry.all_versions()}
        turns: defaultdict[str, asyncio.Semaphore]
        turns = defaultdict(lambda: asyncio.Semaphore(_RESUMED_AT_ONCE))
        for record in self._table.unfinished():
            live = _Live(record, asyncio.get_running_loop().create_future())
            version = versions.get(record.version_key)
            if obstacle := self._obstacle_to_resuming(record):
                live.outcome.set_exception(obstacle)
            elif version is None:
                live.outcome.set_exception(NotFoundError("the future's module was deleted"))
            else:
                self._spawn(self._run_again(live, version, turns[record.module]))
            self._track(live, self._store_outcome(live))

    async def remove_expired(self) -> None:
        removed = await self._table.remove_finished(before=self._oldest_kept)
        self.count -= removed

    async def abandon(self) -> None:
        """Leave the unfinished futures as they are on disk, for the next server."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for live in self._live.values():
            live.settled.set()

    @property
    def _oldest_kept(self) -> float:
        return time.time() - self._settings.future_ttl_seconds

    def _find(self, future_id: str) -> FutureRecord | None:
        live = self._live.get(future_id)
        return live.snapshot if live else self._table.find(future_id)

    async def _until_stored(self, future_id: str) -> None:
        if (live := self._live.get(future_id)) and live.stored:
            await asyncio.shield(live.stored)

    def _track(self, live: _Live, work: Coroutine[Any, Any, None]) -> None:
        self._live[live.record.id] = live
        self._spawn(work)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_once_stored(self, live: _Live, job: Job, stored: asyncio.Future[int]) -> None:
        try:
            await stored
        except StorageError as error:
            job.fail(error)
            self.count -= 1
            self._live.pop(live.record.id).settled.set()
        else:
            self._scheduler.enqueue(job)
            await self._store_outcome(live)

    def _obstacle_to_resuming(self, record: FutureRecord) -> JitError | None:
        if not record.is_repeatable:
            return RunInterruptedError(
                "the server stopped before the call finished, and it depends on module state"
            )
        if record.attempts >= self._settings.max_attempts:
            limit = f"max_attempts={self._settings.max_attempts}"
            return RunInterruptedError(f"the server stopped during each of the call's {limit}")
        if record.deadline is not None and record.deadline < time.time():
            return RunTimeoutError("the call passed its timeout while the server was stopped")
        return None

    async def _run_again(self, live: _Live, version: Version, turn: asyncio.Semaphore) -> None:
        record = live.record
        version.usage.users += 1
        try:
            async with turn:
                await version.load()
                await self._table.count_attempt(record.id)
                if live.outcome.done():
                    return
                args, kwargs = self._table.payload(record.id)
                timeout = record.deadline and max(record.deadline - time.time(), 0.0)
                live.job = Job(version.target(record.method), args, kwargs, timeout, live.outcome)
                self._scheduler.admit(live.job, force=True)
                self._scheduler.enqueue(live.job)
                await asyncio.wait([live.outcome])
        except JitError as error:
            if not live.outcome.done():
                live.outcome.set_exception(error)
        finally:
            version.usage.users -= 1

    async def _store_outcome(self, live: _Live) -> None:
        try:
            ended = replace(live.record, state="done", result=await live.outcome)
            result = pack_payload(ended.result)
        except Exception as error:
            ended, result = _failed(live.record, error), None
        ended.finished = time.time()
        while True:
            try:
                await self._table.finish(ended, result)
                break
            except StorageError as error:
                if not live.settled.is_set():
                    log("outcome not stored", logging.ERROR, future=ended.id, reason=str(error))
            finally:
                live.record = ended  # If the disk is full, callers get the outcome from memory.
                live.settled.set()
            await asyncio.sleep(_WRITE_RETRY_SECONDS)
        del self._live[ended.id]


def _failed(record: FutureRecord, error: Exception) -> FutureRecord:
    if not isinstance(error, JitError):
        log("future failed unexpectedly", logging.ERROR, error, future=record.id)
    is_cancelled = isinstance(error, RunCancelledError)
    return replace(record, state="cancelled" if is_cancelled else "failed", error=Failure.of(error))


def _create_record(job: Job, arguments: bytes, idempotency_key: str | None) -> FutureRecord:
    target, now = job.target, time.time()
    future_id, fingerprint = secrets.token_hex(16), None
    if idempotency_key is not None:
        # The id follows from the key, so a repeated request finds the first by its id.
        future_id = _digest(pack([target.module, target.method, idempotency_key]))
        fingerprint = _digest(arguments + pack(target.session))
    return FutureRecord(
        future_id,
        target.module,
        target.version,
        target.key,
        target.method,
        is_repeatable=not target.description.is_stateful,
        fingerprint=fingerprint,
        created=now,
        deadline=None if job.timeout is None else now + job.timeout,
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
