"""The table of module versions."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from ..options import ModuleOptions
from ..sources import SourceKind
from .database import Database, Statement


class VersionRecord(BaseModel, frozen=True):
    key: str  # never reused, as a number is once its module has been deleted
    module: str
    number: int
    created: float
    kind: SourceKind
    digest: str
    options: ModuleOptions
    metadata: dict[str, Any]
    side_files: dict[str, str]  # digests by name

    @property
    def digests(self) -> list[str]:
        return [self.digest, *self.side_files.values()]

    def has_content_of(self, other: "VersionRecord") -> bool:
        identity = {"key", "number", "created"}
        return self.model_dump_json(exclude=identity) == other.model_dump_json(exclude=identity)


class VersionTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[tuple[VersionRecord, bool]]:
        """Every version, and whether it is its module's default."""
        rows = self._database.read("SELECT details, is_default FROM versions ORDER BY number")
        return [(VersionRecord.model_validate_json(text), bool(flag)) for text, flag in rows]

    async def add(
        self, record: VersionRecord, replacing: Iterable[VersionRecord], default: VersionRecord
    ) -> None:
        row = (record.key, record.module, record.number, record.model_dump_json())
        insert = ("INSERT INTO versions VALUES (?, ?, ?, 0, ?)", row)
        await self._database.write(*map(_delete, replacing), insert, _make_default(default))

    async def set_default(self, record: VersionRecord) -> None:
        await self._database.write(_make_default(record))

    async def remove(self, records: Iterable[VersionRecord]) -> None:
        await self._database.write(*map(_delete, records))


def _make_default(record: VersionRecord) -> Statement:
    return "UPDATE versions SET is_default = (key = ?) WHERE module = ?", (
        record.key,
        record.module,
    )


def _delete(record: VersionRecord) -> Statement:
    return "DELETE FROM versions WHERE key = ?", (record.key,)
