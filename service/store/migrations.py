"""The format of the data directory. To change it, append a step; never edit a released one."""

import sqlite3

from ..errors import StorageError

MIGRATIONS = [
    """
    CREATE TABLE versions (
        key TEXT PRIMARY KEY,
        module TEXT NOT NULL,
        number INTEGER NOT NULL,
        is_default INTEGER NOT NULL,
        details TEXT NOT NULL,
        UNIQUE (module, number)
    );
    CREATE TABLE futures (
        id TEXT NOT NULL UNIQUE,
        module TEXT NOT NULL,
        version INTEGER NOT NULL,
        version_key TEXT NOT NULL,
        method TEXT NOT NULL,
        is_repeatable INTEGER NOT NULL,
        fingerprint TEXT,
        created REAL NOT NULL,
        deadline REAL,
        attempts INTEGER NOT NULL,
        state TEXT NOT NULL,
        finished REAL,
        error TEXT,
        payload BLOB  -- the arguments until the future finishes, and then its result
    );
    CREATE INDEX futures_by_finish ON futures (finished);
    """,
]
FORMAT_VERSION = len(MIGRATIONS)


def migrate(connection: sqlite3.Connection) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > FORMAT_VERSION:
        raise StorageError(
            f"the data directory has format {found}, and this jitserve reads up to "
            f"{FORMAT_VERSION}; upgrade jitserve or choose another --data-dir"
        )
    for version, script in enumerate(MIGRATIONS[found:], start=found + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")
