"""Stored futures: calls that are on disk before they are acknowledged, and outlive a crash."""

import asyncio
import hashlib
import logging
import re
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from ..engine.errors import JitError, NotFoundError, RunCancelledError
from .errors import ConflictError, Failure, StorageError, TooManyError
from .jobs import Job
from .logs import log
from .previews import Previews
from .runners.protocol import Arguments
from .scheduler import Scheduler
from .settings import Settings
from .store import Store
from .store.codec import pack
from .store.fronts import ID_LENGTH
from .store.futures import FutureRecord, Payload, pack_payload

_ID = re.compile(r"[0-9a-f]{32}")
_WRITE_RETRY_SECONDS = 1.0
_POLL_SECONDS = 2.0  # for another front's future, in case an announcement was lost
_MOST_READ_BACK_BYTES = 16 << 20  # of arguments, only to show them
_CANCELLED = "the future was cancelled"


@dataclass(eq=False)
class OwnFuture:
    """A future that this server is to finish, and whose outcome is not stored yet."""

    record: FutureRecord
    outcome: asyncio.Future[Any]
    job: Job | None = None
    stored: asyncio.Future[bool] | None = None  # only if it was submitted here
    since: float = field(default_factory=time.monotonic)
    is_given_up: bool = False

    @property
    def has_started(self) -> bool:
        return self.job is not None and bool(self.job.execution or self.outcome.done())

    @property
    def snapshot(self) -> FutureRecord:
        if self.has_started and self.record.state == "pending":
            return replace(self.record, state="running")
        return self.record

    def fail(self, error: JitError) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)

    def give_up(self, error: JitError) -> None:
        """Stop its run, and store nothing."""
        self.is_given_up = True
        self.fail(error)


