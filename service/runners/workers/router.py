"""Chooses a worker for each call, and decides what becomes of the calls of one that dies.

A death does not say which call caused it. So each of the dead worker's calls becomes a suspect,
and runs again with a worker to itself: the innocent finish, and the guilty one fails alone.
"""

import asyncio
import itertools
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ....engine.errors import RunCancelledError
from ...errors import StateLostError, WorkerLostError
from ...settings import Settings
from ..protocol import Call
from .pool import Pool
from .worker import Worker

_REPLACEMENT_SECONDS = 10.0  # After this long, suspects no longer count on one.
# Over Ray a cancel may overtake its call, so it is repeated.
_CANCEL_REPEATS = 10

_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class _Ticket:
    call: Call
    uses_state: bool
    stopped: asyncio.Future[Any]
    number: int = field(default_factory=_numbers.__next__)
    worker: Worker | None = None  # None while it waits
    losses: int = 0
    last_loss: float = 0.0
    is_cancelled: bool = False


class Router:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self.pool = pool
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._tickets: dict[Call, _Ticket] = {}
        self._waiting: list[_Ticket] = []  # suspects first
        self._running: defaultdict[Worker, set[_Ticket]] = defaultdict(set)
        # Where each state lives, by module and session. A module's own has the session None.
        self._homes: defaultdict[str, dict[str | None, Worker]] = defaultdict(dict)
        pool.listeners.append(self._dispatch)

    def run(self, call: Call, is_stateful: bool) -> asyncio.Future[Any]:
        uses_state = is_stateful or call.session is not None
        ticket = self._tickets[call] = _Ticket(call, uses_state, self._loop.create_future())
        self._waiting.append(ticket)
        self._dispatch()
        return ticket.stopped

    def cancel(self, call: Call) -> None:
        ticket = self._tickets.get(call)
        if ticket is None or ticket.is_cancelled:
            return
        ticket.is_cancelled = True
        if ticket.worker:
            self._insist_on_stopping(ticket, ticket.worker, _CANCEL_REPEATS)
        else:
            self._waiting.remove(ticket)
            self._fail(ticket, RunCancelledError("the run was cancelled"))
            self._dispatch()

    async def open_session(self, key: str, session: str) -> None:
        await self.pool.until(lambda: self.pool.holders(key))
        await self._settle(key, session).ask("open_session", key, session)

    def close_session(self, key: str, session: str) -> None:
        if home := self._homes.get(key, {}).pop(session, None):
            home.states -= 1
            home.tell("close_session", key, session)

    def unload(self, key: str) -> None:
        for home in self._homes.pop(key, {}).values():
            home.states -= 1
        self.pool.unload(key)

    def _settle(self, key: str, session: str | None) -> Worker:
        """Give a state the home that it keeps for good."""
        home = min(
            self.pool.holders(key),
            key=lambda worker: (self._has_suspect(worker), worker.states, self._load_of(worker)),
        )
        home.states += 1
        self._homes[key][session] = home
        return home

    def _dispatch(self) -> None:
        reserved: set[Worker] = set()  # for suspects, which wait until they are empty
        waiting, self._waiting = self._waiting, []
        for ticket in waiting:
            try:
                if worker := self._choose(ticket, reserved):
                    self._start(ticket, worker)
                else:
                    self._waiting.append(ticket)
            except Exception as error:
                self._fail(ticket, error)

    def _choose(self, ticket: _Ticket, reserved: set[Worker]) -> Worker | None:
        """None if the call has to wait."""
        key = ticket.call.key
        holders = self.pool.holders(key)
        if ticket.uses_state and (home := self._home_of(ticket.call, can_settle=bool(holders))):
            return home if self._has_room(home, key) else None
        if not holders and (refusal := self.pool.refusal_of(key)):
            raise WorkerLostError(f"no worker can load the module any more: {refusal}")
        if ticket.losses:
            holders = self._expendable(holders, ticket)
        free = [each for each in holders if each not in reserved and not self._has_suspect(each)]
        worker = min(free, key=self._load_of, default=None)
        if worker is None:
            return None
        if ticket.losses and not all(other.uses_state for other in self._running.get(worker, ())):
            reserved.add(worker)
            return None
        return worker if self._has_room(worker, key) else None

    def _home_of(self, call: Call, can_settle: bool) -> Worker | None:
        home = self._homes[call.key].get(call.session)
        if home is None:
            return self._settle(call.key, call.session) if can_settle else None
        if home.loss:
            raise _state_lost(call, home)
        return home

    def _expendable(self, workers: list[Worker], suspect: _Ticket) -> list[Worker]:
        """Those that a suspect may endanger: if possible not the last, nor one with state."""
        without_state = [worker for worker in workers if not worker.states]
        is_patient = time.monotonic() - suspect.last_loss < _REPLACEMENT_SECONDS
        if is_patient and not self.pool.is_complete:
            return without_state if len(workers) > 1 else []
        return without_state or workers

    def _load_of(self, worker: Worker) -> int:
        return len(self._running.get(worker, ()))

    def _has_room(self, worker: Worker, key: str) -> bool:
        """There always is for a module that runs nothing there."""
        running = self._running.get(worker, ())
        return len(running) < self.pool.width or all(each.call.key != key for each in running)

    def _has_suspect(self, worker: Worker) -> bool:
        return any(ticket.losses for ticket in self._running.get(worker, ()))

    def _start(self, ticket: _Ticket, worker: Worker) -> None:
        reply = worker.ask("run", ticket.number, ticket.call)
        reply.add_done_callback(lambda _: self._finish(ticket, worker, reply))
        ticket.worker = worker
        self._running[worker].add(ticket)

    def _finish(self, ticket: _Ticket, worker: Worker, reply: asyncio.Future[Any]) -> None:
        ticket.worker = None
        self._running[worker].remove(ticket)
        if not self._running[worker]:
            del self._running[worker]
        match reply.exception():
            case None:
                del self._tickets[ticket.call]
                ticket.stopped.set_result(reply.result())
            case WorkerLostError():
                self._recover(ticket, worker)
            case error:
                self._fail(ticket, error)
        self._dispatch()

    def _recover(self, ticket: _Ticket, lost: Worker) -> None:
        ticket.losses += 1
        ticket.last_loss = time.monotonic()
        if ticket.is_cancelled:
            self._fail(ticket, RunCancelledError("the run was cancelled"))
        elif ticket.uses_state:
            self._fail(ticket, _state_lost(ticket.call, lost))
        elif ticket.losses >= self._settings.max_worker_losses:
            limit = f"max_worker_losses={self._settings.max_worker_losses}"
            message = f"the call reached the limit {limit}: its last worker {lost.loss}"
            self._fail(ticket, WorkerLostError(message))
        else:
            self._waiting.insert(0, ticket)
            self._loop.call_later(_REPLACEMENT_SECONDS + 1, self._dispatch)

    def _fail(self, ticket: _Ticket, error: BaseException) -> None:
        del self._tickets[ticket.call]
        ticket.stopped.set_exception(error)

    def _insist_on_stopping(self, ticket: _Ticket, worker: Worker, repeats: int) -> None:
        if ticket.stopped.done():
            return
        grace = self._settings.kill_after_seconds
        if not repeats:
            worker.end(f"did not stop a call within kill_after_seconds={grace:g}")
            return
        worker.tell("cancel", ticket.number)
        self._loop.call_later(
            grace / _CANCEL_REPEATS, self._insist_on_stopping, ticket, worker, repeats - 1
        )


def _state_lost(call: Call, home: Worker) -> StateLostError:
    if call.session is None:
        state, remedy = "the module's state", "register the module again"
    else:
        state, remedy = "the session", "open a new one"
    return StateLostError(f"{state} was lost when its worker {home.loss}; {remedy}")
