import asyncio
import pickle

import numpy as np
import pytest

from jitserve.engine import InlineLauncher, NotFoundError, RunTimeoutError
from jitserve.service import ModuleOptions, Registration, Service, Settings
from jitserve.service.errors import ShuttingDownError
from jitserve.service.runners.launchers import TinyCalls
from jitserve.service.runners.local import LocalRunner
from jitserve.service.store.modules import ModuleTable
from tests.programs import BASICS, ENDLESS, adding, counter_archive

SHAPES = """
def parts(x: Tensor, extra: Dict[str, Tensor]):
    return {"sum": [x + extra["y"]]}, None

def total(x: Tensor):
    return x.sum()
"""


async def call(service, name, method, *args, **where):
    with await service.resolve(name, method, **where) as target:
        return await service.run(target, list(args))


async def target_of(service, source, method, **options):
    await service.register(Registration("m", source.encode(), options=ModuleOptions(**options)))
    return await service.resolve("m", method)


async def test_metadata_and_side_files_are_kept_with_a_version(tmp_path):
    settings, extras = Settings(data_dir=tmp_path), {"side_files": {"../labels": b"cat"}}
    async with Service(settings) as service:
        await service.register(Registration("m", adding(1).encode(), metadata={"a": [1]}, **extras))
    async with Service(settings) as service:
        version = service.version("m")
        assert version.record.metadata == {"a": [1]}
        assert version.side_file("../labels").read_bytes() == b"cat"
        assert await call(service, "m", "forward", 0) == 1
        await service.delete("m")
    assert not list(tmp_path.glob("files/*"))


async def test_a_numbered_version_replaces_its_namesake(open_service):
    service = await open_service()
    for number, amount in ((7, 1), (3, 2), (7, 3)):
        await service.register(Registration("m", adding(amount).encode(), number=number))
    assert [await call(service, "m", "forward", 0, version=n) for n in (3, 7, None)] == [2, 3, 3]


async def test_reopening_a_chosen_session_starts_afresh(open_service):
    service = await open_service()
    await service.register(Registration("m", counter_archive()))
    for _ in range(2):
        await service.open_session("m", session_id="stream")
        assert [await call(service, "m", "forward", session="stream") for _ in range(2)] == [1, 2]
    await service.close_session("stream")
    with pytest.raises(NotFoundError):
        await call(service, "m", "forward", session="stream")


async def test_a_description_holds_no_part_of_the_module(open_service):
    version, _ = await (await open_service()).register(Registration("m", counter_archive()))
    description = await version.load()
    assert pickle.loads(pickle.dumps(description)) == description


async def test_auto_runs_on_the_loop_only_what_proved_tiny(open_service):
    service = await open_service()
    scale = await target_of(service, BASICS, "scale")
    spin = await service.resolve("m", "spin")

    async def runs_inline(target, argument):
        running = service.run(target, [argument])
        was_done = running.done()
        await running
        return was_done

    small, large = np.ones(4, np.float32), np.ones(4_000_000, np.float32)
    assert not await runs_inline(scale, small)
    async with asyncio.timeout(60):
        while not await runs_inline(scale, small):
            await asyncio.sleep(0.01)
    assert not any([await runs_inline(scale, large) for _ in range(4)])
    assert not any([await runs_inline(spin, 1) for _ in range(20)]), "a loop's cost is unknown"


async def test_a_run_is_stopped_at_the_time_limit(open_service):
    service = await open_service(max_run_seconds=0.05, concurrency=1)
    target = await target_of(service, BASICS, "spin")
    for running in [service.run(target, [ENDLESS]) for _ in range(2)]:
        with pytest.raises(RunTimeoutError, match="max_run_seconds"):
            await running


async def test_a_busy_method_leaves_threads_for_the_others(open_service):
    service = await open_service(concurrency=4)
    target = await target_of(service, BASICS, "spin")
    endless = asyncio.gather(*(service.run(target, [ENDLESS]) for _ in range(6)))
    assert await call(service, "m", "add", 1, 2) == 3
    endless.cancel()


async def test_batches_are_bounded_and_keep_nested_structure(open_service):
    service = await open_service()
    target = await target_of(service, SHAPES, "parts", batch=["parts"], max_batch_size=4)
    rows = [np.full((2, 3), n) for n in range(5)]
    results = await asyncio.gather(*(service.run(target, [x], {"extra": {"y": x}}) for x in rows))
    assert [result[0]["sum"][0].tolist() for result in results] == [(2 * x).tolist() for x in rows]
    assert target.history.statistics.batch_size.count == 3


async def test_a_result_without_rows_is_computed_for_each_call(open_service):
    service = await open_service()
    target = await target_of(service, SHAPES, "total", batch=["total"])
    assert await asyncio.gather(*(service.run(target, [np.array([n])]) for n in (1, 2))) == [1, 2]


async def test_cancelling_one_call_of_a_batch_leaves_the_others(open_service):
    service = await open_service()
    target = await target_of(service, BASICS, "scale", batch=["scale"])
    first, second = (service.run(target, [np.float32([n])]) for n in (1, 2))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).tolist() == [4]


async def test_a_draining_service_is_not_ready_and_takes_no_calls(open_service):
    service = await open_service()
    target = await target_of(service, BASICS, "add")
    assert service.is_ready
    await service.drain()
    assert not service.is_ready
    with pytest.raises(ShuttingDownError):
        service.run(target, [1, 2])


async def test_a_result_too_large_to_store_fails_its_future_alone(open_service):
    service = await open_service()
    source = "def wide(n: int):\n    return torch.ones(1).expand(n)"
    target = await target_of(service, source, "wide")
    large, small = [await service.submit(target, [n]) for n in (250_000_000, 2)]
    assert (await service.future(large.id, wait=60)).error.code == "too_large"
    assert (await service.future(small.id, wait=60)).result.tolist() == [1, 1]


def test_calls_are_measured_afresh_for_each_new_plan():
    tiny, builds = TinyCalls(), []

    def proves_tiny():
        for _ in range(10):
            tiny.measuring(InlineLauncher(), key=1)(lambda: None)
        return 1 in tiny.known

    assert proves_tiny()
    tiny.watching(builds.append)(lambda: None)
    assert not proves_tiny(), "the plan that it measures is about to be replaced"
    tiny.measuring(InlineLauncher(), key=1)(builds.pop())
    assert not tiny.known, "the call began on the old plan"
    assert proves_tiny()


async def test_a_registration_cancelled_while_it_is_written_stays_whole(tmp_path, monkeypatch):
    save = ModuleTable.save

    async def cancel_and_save(*arguments):
        registering.cancel()
        return await save(*arguments)

    monkeypatch.setattr(ModuleTable, "save", cancel_and_save)
    async with Service(Settings(data_dir=tmp_path)) as service:
        registering = asyncio.create_task(service.register(Registration("m", BASICS.encode())))
        with pytest.raises(asyncio.CancelledError):
            await registering
        assert await call(service, "m", "add", 1, 2) == 3
    async with Service(Settings(data_dir=tmp_path)) as service:
        assert await call(service, "m", "add", 1, 2) == 3


async def test_a_session_does_not_outlive_a_delete_that_overtakes_it(open_service, monkeypatch):
    service = await open_service()
    await service.register(Registration("m", BASICS.encode()))
    monkeypatch.setattr(LocalRunner, "open_session", lambda *_: service.delete("m"))
    with pytest.raises(NotFoundError, match="deleted"):
        await service.open_session("m", session_id="late")
    with pytest.raises(NotFoundError):
        service.session("late")
