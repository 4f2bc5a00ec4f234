import itertools
from contextlib import ExitStack
from functools import cache

import pytest

from benchmarks.ray_cluster import Cluster, obstacle_to_ray, private_network
from tests.api.server import Server
from tests.service.runners import faults
from tests.service.runners.programs import FAULTY, located_counter_archive

MAX_WORKER_BYTES = 500 << 20
ALLOCATION_BYTES = 64 << 20
FLAGS = [
    *faults.FLAGS,
    "--workers=2",
    "--kill-after-seconds=3",
    f"--max-worker-bytes={MAX_WORKER_BYTES}",
    f"--limits=allocation_bytes={ALLOCATION_BYTES}",
]


@pytest.fixture(scope="package", autouse=True)
def network_is_private():
    """It covers all these tests, since they can reach only servers in their own network."""
    with private_network() as is_private:
        yield is_private


@pytest.fixture(scope="package")
def cluster(network_is_private):
    pytest.importorskip("ray")
    if obstacle := obstacle_to_ray(network_is_private):
        pytest.skip(obstacle)
    with Cluster(cpus=4, environment=faults.ENVIRONMENT) as running:
        yield running


@pytest.fixture(scope="package")
def shared_servers(tmp_path_factory):
    """Gives the one server of a runner. It serves `faulty` and `counter`."""
    with ExitStack() as servers:

        @cache
        def server_of(runner, cluster=None):
            directory = tmp_path_factory.mktemp(runner)
            flags = [f"--ray-address={cluster.address}"] if cluster else []
            env = cluster.environment if cluster else faults.ENVIRONMENT
            server = Server(directory, f"--runner={runner}", *FLAGS, *flags, env=env)
            servers.enter_context(server)
            server.register("faulty", FAULTY)
            server.register("counter", located_counter_archive())
            return server

        yield server_of


@pytest.fixture
def server(request, runner, shared_servers):
    if runner == "ray":
        return shared_servers(runner, request.getfixturevalue("cluster"))
    return shared_servers(runner)


@pytest.fixture
def new_gate(tmp_path):
    """Gates are opened after the test, so that a failure leaves no call behind."""
    numbers = itertools.count()
    with ExitStack() as gates:

        def create():
            gate = faults.Gate(tmp_path / f"gate-{next(numbers)}")
            gates.callback(gate.open)
            return gate

        yield create
