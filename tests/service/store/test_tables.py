"""SQLite and PostgreSQL pass the same tests."""

import asyncio
import time
from dataclasses import replace

import numpy as np
import pytest

from jitserve.service import ModuleOptions, Settings
from jitserve.service.errors import Failure
from jitserve.service.store import open_postgres
from jitserve.service.store.futures import FutureRecord, FutureTable, pack_payload
from jitserve.service.store.modules import ModuleRecord, ModuleTable, VersionRecord
from jitserve.service.store.sqlite import Sqlite

US, THEM = "a" * 16, "b" * 16


@pytest.fixture(params=["sqlite", "postgres"])
async def database(request, tmp_path):
    if request.param == "sqlite":
        opened = Sqlite(tmp_path)
    else:
        url = request.getfixturevalue("postgres").new_database()
        opened = await open_postgres(Settings(database_url=url, files_url=tmp_path.as_uri()))
    yield opened
    await opened.close()


@pytest.fixture
def ours(database):
    return FutureTable(database, US, max_attempts=2)


@pytest.fixture
def theirs(database):
    return FutureTable(database, THEM, max_attempts=2)


def future(name, **changes):
    plain = FutureRecord(name, "m", 2**40, "key", "forward", True, None, 1.5, None, owner=US)
    return replace(plain, **changes)


def done(name, **changes):
    return future(name, **{"state": "done", "finished": 2.5} | changes)


async def claimed(table, why, limit=10):
    return [record.id for record, _ in await table.claim("key", why, limit)]


async def test_a_module_is_replaced_only_from_its_latest_revision(database):
    table, version = ModuleTable(database), {"key": "k", "module": "é", "number": 1, "created": 0}
    details = {"options": ModuleOptions(), "metadata": {"text": "\0?{now}"}, "side_files": {}}
    record = VersionRecord(**version, kind="ir", digest="d", **details)
    module = ModuleRecord(versions=[record], default=1)
    first = await table.save("é", module)
    assert await table.find("é") == first and await table.save("é", module) is None
    second = await table.save("é", first.but(traffic={1: 1.0}))
    assert await table.save("é", first.but(shadow=1)) is None
    assert await table.revisions() == {"é": second.revision}
    assert await table.save("é", ModuleRecord(revision=second.revision)) == ModuleRecord()
    assert await table.find("é") == await table.find("\0") == ModuleRecord()


@pytest.mark.parametrize("length", [3, 1 << 20])
async def test_a_future_keeps_its_arguments_and_then_its_result(ours, length):
    tensor = np.arange(length, dtype=np.float32)
    assert await ours.add(future("f"), await pack_payload(tensor))
    record, arguments = await ours.find("f")
    assert record == future("f")
    np.testing.assert_array_equal(*await ours.unpack(arguments), tensor)
    assert await ours.finish(done("f"), await pack_payload([tensor, 1]))
    record, result = await ours.find("f")
    assert record == done("f") and (await ours.unpack(result))[0][1] == 1


async def test_an_id_is_taken_once_and_finished_once_by_its_owner(ours, theirs):
    adding = [table.add(future("f"), b"") for table in (ours, ours, theirs)]
    assert sum(await asyncio.gather(*adding)) == await ours.count() == 1
    failed = done("f", state="failed", error=Failure("code", "nul \0", traceback="line"))
    assert not await theirs.finish(done("f"), None)
    assert await ours.finish(failed, None)
    assert not await ours.finish(done("f"), None)
    await theirs.cancel("f", 3.0, Failure("cancelled", ""))
    assert (await ours.find("f"))[0] == failed


async def test_the_futures_of_a_front_that_has_gone_are_claimed_in_order(database, ours, theirs):
    for name in "cab":
        await ours.add(future(name), b"")
    await ours.add(future("stateful", is_repeatable=False), b"")
    await ours.add(future("late", deadline=time.time() - 1), b"")
    await database.write("INSERT INTO fronts VALUES (?, 0)", US)
    assert await theirs.vacancies() == []
    await database.write("DELETE FROM fronts")
    assert sorted(await theirs.vacancies()) == [("key", "abandoned", 3), ("key", "doomed", 2)]
    assert await claimed(theirs, "abandoned", 2) == ["c", "a"]
    assert not await ours.finish(done("c"), None), "a front that was only paused"
    assert await claimed(ours, "doomed") == ["c", "a"], "they have had their attempts"


async def test_waiting_futures_are_claimed_once_and_spend_no_attempt(database, ours, theirs):
    await database.write("INSERT INTO fronts VALUES (?, 0), (?, 0)", US, THEM)
    names = [str(number) for number in range(200)]
    await asyncio.gather(*(ours.add(future(name), b"") for name in names))
    await ours.hand_over(names, may_have_begun=False)
    shares = await asyncio.gather(*(claimed(table, "waiting") for table in [ours, theirs] * 12))
    assert sorted(name for share in shares for name in share) == sorted(names)
    assert await ours.owned() | await theirs.owned() == set(names)
    assert (await ours.find("7"))[0].attempts == 1


async def test_a_call_in_a_session_is_for_that_sessions_front(database, ours, theirs):
    await database.write("INSERT INTO fronts VALUES (?, 0)", THEM)
    for name, front in (("theirs", THEM), ("lost", "c" * 16)):
        await ours.add(future(name, owner=None, session=f"{front}0"), b"")
    assert (await claimed(ours, "addressed"), await claimed(ours, "doomed")) == ([], ["lost"])
    assert await claimed(theirs, "addressed") == ["theirs"]


async def test_futures_are_listed_and_expire(ours):
    for record in (done("old", finished=1.0), future("first"), done("new"), future("second")):
        await ours.add(record, None)
    listed = await asyncio.to_thread(ours.latest, 2.0, 10)
    assert [record.id for record in listed] == ["second", "first", "new"]
    assert (await ours.remove_finished(before=2.0), await ours.find("old")) == (1, None)
    assert [record.id for _, record, _ in await ours.page(0)] == ["first", "new", "second"]
