"""What only the Ray runner does, on a real cluster."""

import itertools
import subprocess

import pytest

from tests.api.server import COMMAND, PATIENCE_SECONDS, Server, error_of, wait_until
from tests.programs import BASICS, spin
from tests.service.runners.programs import FAULTY
from tests.service.runners.steps import is_running, open_session, result_of, worker_pids
from tests.stores import Postgres, fronts_on


@pytest.fixture
def runner():
    return "ray"


def test_every_future_ends_right_when_a_node_dies_under_load(server, cluster, new_gate):
    node = cluster.add_node()
    # A node has room for one of these replicas, but not for two.
    server.register("spread", FAULTY, replicas=2, cpus=3)
    (doomed,) = worker_pids(server, new_gate, "spread") & set(node.pids)
    opened = new_gate()
    opened.open()
    sessions = (open_session(server, "spread") for _ in itertools.count())
    session = next(
        s for s in sessions if server.run("spread", "hold", opened.name, session=s) == doomed
    )

    gate = new_gate()
    expected = {server.submit("spread", "held_square", gate.name, x): x * x for x in range(8)}
    expected |= {server.submit("spread", "spin", n): spin(n) for n in range(20_000, 20_040)}
    wait_until(lambda: doomed in gate.visitors)
    node.kill()
    expected |= {server.submit("spread", "spin", n): spin(n) for n in range(100, 120)}
    gate.open()

    assert {future_id: result_of(server, future_id) for future_id in expected} == expected
    assert error_of(server.post("spread", "spin", 1, session=session), 410)["code"] == "state_lost"
    new_node = cluster.add_node()
    replicas = worker_pids(server, new_gate, "spread")
    assert replicas & set(new_node.pids)
    assert server.run("spread", "threads") == 3
    server.http.delete("/v1/modules/spread")
    wait_until(lambda: not any(map(is_running, replicas)))


def test_replicas_need_their_resources_and_die_with_the_server(cluster, tmp_path):
    flags = ["--runner=ray", f"--ray-address={cluster.address}", "--workers=1"]
    with Server(tmp_path, *flags, "--worker-start-seconds=1", env=cluster.environment) as server:
        response = server.http.put("/v1/modules/basics?gpus=1", json={"source": BASICS})
        assert "worker_start_seconds=1" in error_of(response, 503)["message"]
        assert server.stop() == 0
    with Server(tmp_path, *flags, env=cluster.environment) as server:
        server.register("basics", BASICS)
        assert server.run("basics", "add", 1, 2) == 3
        (ready,) = [entry for entry in server.log_entries if entry["event"] == "worker ready"]
        replica = int(ready["worker"].split()[1])
        assert is_running(replica)
    wait_until(lambda: not is_running(replica))


def test_the_server_does_not_start_a_cluster_of_its_own(cluster, tmp_path):
    command = [*COMMAND, "serve", f"--data-dir={tmp_path}", "--runner=ray", "--ray-address=local"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert finished.returncode == 1
    assert "must be auto or HOST:PORT" in finished.stderr


def test_two_fronts_share_a_cluster_and_a_database(cluster, tmp_path):
    flags = ["--runner=ray", f"--ray-address={cluster.address}", "--workers=1"]
    with (
        Postgres() as postgres,  # The shared one is outside this network.
        fronts_on(tmp_path, postgres.new_database(), *flags, env=cluster.environment) as (a, b),
    ):
        a.register("basics", BASICS)
        assert a.future(b.submit("basics", "spin", 100))["stack"] == [spin(100)]
        assert b.run("basics", "add", 1, 2, session=open_session(a, "basics")) == 3
