"""Moves unfinished futures to a server that can run them: after a restart, and between fronts."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from ..engine.errors import JitError, NotFoundError, RunTimeoutError
from .catalog import Catalog
from .errors import (
    DatabaseAwayError,
    HandedOverError,
    RunInterruptedError,
    StateLostError,
    StorageError,
)
from .futures import OwnFuture, StoredFutures
from .jobs import Job, Target
from .logs import log
from .relay import CLOSE
from .scheduler import Scheduler
from .sessions import Sessions
from .settings import Settings
from .store import Store
from .store.futures import FutureRecord, Payload, Vacancy
from .versions import Version

# Each version takes up this many abandoned futures at a time. Only those spend an attempt, so a
# call that brings a server down does not use up the attempts of the whole queue.
_RESUMED_AT_ONCE = 4
_AT_ONCE = 1000  # futures that one statement fails or hands over
_ADDRESSED_AT_ONCE = 64
_LOOK_SECONDS = 1.0
_START_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 0.25  # A future that has waited this long here is offered to all fronts.


class Handover:
    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        futures: StoredFutures,
        scheduler: Scheduler,
        sessions: Sessions,
        settings: Settings,
    ) -> None:
        self.vacant = 0  # futures that were there for the taking, when last seen
        self._table, self._fronts = store.futures, store.fronts
        self._is_shared = store.is_shared
        self._catalog = catalog
        self._futures = futures
        self._scheduler = scheduler
        self._sessions = sessions
        self._settings = settings
        self._takers: dict[tuple[str, Vacancy], asyncio.Task[None]] = {}
        self._ended: WeakKeyDictionary[Version, int] = WeakKeyDictionary()  # calls, when last seen
        self._claiming = asyncio.Lock()
        self._has_news = asyncio.Event()
        self._has_mail = asyncio.Event()

    async def look(self) -> None:
        """Begin to take up whatever is there for the taking."""
        vacancies = await self._table.vacancies()
        self.vacant = sum(count for *_, count in vacancies)
        if self._is_shared and not all(self._catalog.by_key(key) for key, *_ in vacancies):
            await self._catalog.refresh()
        for key, why, _ in vacancies:
            if why == "addressed":
                self._has_mail.set()
            elif (key, why) not in self._takers:
                self._start_taking(key, why)

    async def take_addressed(self) -> None:
        """Line up, in order, the calls that other fronts have accepted for sessions here."""
        with suppress(StorageError):
            async with self._claiming:
                while claimed := await self._table.claim(None, "addressed", _ADDRESSED_AT_ONCE):
                    for own, payload in [(self._futures.adopt(each), p) for each, p in claimed]:
                        with _ending(own):
                            await self._line_up_in_session(own, payload)
                    if len(claimed) < _ADDRESSED_AT_ONCE:
                        break

    async def keep_going(self) -> None:
        try:
            async with asyncio.TaskGroup() as duties:
                duties.create_task(self._keep_looking())
                if self._is_shared:
                    duties.create_task(self._keep_taking_addressed())
                    duties.create_task(self._keep_offering())
                    duties.create_task(self._keep_reconciling())
        finally:
            for taker in self._takers.values():
                taker.cancel()

    async def _keep_looking(self) -> None:
        with (
            self._fronts.subscribed("vacancy", lambda _: self._has_news.set()),
            self._fronts.subscribed("ended", self._futures.hear_of_end),
        ):
            while self._is_shared or self.vacant:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_news.wait(), _LOOK_SECONDS)
                self._has_news.clear()
                with suppress(StorageError):
                    await self.look()

    async def _keep_taking_addressed(self) -> None:
        with self._fronts.subscribed(f"for-{self._fronts.own_id}", lambda _: self._has_mail.set()):
            while await self._has_mail.wait():
                self._has_mail.clear()
                await self.take_addressed()

    async def _keep_offering(self) -> None:
        while True:
            await asyncio.sleep(_PATIENCE_SECONDS / 2)
            if self._fronts.others and (waiting := self._waiting_too_long()):
                for own in waiting:
                    own.give_up(HandedOverError("the future is for any front to run"))
                with suppress(StorageError):  # Then they are found when reconciling.
                    await self._hand_over([own.record.id for own in waiting], may_have_begun=False)

    def _waiting_too_long(self) -> list[OwnFuture]:
        since = time.monotonic() - _PATIENCE_SECONDS
        return [
            own
            for own in self._futures.own.values()
            if own.since < since and own.job and (own.stored is None or own.stored.done())
            if own.record.is_repeatable and not own.has_started
        ][:_AT_ONCE]

    async def _keep_reconciling(self) -> None:
        while True:
            await asyncio.sleep(self._settings.front_lease_seconds / 2)
            with suppress(StorageError):
                async with self._claiming:
                    await self._reconcile()
                await self._futures.recount()

    async def _reconcile(self) -> None:
        """A write whose reply was lost may have happened, and a paused front may have lost work."""
        own = self._futures.own
        before = [each for each in own.values() if not each.stored or each.stored.done()]
        owned = await self._table.owned()
        for each in before:
            if each.record.id not in owned and not each.outcome.done():
                each.give_up(HandedOverError("another front has taken the future"))
        if unknown := owned - own.keys() - {each.record.id for each in before}:
            await self._hand_over([*unknown][:_AT_ONCE], may_have_begun=True)

    async def _hand_over(self, future_ids: list[str], may_have_begun: bool) -> None:
        await self._table.hand_over(future_ids, may_have_begun)
        self._fronts.announce("vacancy")
        self._has_news.set()

    def _start_taking(self, key: str, why: Vacancy) -> None:
        def end(taker: asyncio.Task[None]) -> None:
            del self._takers[key, why]
            if version:
                version.usage.users -= 1
            if not taker.cancelled() and (error := taker.exception()):
                log("futures not taken up yet", logging.WARNING, reason=str(error))

        if version := self._catalog.by_key(key):
            version.usage.users += 1
        self._takers[key, why] = asyncio.create_task(self._take(key, why, version))
        self._takers[key, why].add_done_callback(end)

    async def _take(self, key: str, why: Vacancy, version: Version | None) -> None:
        while self._scheduler.is_starting:
            await asyncio.sleep(_START_POLL_SECONDS)
        width = _AT_ONCE if version is None or why == "doomed" else await self._width(version, why)
        running: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as runs:
            while not self._scheduler.is_draining:
                room = width - len(running)
                if version and version.description and why == "waiting":
                    room = min(room, self._room_for(version))
                if room > 0:
                    for own, payload in await self._claim(key, why, room):
                        running.add(runs.create_task(self._run(own, payload, why, version)))
                if not running:
                    return
                _, running = await asyncio.wait(
                    running, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )

    def _room_for(self, version: Version) -> int:
        """Free slots. A busy front takes its share too while calls end, or futures would starve."""
        ended = sum(each.statistics.outcomes["ok"] for each in version.histories.values())
        before, self._ended[version] = self._ended.get(version, ended), ended
        lanes = [version.target(method).lane for method in version.histories]
        free = min([self._scheduler.free_slots, *(lane.width - lane.running for lane in lanes)])
        return max(ended - before, free)

    async def _claim(self, key: str, why: Vacancy, limit: int) -> list[tuple[OwnFuture, Payload]]:
        """If the store fails, the futures stay as they are, and the next look finds them again."""
        try:
            async with self._claiming:
                claimed = await self._table.claim(key, why, limit)
                return [(self._futures.adopt(record), payload) for record, payload in claimed]
        except StorageError:
            return []

    async def _width(self, version: Version, why: Vacancy) -> int:
        """How many to run at once. A version that may yet load leaves them in the store."""
        try:
            description = await version.load()
        except StorageError:
            raise
        except JitError:
            return _AT_ONCE
        if why == "abandoned":
            return _RESUMED_AT_ONCE
        options = version.record.options
        batched = description.batch_slots * options.max_batch_size if options.batch else 0
        return max(description.slots, batched)

    async def _run(
        self, own: OwnFuture, payload: Payload, why: Vacancy, version: Version | None
    ) -> None:
        with _ending(own):
            if why == "doomed":
                raise self._doom_of(own.record)
            if version is None:
                raise NotFoundError("the future's module was deleted")
            await version.load()
            await self._line_up(own, payload, version.target(own.record.method), force=True)
            await asyncio.wait([own.outcome])

    async def _line_up_in_session(self, own: OwnFuture, payload: Payload) -> None:
        session = self._sessions.find(own.record.session or "")
        if own.record.method == CLOSE:
            self._sessions.close(session)
            if not own.outcome.done():
                own.outcome.set_result(None)
        else:
            await self._line_up(own, payload, session.target(own.record.method), force=False)

    async def _line_up(self, own: OwnFuture, payload: Payload, target: Target, force: bool) -> None:
        with target:
            arguments = await self._table.unpack(payload)
            if not arguments or own.outcome.done():
                own.give_up(HandedOverError("the future has finished elsewhere"))
                return
            timeout = own.record.deadline and max(own.record.deadline - time.time(), 0.0)
            args, kwargs = arguments[0]
            own.job = Job(target, args, kwargs, timeout, own.outcome, trace={})
            self._futures.previews.remember(own.record, own.job)
            self._scheduler.admit(own.job, force)
            self._scheduler.enqueue(own.job)

    def _doom_of(self, record: FutureRecord) -> JitError:
        if record.session:
            return StateLostError("the session was lost with the front that held it")
        if not record.is_repeatable:
            return RunInterruptedError(
                "the server stopped before the call finished, and it depends on module state"
            )
        if record.attempts > self._settings.max_attempts:
            limit = f"max_attempts={self._settings.max_attempts}"
            return RunInterruptedError(f"the server stopped during each of the call's {limit}")
        return RunTimeoutError("the call passed its timeout before a server could run it")


@contextmanager
def _ending(own: OwnFuture) -> Iterator[None]:
    """Trouble with the store is no fault of the future's, which stays for another try."""
    try:
        yield
    except DatabaseAwayError as error:
        own.give_up(error)
    except JitError as error:
        own.fail(error)
