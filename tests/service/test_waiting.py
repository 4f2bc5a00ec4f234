import asyncio
import gc

import pytest

from jitserve.service.waiting import shielded


async def test_work_outlives_a_cancel_and_its_failure_is_not_logged():
    loop, logged = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: logged.append(context))
    work = loop.create_future()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(shielded(work), 0.01)
    assert not work.done()
    work.set_exception(ValueError("expected"))
    await asyncio.sleep(0)
    del work
    gc.collect()
    assert logged == []
