"""The table of futures. Each unfinished one has at most one owner: the front that may finish it."""

import asyncio
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal

import msgspec

from ..errors import Failure, TooLargeError
from ..values import size_in_bytes
from .codec import pack, unpack
from .database import Batcher, Database, repeated
from .fronts import ID_LENGTH

FutureState = Literal["pending", "running", "done", "failed", "cancelled"]
# Why a future is there for the taking:
#   waiting     a busy front handed it over before it began
#   abandoned   its owner has gone, and it may run again
#   addressed   another front accepted it for a session of this one
#   doomed      it has no living owner, and can only fail
Vacancy = Literal["waiting", "abandoned", "addressed", "doomed"]

MAX_PAYLOAD_BYTES = 900 << 20  # SQLite refuses a row of 10^9 bytes, and PostgreSQL one of 2^30.
_SMALL_BYTES = 256 << 10  # A larger payload is read by itself, and unpacked on a thread.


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
    owner: str | None = None
    session: str | None = None  # only if it is another front's
    error: Failure | None = None
    result: Any = None


_NAMES = [field.name for field in fields(FutureRecord) if field.name != "result"]
_COLUMNS = ", ".join(_NAMES)
_PAYLOAD = f"length(payload), CASE WHEN length(payload) <= {_SMALL_BYTES} THEN payload END"
_VACANCY = f"""CASE
    WHEN owner = ? OR owner IN (SELECT id FROM fronts) THEN NULL
    WHEN owner IS NULL AND session IS NOT NULL THEN CASE
        WHEN substr(session, 1, {ID_LENGTH}) = ? THEN 'addressed'
        WHEN substr(session, 1, {ID_LENGTH}) NOT IN (SELECT id FROM fronts) THEN 'doomed' END
    WHEN deadline < {{now}} THEN 'doomed'
    WHEN owner IS NULL THEN 'waiting'
    WHEN NOT is_repeatable OR attempts >= ? THEN 'doomed'
    ELSE 'abandoned' END"""
_plain_columns_of = attrgetter(*_NAMES[:-1])


@dataclass(frozen=True)
class Payload:
    """The arguments of an unfinished future, or the result of one that is done."""

    future_id: str
    size: int
    data: bytes | None  # only if it is small


async def pack_payload(value: Any) -> bytes:
    """It is measured before too, since a small view can pack large."""
    size = size_in_bytes(value)
    if size <= MAX_PAYLOAD_BYTES:
        data = pack(value) if size <= _SMALL_BYTES else await asyncio.to_thread(pack, value)
        if len(data) <= MAX_PAYLOAD_BYTES:
            return data
    raise TooLargeError(f"a future holds up to {MAX_PAYLOAD_BYTES} bytes; use run for more")


