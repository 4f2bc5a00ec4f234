"""What only the process runner does."""

import os
import signal
import subprocess

import pytest

from benchmarks.ray_cluster import descendants
from tests.api.server import COMMAND, PATIENCE_SECONDS, Server, wait_until
from tests.programs import BASICS
from tests.service.runners import faults
from tests.service.runners.programs import FAULTY, located_counter_archive
from tests.service.runners.steps import (
    is_running,
    open_session,
    result_of,
    submit_and_enter,
    worker_pids,
)


@pytest.fixture
def own_server(tmp_path):
    flags = ["--runner=process", "--workers=2", "--threads=6", *faults.FLAGS]
    with Server(tmp_path / "server", *flags, env=faults.ENVIRONMENT) as server:
        server.register("faulty", FAULTY)
        yield server


def test_workers_divide_the_threads_and_die_with_a_killed_server(own_server, new_gate):
    assert own_server.run("faulty", "threads") == 3
    workers = worker_pids(own_server, new_gate)
    submit_and_enter(own_server, new_gate(), "hang")
    own_server.kill()
    wait_until(lambda: not any(map(is_running, workers)))


def test_sigterm_lets_accepted_calls_finish_and_leaves_no_worker(own_server, new_gate):
    workers, gate = descendants(own_server.process.pid), new_gate()
    future_id, worker = submit_and_enter(own_server, gate, "hold")
    own_server.process.terminate()
    gate.open()
    assert own_server.stop() == 0
    assert len(workers) == 2
    assert not any(map(is_running, workers))
    assert result_of(own_server.start(), future_id) == worker


def test_retries_of_a_crashing_call_spare_other_workers_sessions(own_server, new_gate):
    own_server.register("counter", located_counter_archive())
    session, gate = open_session(own_server), new_gate()
    own_server.submit("counter", "count_when_open", gate.name, session=session)
    wait_until(lambda: gate.visitors)  # Its worker is now the busier one.
    crashes = new_gate()
    culprit, _ = submit_and_enter(own_server, crashes, "crash")
    gate.open()
    assert "Segmentation fault" in own_server.future(culprit)["error"]["message"]
    assert own_server.run("counter", "forward", session=session) == 2


def test_calls_wait_for_the_only_worker_to_be_replaced(tmp_path):
    with Server(tmp_path, "--runner=process", "--workers=1") as server:
        server.register("basics", BASICS)
        assert [server.run("basics", "add", x, 1) for x in [1] * 10] == [2] * 10
        (worker,) = descendants(server.process.pid)
        os.kill(worker, signal.SIGKILL)
        assert server.run("basics", "add", 2, 3) == 5


def test_a_worker_that_cannot_start_stops_the_server_with_the_reason(tmp_path):
    flags = ["--runner=process", "--workers=1", "--launcher=absent:factory"]
    command = [*COMMAND, "serve", "--port=0", f"--data-dir={tmp_path}", *flags]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert finished.returncode == 1
    assert "error: cannot import the launcher absent:factory" in finished.stderr
