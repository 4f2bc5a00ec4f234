"""Sessions: a private copy of a module's state, whose calls run in order."""

import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any

from ..engine.errors import NotFoundError
from .errors import TooManyError
from .jobs import Lane, Target, Usage
from .runners.protocol import Runner
from .settings import Settings
from .versions import Version


@dataclass(eq=False)
class Session:
    id: str
    version: Version
    idle_seconds: float
    # Its name in the runner. A caller may reuse the id while this session finishes its calls.
    key: str
    lane: Lane = field(default_factory=Lane)
    usage: Usage = field(default_factory=Usage)
    notes: dict[str, Any] = field(default_factory=dict)  # what a protocol keeps between calls

    @property
    def has_expired(self) -> bool:
        return not self.usage.users and time.monotonic() - self.usage.last_used > self.idle_seconds

    def target(self, method: str) -> Target:
        shared = self.version.target(method)
        return replace(shared, lane=self.lane, usage=self.usage, session=self.key)


class Sessions:
    def __init__(self, runner: Runner, settings: Settings, front: str | None = None) -> None:
        """With a `front`, each id that is made up tells other fronts where the session is."""
        self._front = front
        self._runner = runner
        self._settings = settings
        self._open: dict[str, Session] = {}
        self._closing: set[Session] = set()
        self._opening = 0

    def __len__(self) -> int:
        return len(self._open) + self._opening

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._open

    def find(self, session_id: str) -> Session:
        session = self._open.get(session_id)
        if session is None or session.has_expired:
            raise NotFoundError(f"the session {session_id!r} is unknown, closed or expired")
        return session

    async def open(
        self, version: Version, session_id: str | None, idle_seconds: float | None
    ) -> Session:
        limit = self._settings.max_sessions
        if len(self) >= limit and session_id not in self._open:
            raise TooManyError(f"the open sessions are at the limit max_sessions={limit}")
        idle_seconds = idle_seconds or self._settings.session_idle_seconds
        key = (self._front + version.record.key if self._front else "") + secrets.token_hex(16)
        session = Session(session_id or key, version, idle_seconds, key)
        version.usage.users += 1
        self._opening += 1
        try:
            await version.load()
            await self._runner.open_session(version.record.key, session.key)
        except BaseException:
            self._closing.add(session)
            raise
        finally:
            self._opening -= 1
        if session.id in self._open:
            self.close(self._open[session.id])
        session.usage.last_used = time.monotonic()
        self._open[session.id] = session
        return session

    def close(self, session: Session) -> None:
        """Take no more calls. Those accepted still run, and then `free_closed` drops the state."""
        self._closing.add(self._open.pop(session.id))

    def close_all_of(self, module: str) -> None:
        for session in list(self._open.values()):
            if session.version.record.module == module:
                self.close(session)

    def close_expired(self) -> None:
        for session in [session for session in self._open.values() if session.has_expired]:
            self.close(session)

    async def free_closed(self) -> None:
        finished = {session for session in self._closing if not session.usage.users}
        self._closing -= finished
        for session in finished:
            try:
                await self._runner.close_session(session.version.record.key, session.key)
            finally:
                session.version.usage.users -= 1