class FutureTable:
    def __init__(self, database: Database, own_id: str, max_attempts: int) -> None:
        self._database = database
        self._own_id = own_id
        self._vacancy_parameters = (own_id, own_id, max_attempts)
        self._finding = Batcher(self._find_all)
        self._adding = Batcher(self._add_all)
        self._finishing = Batcher(self._finish_all)

    async def count(self) -> int:
        return int((await self._database.read("SELECT count(*) FROM futures"))[0][0])

    def find(self, future_id: str) -> asyncio.Future[tuple[FutureRecord, Payload] | None]:
        return self._finding.add(future_id)

    async def read(self, payload: Payload) -> bytes | None:
        """None if the future has finished or expired since it was found."""
        if payload.data is not None or not payload.size:
            return payload.data
        return await self._database.read_payload(payload.future_id, payload.size)

    async def unpack(self, payload: Payload) -> tuple[Any] | None:
        """The value in a tuple, or None if it is no longer there."""
        if (data := await self.read(payload)) is None:
            return None
        return (unpack(data) if payload.data else await asyncio.to_thread(unpack, data),)

    def latest(self, since: float, limit: int) -> list[FutureRecord]:
        """Unfinished futures and then finished ones, the newest first. It blocks."""
        read, select = self._database.read_blocking, f"SELECT {_COLUMNS} FROM futures WHERE"
        rows = read(f"{select} finished IS NULL ORDER BY rowid DESC LIMIT ?", limit)
        rows += read(
            f"{select} finished > ? ORDER BY finished DESC LIMIT ?", since, limit - len(rows)
        )
        return list({row[0]: _record_of(row) for row in rows}.values())

    async def page(self, after: int) -> list[tuple[int, FutureRecord, Payload]]:
        """Some futures in the order they came, each with the `after` for those that follow it."""
        select = f"SELECT rowid, {_COLUMNS}, {_PAYLOAD} FROM futures"
        rows = await self._database.read(
            f"{select} WHERE rowid > ? ORDER BY rowid LIMIT 256", after
        )
        return [(row[0], *_with_payload(row[1:])) for row in rows]

    def add(self, record: FutureRecord, payload: bytes | None) -> asyncio.Future[bool]:
        """False if its id is taken."""
        row = (*_plain_columns_of(record), _text_of(record.error), payload)
        return self._adding.add(row, len(payload or b""))

    def finish(self, record: FutureRecord, result: bytes | None) -> asyncio.Future[bool]:
        """False, with nothing changed, if it has finished already or has another owner by now."""
        row = (record.id, record.state, record.finished, _text_of(record.error), result)
        return self._finishing.add(row, len(result or b""))

    async def cancel(self, future_id: str, now: float, error: Failure) -> None:
        """Whoever owns it."""
        update = "UPDATE futures SET state = 'cancelled', finished = ?, error = ?, payload = NULL"
        statement = f"{update} WHERE id = ? AND finished IS NULL"
        await self._database.write(statement, now, _text_of(error), future_id, is_vital=True)

    async def remove(self, future_id: str) -> None:
        await self._database.write("DELETE FROM futures WHERE id = ?", future_id)

    async def vacancies(self) -> list[tuple[str, Vacancy, int]]:
        """How many futures this front could claim, by the key of their version and by why."""
        unfinished = f"SELECT version_key, {_VACANCY} AS why FROM futures WHERE finished IS NULL"
        return await self._database.read(
            f"SELECT version_key, why, count(*) FROM ({unfinished}) AS unfinished "
            "WHERE why IS NOT NULL GROUP BY version_key, why",
            *self._vacancy_parameters,
        )

    async def claim(
        self, version_key: str | None, why: Vacancy, limit: int
    ) -> list[tuple[FutureRecord, Payload]]:
        """Become the owner of the oldest. One that had an owner spends an attempt."""
        rows = await self._database.write(
            f"""WITH chosen AS MATERIALIZED (
                SELECT id FROM futures WHERE finished IS NULL AND {_VACANCY} = ?
                AND version_key = coalesce(?, version_key)
                ORDER BY rowid LIMIT ? {{skip_locked}}
            )
            UPDATE futures
            SET owner = ?, attempts = attempts + CASE WHEN owner IS NULL THEN 0 ELSE 1 END
            WHERE id IN (SELECT id FROM chosen) RETURNING rowid, {_COLUMNS}, {_PAYLOAD}""",
            *(*self._vacancy_parameters, why, version_key, limit, self._own_id),
            is_vital=True,
        )
        return [_with_payload(row[1:]) for row in sorted(rows)]

    async def owned(self) -> set[str]:
        query = "SELECT id FROM futures WHERE finished IS NULL AND owner = ?"
        return {future_id for (future_id,) in await self._database.read(query, self._own_id)}

    async def hand_over(self, future_ids: list[str], may_have_begun: bool) -> None:
        """Give up futures. The empty name is an owner that has gone."""
        await self._database.write(
            "UPDATE futures SET owner = ? WHERE finished IS NULL AND owner = ? "
            f"AND id IN ({repeated('?', len(future_ids))})",
            *("" if may_have_begun else None, self._own_id, *future_ids),
        )

    async def has_unfinished(self, version_key: str) -> bool:
        query = "SELECT 1 FROM futures WHERE finished IS NULL AND version_key = ? LIMIT 1"
        return bool(await self._database.read(query, version_key))

    async def remove_finished(self, before: float) -> int:
        if not await self._database.read(
            "SELECT 1 FROM futures WHERE finished < ? LIMIT 1", before
        ):
            return 0
        some = "SELECT id FROM futures WHERE finished < ? LIMIT 10000 {skip_locked}"
        statement = f"DELETE FROM futures WHERE id IN ({some}) RETURNING 1"  # Commits wait for it.
        return len(await self._database.write(statement, before, is_vital=True))

    async def _find_all(self, ids: list[str]) -> list[tuple[FutureRecord, Payload] | None]:
        query = (
            f"SELECT {_COLUMNS}, {_PAYLOAD} FROM futures WHERE id IN ({repeated('?', len(ids))})"
        )
        found = {row[0]: row for row in await self._database.read(query, *ids)}
        return [_with_payload(found[each]) if each in found else None for each in ids]

    async def _add_all(self, rows: list[tuple[Any, ...]]) -> list[bool]:
        values = repeated(f"({repeated('?', len(rows[0]))})", len(rows))
        insert = f"INSERT INTO futures ({_COLUMNS}, payload) VALUES {values}"
        return await self._write_rows(f"{insert} ON CONFLICT DO NOTHING RETURNING id", rows)

    async def _finish_all(self, rows: list[tuple[Any, ...]]) -> list[bool]:
        values = repeated("(?, ?, ?, ?, CAST(? AS {blob}))", len(rows))
        statement = f"""
            WITH ended (ended_id, outcome, moment, failure, result) AS (VALUES {values})
            UPDATE futures SET state = outcome, finished = moment, error = failure, payload = result
            FROM ended WHERE id = ended_id AND finished IS NULL AND owner = ? RETURNING id"""
        return await self._write_rows(statement, rows, self._own_id)

    async def _write_rows(
        self, statement: str, rows: list[tuple[Any, ...]], *more: Any
    ) -> list[bool]:
        """Whether each row, whose first value is an id, was written. Of twins, the first was."""
        values = [value for row in rows for value in row]
        written = dict.fromkeys(await self._database.write(statement, *values, *more), True)
        return [written.pop(row[:1], False) for row in rows]


def _text_of(error: Failure | None) -> str | None:
    return None if error is None else msgspec.json.encode(error).decode()


def _record_of(row: Any) -> FutureRecord:
    record = FutureRecord(*row[:-1])
    record.error = row[-1] and msgspec.json.decode(row[-1], type=Failure)
    return record


def _with_payload(row: Any) -> tuple[FutureRecord, Payload]:
    return _record_of(row[:-2]), Payload(row[0], row[-2] or 0, row[-1])
