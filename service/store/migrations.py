"""The formats of the two databases. To change one, append a step; never edit a released one."""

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

POSTGRES_MIGRATIONS = [
    """
    CREATE TABLE modules (name text PRIMARY KEY, revision text NOT NULL, details text NOT NULL);
    CREATE TABLE fronts (id text PRIMARY KEY, expires float8 NOT NULL);
    CREATE TABLE sequences (id text PRIMARY KEY, front text NOT NULL, since float8 NOT NULL);
    CREATE TABLE futures (
        rowid bigint GENERATED ALWAYS AS IDENTITY,
        id text COLLATE "C" PRIMARY KEY,
        module text NOT NULL,
        version bigint NOT NULL,
        version_key text NOT NULL,
        method text NOT NULL,
        is_repeatable boolean NOT NULL,
        fingerprint text,
        created float8 NOT NULL,
        deadline float8,
        attempts integer NOT NULL,
        state text NOT NULL,
        finished float8,
        owner text,
        session text,
        error text,
        payload bytea
    ) WITH (autovacuum_vacuum_scale_factor = 0.02);
    ALTER TABLE futures ALTER payload SET STORAGE EXTERNAL;  -- Tensors do not compress.
    CREATE INDEX futures_by_finish ON futures (finished) WHERE finished IS NOT NULL;
    CREATE INDEX unfinished_futures ON futures (rowid) WHERE finished IS NULL;
    """,
    "CREATE TABLE copied (id text PRIMARY KEY)  -- what came from a data directory, even if gone",
]


def format_of(connection: sqlite3.Connection) -> int:
    """0 for an empty database."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    found = format_of(connection)
    check_format("the data directory", found, FORMAT_VERSION)
    for version, script in enumerate(MIGRATIONS[found:], start=found + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {version}; COMMIT;")


def check_format(place: str, found: int, latest: int) -> None:
    if found > latest:
        raise StorageError(
            f"{place} has format {found}, and this jitserve reads up to {latest}; upgrade jitserve"
        )
