"""The table of futures."""

import asyncio
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal

import msgspec

from ..errors import Failure, TooLargeError
from ..values import size_in_bytes
from .codec import pack, unpack
from .database import Database

FutureState = Literal["pending", "running", "done", "failed", "cancelled"]

MAX_PAYLOAD_BYTES = 900 << 20  # SQLite refuses a row of 10^9 bytes.


@dataclass
class FutureRecord:
    id: str
    module: str
    version: int
    version_key: str
    method: str
    is_repeatable: bool  # it touches no module state, so it may run again after a crash
    fingerprint: str | None  # of the request, if it came with an idempotency key
    created: float
    deadline: float | None
    attempts: int = 1
    state: FutureState = "pending"
    finished: float | None = None
    error: Failure | None = None
    result: Any = None


_NAMES = [field.name for field in fields(FutureRecord) if field.name != "result"]
_COLUMNS = ", ".join(_NAMES)
_INSERT = f"INSERT INTO futures ({_COLUMNS}, payload) VALUES ({'?, ' * len(_NAMES)}?)"
_FINISH = "UPDATE futures SET state = ?, finished = ?, error = ?, payload = ? WHERE id = ?"
_row_of = attrgetter(*_NAMES)


def pack_payload(value: Any) -> bytes:
    """Arguments or a result. It is measured before too, since a small view can pack large."""
    if size_in_bytes(value) > MAX_PAYLOAD_BYTES or len(data := pack(value)) > MAX_PAYLOAD_BYTES:
        raise TooLargeError(f"a future holds up to {MAX_PAYLOAD_BYTES} bytes; use run for more")
    return data


class FutureTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def count(self) -> int:
        return int(self._database.read("SELECT count(*) FROM futures")[0][0])

    def find(self, future_id: str) -> FutureRecord | None:
        """A future, without its result."""
        return next(iter(self._select("WHERE id = ?", future_id)), None)

    def payload(self, future_id: str) -> Any:
        """The arguments of an unfinished future, or the result of one that is done."""
        rows = self._database.read("SELECT payload FROM futures WHERE id = ?", future_id)
        return unpack(rows[0][0]) if rows else None

    def unfinished(self) -> list[FutureRecord]:
        return self._select("WHERE finished IS NULL ORDER BY rowid")

    def latest_finished(self, since: float, limit: int) -> list[FutureRecord]:
        return self._select("WHERE finished > ? ORDER BY finished DESC LIMIT ?", since, limit)

    def add(self, record: FutureRecord, arguments: bytes) -> asyncio.Future[int]:
        return self._database.write((_INSERT, (*_row_of(record), arguments)))

    async def count_attempt(self, future_id: str) -> None:
        update = "UPDATE futures SET attempts = attempts + 1 WHERE id = ?"
        await self._database.write((update, (future_id,)))

    async def finish(self, record: FutureRecord, result: bytes | None) -> None:
        error = record.error and msgspec.json.encode(record.error).decode()
        row = (record.state, record.finished, error, result, record.id)
        await self._database.write((_FINISH, row))

    async def remove_finished(self, before: float) -> int:
        if not self._database.read("SELECT 1 FROM futures WHERE finished < ? LIMIT 1", before):
            return 0
        some = "SELECT rowid FROM futures WHERE finished < ? LIMIT 10000"  # Commits wait for this.
        return await self._database.write(
            (f"DELETE FROM futures WHERE rowid IN ({some})", (before,))
        )

    def _select(self, condition: str, *parameters: Any) -> list[FutureRecord]:
        rows = self._database.read(f"SELECT {_COLUMNS} FROM futures {condition}", *parameters)
        return [_record_of(*row) for row in rows]


def _record_of(*row: Any) -> FutureRecord:
    record = FutureRecord(*row[:-1])
    record.error = row[-1] and msgspec.json.decode(row[-1], type=Failure)
    return record
