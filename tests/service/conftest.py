from contextlib import AsyncExitStack

import pytest

from jitserve.service import Service, Settings


@pytest.fixture
async def open_service(tmp_path):
    """Opens a service with these settings."""
    async with AsyncExitStack() as services:

        async def open_(**settings):
            service = Service(Settings(data_dir=tmp_path / "data", drain_seconds=0, **settings))
            return await services.enter_async_context(service)

        yield open_
