"""What a dying worker costs, on the runners that have workers."""

import os
import signal

import pytest

from tests.api.server import error_of, wait_until
from tests.service.runners.conftest import MAX_WORKER_BYTES
from tests.service.runners.programs import located_counter_archive
from tests.service.runners.steps import (
    close_session,
    is_running,
    open_session,
    result_of,
    submit_and_enter,
    worker_pids,
)

pytestmark = pytest.mark.parametrize("runner", ["process", "ray"])


def test_a_killed_workers_call_runs_again_and_the_worker_is_replaced(server, new_gate):
    before, gate = worker_pids(server, new_gate), new_gate()
    future_id, victim = submit_and_enter(server, gate, "hold")
    os.kill(victim, signal.SIGKILL)
    gate.open()
    assert result_of(server, future_id) != victim
    assert worker_pids(server, new_gate) & before == before - {victim}


def test_a_call_that_keeps_crashing_fails_alone(server, new_gate):
    worker_pids(server, new_gate)
    gate, crashes = new_gate(), new_gate()
    bystanders = [server.submit("faulty", "held_square", gate.name, x) for x in range(6)]
    wait_until(lambda: len(gate.visitors) == 2)
    culprit, first_victim = submit_and_enter(server, crashes, "crash")
    wait_until(lambda: not is_running(first_victim))
    gate.open()
    assert [result_of(server, each) for each in bystanders] == [x * x for x in range(6)]
    error = server.future(culprit)["error"]
    assert error["code"] == "worker_lost"
    assert "max_worker_losses=3" in error["message"]
    assert len(crashes.visitors) == 3
    assert server.run("faulty", "add", 1, 2) == 3


def test_a_worker_past_its_memory_is_replaced(server):
    error = error_of(server.post("faulty", "hoard", MAX_WORKER_BYTES), 500)
    assert f"max_worker_bytes={MAX_WORKER_BYTES}" in error["message"]
    assert server.run("faulty", "add", 1, 2) == 3


@pytest.mark.parametrize("stopped_by", ["deadline", "cancel"])
def test_a_kernel_that_does_not_stop_costs_its_worker_only(server, new_gate, stopped_by):
    before, gate = worker_pids(server, new_gate), new_gate()
    timeout = 2 if stopped_by == "deadline" else None
    future_id, stuck = submit_and_enter(server, gate, "hang", timeout=timeout)
    bystanders = [server.submit("faulty", "spin", 1) for _ in range(4)]
    if stopped_by == "cancel":
        server.http.delete(f"/v1/futures/{future_id}")
    assert server.future(future_id)["error"]["code"] == ("timeout" if timeout else "cancelled")
    assert [result_of(server, each) for each in bystanders] == [0] * 4
    wait_until(lambda: not is_running(stuck))
    assert worker_pids(server, new_gate) & before == before - {stuck}
    assert gate.visitors == {stuck}


def session_away_from(server, *pids):
    """Waits until some other worker takes a session, and gives both."""
    homes = {}

    def try_another():
        session = open_session(server)
        homes[session] = server.run("counter", "where", session=session)
        return homes[session] not in pids

    wait_until(try_another)
    found = homes.popitem()
    for session in homes:
        close_session(server, session)
    return found


def test_a_lost_workers_sessions_fail_and_the_others_go_on(server, new_gate):
    lost, victim = session_away_from(server)
    spared, survivor = session_away_from(server, victim)
    assert server.run("counter", "append", 7, session=spared) == 7
    running, _ = submit_and_enter(
        server, new_gate(), "count_when_open", name="counter", session=lost
    )
    os.kill(victim, signal.SIGKILL)
    assert server.future(running)["error"]["code"] == "state_lost"
    on_replacement, _ = session_away_from(server, victim, survivor)
    assert error_of(server.post("counter", "forward", session=lost), 410)["code"] == "state_lost"
    assert server.run("counter", "append", 8, session=spared) == 78
    for session in (lost, spared, on_replacement):
        close_session(server, session)


def test_lost_module_state_is_not_silently_reset(server, new_gate):
    server.register("tally", located_counter_archive(), replicas=1)
    running, victim = submit_and_enter(server, new_gate(), "count_when_open", name="tally")
    os.kill(victim, signal.SIGKILL)
    assert server.future(running)["error"]["code"] == "state_lost"
    assert server.run("tally", "where") != victim
    assert "register the module again" in error_of(server.post("tally", "forward"), 410)["message"]
    server.register("tally", located_counter_archive(), replicas=1)
    assert server.run("tally", "forward") == 1
    server.http.delete("/v1/modules/tally")


def test_a_module_that_kills_workers_as_it_loads_is_not_registered(server):
    server.register("fragile", "def forward() -> int:\n    return 1", replicas=1)
    assert server.run("fragile", "forward") == 1  # The next version is warmed with this call.
    source = "def forward() -> int:\n    return ops.faults.crash()"
    response = server.http.put("/v1/modules/fragile?replicas=1", json={"source": source})
    assert "cannot be loaded" in error_of(response, 500)["message"]
    assert server.run("fragile", "forward") == 1
    server.http.delete("/v1/modules/fragile")
