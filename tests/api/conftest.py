import itertools
from contextlib import ExitStack

import pytest

from tests.api.server import ForkedServer, Server
from tests.programs import BASICS


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server with default settings, serving `basics`. Give your modules their own names."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        running.register("basics", BASICS)
        yield running


@pytest.fixture
async def client(server):
    async with server.client() as connected:
        yield connected


@pytest.fixture
def start_server(tmp_path):
    """Starts a server of the test's own, with these arguments to `jitserve serve`.

    A test of how the process ends needs `forks=False`.
    """
    numbers = itertools.count()
    with ExitStack() as servers:

        def start(*arguments, forks=True, **options):
            kind = ForkedServer if forks else Server
            directory = tmp_path / f"server-{next(numbers)}"
            return servers.enter_context(kind(directory, *arguments, **options))

        yield start