class StoredFutures:
    def __init__(self, store: Store, scheduler: Scheduler, settings: Settings) -> None:
        self.own: dict[str, OwnFuture] = {}
        self.count = 0
        self.previews = Previews()
        self._table, self._fronts = store.futures, store.fronts
        self._is_shared = store.is_shared
        self._scheduler = scheduler
        self._settings = settings
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def submit(self, job: Job, idempotency_key: str | None) -> FutureRecord:
        arguments = await pack_payload((job.args, job.kwargs))
        record = _create_record(job, arguments, idempotency_key, self._fronts.own_id)
        while idempotency_key is None or not (earlier := await self._earlier(record)):
            if await asyncio.shield(self._accept(record, job, arguments)):
                return record
            job = replace(job, result=job.result.get_loop().create_future(), queued_bytes=None)
        return earlier

    async def post(self, job: Job, idempotency_key: str | None) -> FutureRecord:
        """Store a call in a session, for the front that holds the session to run."""
        arguments, session = await pack_payload((job.args, job.kwargs)), job.target.session
        assert session
        record = _create_record(job, arguments, idempotency_key, None)
        record.session, record.is_repeatable = session, False
        self._check_room()
        while not await self._table.add(record, arguments):
            if earlier := await self._earlier(record):
                return earlier
        self.count += 1
        self.previews.remember(record, job)
        self._fronts.announce(f"for-{session[:ID_LENGTH]}")
        return record

    async def remove(self, future_id: str) -> None:
        """Its run is stopped, on whichever front."""
        await self._table.remove(future_id)
        self.count -= 1
        self._fronts.announce("ended", future_id)

    async def get(self, future_id: str, wait: float = 0) -> FutureRecord:
        """A future with its result, once it has finished or `wait` seconds have passed."""
        deadline = time.monotonic() + wait
        while True:
            changed = self._changes.setdefault(future_id, asyncio.Event())
            own = self.own.get(future_id)
            record = own.snapshot if own else await self._read(future_id)
            seconds_left = deadline - time.monotonic()
            if record.finished or seconds_left <= 0 or self._is_closed:
                return record
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    seconds_left if own else min(seconds_left, _POLL_SECONDS)
                ):
                    await changed.wait()
            if own and own.record.finished:
                return own.record

    async def record(self, future_id: str) -> FutureRecord:
        """A future without its result."""
        own = self.own.get(future_id)
        return own.record if own else (await self._find(future_id))[0]

    async def stored_arguments(self, future_id: str) -> Arguments | None:
        """Those of an unfinished future, unless they are large."""
        record, payload = await self._find(future_id)
        if record.finished or payload.size > _MOST_READ_BACK_BYTES:
            return None
        found = await self._table.unpack(payload)
        if payload.data is None and (await self._find(future_id))[0].finished:
            return None  # What was read may be a result of the same size.
        return found[0] if found else None

    async def cancel(self, future_id: str) -> FutureRecord:
        """Cancel a future, unless it has finished, and return it as it then is."""
        if not self._is_shared and (own := self.own.get(future_id)):
            own.fail(RunCancelledError(_CANCELLED))
            return await self.get(future_id, wait=self._settings.max_run_seconds)
        if (record := await self.get(future_id)).finished:
            return record
        await self._table.cancel(future_id, time.time(), Failure.of(RunCancelledError(_CANCELLED)))
        self._fronts.announce("ended", future_id)
        self.hear_of_end(future_id)
        return await self._read(future_id)

    def hear_of_end(self, future_id: str) -> None:
        """A future has finished, and not by a run here."""
        if own := self.own.get(future_id):
            own.give_up(RunCancelledError(_CANCELLED))
        self._wake(future_id)

    def latest(self, limit: int) -> list[FutureRecord]:
        """Unfinished futures and then finished ones, the newest first. It blocks."""
        return [
            own.snapshot if (own := self.own.get(record.id)) else self._with_state(record)
            for record in self._table.latest(self._oldest_kept, limit)
        ]

    def adopt(self, record: FutureRecord) -> OwnFuture:
        """Store the outcome of a claimed future, when it has one."""
        if former := self.own.get(record.id):
            former.give_up(RunCancelledError(_CANCELLED))
        own = OwnFuture(record, asyncio.get_running_loop().create_future())
        self._see_through(own, self._store_outcome(own))
        return own

    async def recount(self) -> None:
        self.count = await self._table.count()

    async def remove_expired(self) -> None:
        removed = await self._table.remove_finished(before=self._oldest_kept)
        self.count = max(self.count - removed, 0)

    async def abandon(self) -> None:
        """Leave the unfinished futures as they are stored, for the next server."""
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for future_id in list(self._changes):
            self._wake(future_id)

    @property
    def _oldest_kept(self) -> float:
        return time.time() - self._settings.future_ttl_seconds

    async def _earlier(self, record: FutureRecord) -> FutureRecord | None:
        """The stored future with the same idempotency key."""
        found = None if record.id in self.own else await self._table.find(record.id)
        if own := self.own.get(record.id):
            if own.stored and not await asyncio.shield(own.stored):
                found = await self._table.find(record.id)
            else:
                return _checked_twin(own.snapshot, record)
        return _checked_twin(self._with_state(found[0]), record) if found else None

    def _accept(self, record: FutureRecord, job: Job, arguments: bytes) -> asyncio.Future[bool]:
        """Ends once the future is stored, or with False if another front has just taken its id."""
        self._check_room()
        self._scheduler.admit(job)
        stored = self._table.add(record, arguments)
        self.count += 1
        own = OwnFuture(record, job.result, job, stored)
        self._see_through(own, self._run_once_stored(own, job, stored))
        self.previews.remember(record, job)
        return stored

    def _check_room(self) -> None:
        if self.count >= self._settings.max_futures:
            limit = self._settings.max_futures
            raise TooManyError(f"the stored futures are at the limit max_futures={limit}")

    async def _find(self, future_id: str) -> tuple[FutureRecord, Payload]:
        if _ID.fullmatch(future_id) and (found := await self._table.find(future_id)):
            finished = found[0].finished
            if finished is None or finished >= self._oldest_kept:
                return found
        raise _unknown(future_id)

    async def _read(self, future_id: str) -> FutureRecord:
        record, payload = await self._find(future_id)
        if record.state != "done":
            return self._with_state(record)
        if result := await self._table.unpack(payload):
            return replace(record, result=result[0])
        raise _unknown(future_id)

    def _with_state(self, record: FutureRecord) -> FutureRecord:
        """Fronts hand over what they cannot start, so what another keeps counts as running."""
        if record.finished is None and record.owner in self._fronts.others:
            record.state = "running"
        return record

    def _wake(self, future_id: str) -> None:
        if changed := self._changes.pop(future_id, None):
            changed.set()

    def _see_through(self, own: OwnFuture, work: Coroutine[Any, Any, None]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if self.own.get(own.record.id) is own:
                del self.own[own.record.id]
            self._wake(own.record.id)

        self.own[own.record.id] = own
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(forget)

    async def _run_once_stored(
        self, own: OwnFuture, job: Job, stored: asyncio.Future[bool]
    ) -> None:
        try:
            if not await asyncio.shield(stored):
                raise ConflictError("another front has accepted the same call")
        except JitError as error:
            job.fail(error)
            self.count -= 1
        else:
            self._scheduler.enqueue(job)
            await self._store_outcome(own)

    async def _store_outcome(self, own: OwnFuture) -> None:
        try:
            ended = replace(own.record, state="done", result=await own.outcome)
            result = await pack_payload(ended.result)
        except Exception as error:
            ended, result = _failed(own.record, error), None
        ended.finished, has_failed = time.time(), False
        while not own.is_given_up:
            try:
                if await self._table.finish(ended, result):
                    own.record = ended
                if self._fronts.others:
                    self._fronts.announce("ended", ended.id)
                return
            except StorageError as error:
                if not has_failed:
                    log("outcome not stored", logging.ERROR, future=ended.id, reason=str(error))
                has_failed = True
            if not self._is_shared:  # No other front can reach another outcome, so callers get it.
                own.record = ended
                self._wake(ended.id)
            await asyncio.sleep(_WRITE_RETRY_SECONDS)


def _unknown(future_id: str) -> NotFoundError:
    return NotFoundError(f"the future {future_id!r} is unknown or has expired")


def _checked_twin(earlier: FutureRecord, record: FutureRecord) -> FutureRecord:
    if earlier.fingerprint != record.fingerprint:
        raise ConflictError("this idempotency key was used for a different call")
    return earlier


def _failed(record: FutureRecord, error: Exception) -> FutureRecord:
    if not isinstance(error, JitError):
        log("future failed unexpectedly", logging.ERROR, error, future=record.id)
    is_cancelled = isinstance(error, RunCancelledError)
    return replace(record, state="cancelled" if is_cancelled else "failed", error=Failure.of(error))


def _create_record(
    job: Job, arguments: bytes, idempotency_key: str | None, owner: str | None
) -> FutureRecord:
    target, now = job.target, time.time()
    future_id, fingerprint = secrets.token_hex(16), None
    if idempotency_key is not None:
        # The id follows from the key, so a repeated request finds the first by its id.
        future_id = _digest(pack([target.module, target.method, idempotency_key]))
        fingerprint = _digest(arguments, pack(target.session))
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
        owner=owner,
    )


def _digest(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
