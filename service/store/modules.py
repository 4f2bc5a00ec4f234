"""The table of modules. All that is known of one is a single document, replaced as a whole."""

import secrets
from typing import Any

from pydantic import BaseModel, Field

from ..options import ModuleOptions
from ..sources import SourceKind
from .database import Database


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
    is_eval: bool = False  # whether `eval()` is called on it after loading
    warm_up: str | None = None  # the digest of packed arguments, by method
    warnings: list[str] = []  # found at registration, and not by every load

    @property
    def digests(self) -> list[str]:
        return [self.digest, *self.side_files.values(), *filter(None, [self.warm_up])]

    def has_content_of(self, other: "VersionRecord") -> bool:
        identity = {"key", "number", "created", "warnings", "warm_up"}
        return self.model_dump_json(exclude=identity) == other.model_dump_json(exclude=identity)


class Reading(BaseModel, frozen=True):
    """What one of the operator's sources held when it was last read."""

    fingerprint: str  # of its files
    terms: str  # of all else that the operator said about it
    version_key: str


class RetiredVersion(BaseModel, frozen=True):
    """A deleted version, which any front may yet need for calls that were accepted."""

    record: VersionRecord
    since: float


class ModuleRecord(BaseModel, frozen=True):
    revision: str | None = Field(default=None, exclude=True)  # None until it is stored
    versions: list[VersionRecord] = []
    default: int | None = None  # None once it is deleted
    traffic: dict[int, float] = {}  # shares of unpinned calls; if empty, the default has all
    shadow: int | None = None
    readings: dict[str, Reading] | None = {}  # by source; format 1 kept none
    retired: list[RetiredVersion] = []
    is_withdrawn: bool = False  # It has left the config file, and is kept in case it returns.

    @property
    def serving(self) -> set[int]:
        """The versions that get calls without being pinned."""
        numbers = () if self.is_withdrawn else (self.default, self.shadow, *self.traffic)
        return {number for number in numbers if number is not None}

    def but(self, **changes: Any) -> "ModuleRecord":
        return self.model_copy(update=changes)


class ModuleTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def revisions(self) -> dict[str, str]:
        return dict(await self._database.read("SELECT name, revision FROM modules"))

    async def find(self, name: str) -> ModuleRecord:
        """An empty record, if there is none."""
        query = "SELECT revision, details FROM modules WHERE name = ?"
        rows = await self._database.read(query, name) if name.isprintable() else []
        for revision, details in rows:
            return ModuleRecord.model_validate_json(details).but(revision=revision)
        return ModuleRecord()

    async def save(
        self, name: str, record: ModuleRecord, is_vital: bool = False
    ) -> ModuleRecord | None:
        """Replace the revision that `record` was made from, or give None if that has changed."""
        old, new, details = record.revision, secrets.token_hex(8), record.model_dump_json()
        if not record.versions and not record.retired:
            statement, parameters = (
                "DELETE FROM modules WHERE name = ? AND revision = ?",
                [name, old],
            )
            saved = ModuleRecord()
        elif old is None:
            statement = "INSERT INTO modules VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            parameters, saved = [name, new, details], record.but(revision=new)
        else:
            statement = (
                "UPDATE modules SET revision = ?, details = ? WHERE name = ? AND revision = ?"
            )
            parameters, saved = [new, details, name, old], record.but(revision=new)
        statement += " RETURNING name"
        return (
            saved if await self._database.write(statement, *parameters, is_vital=is_vital) else None
        )
