import asyncio
import sqlite3
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from jitserve.service.errors import StorageError
from jitserve.service.store import Store, migrations
from jitserve.service.store.codec import pack, unpack
from jitserve.service.store.database import Database
from tests.oracle import assert_same


def test_values_come_back_as_they_were_stored():
    tensors = [np.ones((2, 3), ml_dtypes.bfloat16).T, np.array(True), np.empty((0, 2))]
    value = (tensors, {1: ("tuple", [1j]), 2.5: None, True + 1: -(2**63)}, ["tensor"], ())
    assert_same(unpack(pack(value)), value)


async def test_a_failing_write_does_not_fail_its_group(tmp_path):
    with closing(Database(tmp_path / "test.db")) as database:
        await database.write(("CREATE TABLE numbers (n UNIQUE)", ()))
        writes = [database.write(("INSERT INTO numbers VALUES (?)", (n,))) for n in (1, 2, 1, 3)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [isinstance(each, StorageError) for each in outcomes] == [False, False, True, False]
        assert database.read("SELECT n FROM numbers") == [(1,), (2,), (3,)]


def test_an_older_format_is_migrated_and_a_newer_one_refused(monkeypatch):
    with closing(sqlite3.connect(":memory:")) as connection:
        migrations.migrate(connection)
        with monkeypatch.context() as later:
            later.setattr(
                migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "CREATE TABLE new (a)"]
            )
            migrations.migrate(connection)
        assert connection.execute("SELECT * FROM new").fetchall() == []
        with pytest.raises(StorageError, match="upgrade jitserve"):
            migrations.migrate(connection)


async def test_a_damaged_database_is_reported(tmp_path):
    (tmp_path / "jitserve.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match="not a database"):
        Store(tmp_path)


async def test_equal_files_are_stored_once_until_the_last_holder_lets_go(tmp_path):
    with closing(Store(tmp_path)) as store:
        first, second = [await store.files.add(b"weights") for _ in range(2)]
        (tmp_path / "files" / "stray").touch()
        store.files.remove_strays()
        store.files.release([first])
        assert list(tmp_path.glob("files/*")) == [store.files.path(second)]
        store.files.release([second])
        assert not list(tmp_path.glob("files/*"))
