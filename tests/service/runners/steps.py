"""Steps that several of these tests take."""

import time
from pathlib import Path

from tests.api.server import PATIENCE_SECONDS, wait_until


def open_session(server, name="counter"):
    response = server.http.post(f"/v1/modules/{name}/sessions")
    assert response.status_code == 201, response.text
    return response.json()["id"]


def close_session(server, session):
    assert server.http.delete(f"/v1/sessions/{session}").is_success


def result_of(server, future_id):
    future = server.future(future_id)
    assert future["state"] == "done", future
    return future["stack"][0]


def submit_and_enter(server, gate, method, *stack, name="faulty", **fields):
    """Gives the future's id, and the process in which the call has begun."""
    future_id = server.submit(name, method, gate.name, *stack, **fields)
    wait_until(lambda: gate.visitors)
    return future_id, *gate.visitors


def worker_pids(server, new_gate, name="faulty", count=2):
    """Waits until `count` workers take calls."""

    def spread():
        gates = [new_gate() for _ in range(count)]
        futures = [submit_and_enter(server, gate, "hold", name=name)[0] for gate in gates]
        for gate in gates:
            gate.open()
        return {result_of(server, future_id) for future_id in futures}

    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(pids := spread()) < count:
        assert time.monotonic() < deadline, "a worker is missing"
        time.sleep(0.2)
    return pids


def is_running(pid):
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return False
    return state != "Z"
