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
    """
    CREATE TABLE modules (name TEXT PRIMARY KEY, revision TEXT NOT NULL, details TEXT NOT NULL);
    INSERT INTO modules SELECT module, 'migrated', json_object(
        'versions', json_group_array(json_set(details, '$.is_eval', json(
            iif(json_type(details, '$.metadata.torchserve') IS NULL, 'false', 'true')
        ))),
        'default', max(iif(is_default, number, NULL)),
        'readings', NULL
    ) FROM versions GROUP BY module;
    DROP TABLE versions;
    CREATE TABLE fronts (id TEXT PRIMARY KEY, expires REAL NOT NULL);
    ALTER TABLE futures ADD COLUMN owner TEXT DEFAULT '';
    ALTER TABLE futures ADD COLUMN session TEXT;
    """,
]
FORMAT_VERSION = len(MIGRATIONS)


def format_of(connection: sqlite3.Connection) -> int:
    """0 for an empty database."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    found = format_of(connection)
    if found > FORMAT_VERSION:
        raise StorageError(
            f"the data directory has format {found}, and this jitserve reads up to "
            f"{FORMAT_VERSION}; upgrade jitserve or choose another --data-dir"
        )
    for version, script in enumerate(MIGRATIONS[found:], start=found + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")
