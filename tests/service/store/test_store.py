import asyncio
import sqlite3
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from jitserve.service import Settings
from jitserve.service.errors import StorageError
from jitserve.service.store import migrations, open_store
from jitserve.service.store.codec import pack, unpack
from jitserve.service.store.database import Batcher
from jitserve.service.store.files import FileStore
from tests.oracle import assert_same


def test_values_come_back_as_they_were_stored():
    tensors = [np.ones((2, 3), ml_dtypes.bfloat16).T, np.array(True), np.empty((0, 2))]
    value = (tensors, {1: ("tuple", [1j]), 2.5: None, True + 1: -(2**63)}, ["tensor"], ())
    assert_same(unpack(pack(value)), value)


async def test_a_failing_item_does_not_fail_its_batch():
    async def invert(numbers):
        return [1 / number for number in numbers]

    batcher = Batcher(invert)
    one, error, half = await asyncio.gather(*map(batcher.add, (1, 0, 2)), return_exceptions=True)
    assert (one, type(error), half) == (1, ZeroDivisionError, 0.5)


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
        async with open_store(Settings(data_dir=tmp_path)):
            pass


async def test_equal_files_are_stored_once_until_the_last_holder_lets_go(tmp_path):
    files = FileStore(tmp_path)
    first, second = [await files.add(b"weights") for _ in range(2)]
    files.release([first])
    assert list(tmp_path.glob("files/*")) == [files.path(second)]
    files.release([second])
    assert not list(tmp_path.glob("*/*"))


async def test_what_a_crash_left_is_deleted_and_any_other_file_set_aside(tmp_path):
    await FileStore(tmp_path).add(b"never registered")
    (tmp_path / "files" / "unknown").touch()
    FileStore(tmp_path).account()
    assert list(tmp_path.glob("*/*")) == [tmp_path / "unclaimed" / "unknown"]
