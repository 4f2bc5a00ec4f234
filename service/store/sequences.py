"""Which front holds each sequence, so that no other takes one of its requests for the first."""

import hashlib
from collections.abc import Callable

from ..errors import StateLostError
from .database import Database
from .fronts import Fronts

_GONE = ""  # in place of a front that has died


class SequenceTable:
    """Only a shared database has it."""

    def __init__(self, database: Database, fronts: Fronts) -> None:
        self.held: dict[str, str] = {}  # the ids of this front's sessions, by their sequences'
        self._database = database
        self._fronts = fronts

    async def claim(self, sequence: str, session_id: str, starts: bool | None) -> None:
        """For a request whose sequence is not open here. `starts` is None if it does not say."""
        key, own_id = hashlib.sha256(sequence.encode()).hexdigest()[:32], self._fronts.own_id
        if starts is False:
            rows = await self._database.read("SELECT front FROM sequences WHERE id = ?", key)
        else:
            holder = "excluded.front" if starts else "sequences.front"
            rows = await self._database.write(
                "INSERT INTO sequences VALUES (?, ?, {now}) "
                f"ON CONFLICT (id) DO UPDATE SET front = {holder} RETURNING front",
                *(key, own_id),
            )
        for (front,) in rows:
            if front == own_id:
                self.held[key] = session_id
            elif front in await self._fronts.look():
                raise StateLostError(
                    "another front holds the sequence: send all of its requests to one front"
                )
            else:
                await self._release(key, front)
                raise StateLostError("the sequence was lost with the front that held it")
        if starts:
            self._fronts.announce("sequence", f"{own_id}.{key}")

    def taken_over(self, announcement: str) -> str | None:
        """The session here whose sequence another front has started afresh."""
        front, _, key = announcement.partition(".")
        return None if front == self._fronts.own_id else self.held.pop(key, None)

    async def release_closed(self, is_open: Callable[[str], bool]) -> None:
        for key, session_id in list(self.held.items()):
            if not is_open(session_id):
                await self._release(key, self._fronts.own_id)
                self.held.pop(key, None)

    async def forget_lost(self, after_seconds: float) -> None:
        lost = "front != ? AND front NOT IN (SELECT id FROM fronts)"
        update = f"UPDATE sequences SET front = ?, since = {{now}} WHERE {lost}"
        await self._database.write(update, _GONE, _GONE)
        delete = "DELETE FROM sequences WHERE front = ? AND since < {now} - ?"
        await self._database.write(delete, _GONE, after_seconds)

    async def _release(self, key: str, front: str) -> None:
        await self._database.write("DELETE FROM sequences WHERE id = ? AND front = ?", key, front)
