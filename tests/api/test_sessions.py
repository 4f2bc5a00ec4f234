import asyncio
import json
import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest
import torch

from jitserve.api.client import NotFoundError
from tests.api.server import error_of, wait_until
from tests.programs import ENDLESS, counter_archive


async def test_each_session_starts_from_the_saved_state_and_keeps_its_own(client):
    await client.register("own", counter_archive())
    assert await client.method("own")() == 1
    async with client.session("own") as first, client.session("own") as second:
        assert [await each.method()() for each in (first, first, second, first)] == [1, 2, 1, 3]
        await client.register("own", counter_archive())
        assert await first.method()() == 4, "a session stays on its version"
    with pytest.raises(NotFoundError, match="closed"):
        await first.method()()


async def test_calls_in_a_session_run_in_order_even_after_it_is_closed(client):
    await client.register("ordered", counter_archive())
    async with client.session("ordered") as session:
        blocker = await session.method().run_async([ENDLESS])
        futures = [await session.method("append").run_async([digit]) for digit in (1, 2, 3, 4)]
        totals = [await session.method("accumulate").run_async([[1.0]]) for _ in range(3)]
    await blocker.cancel()
    assert [await future for future in futures] == [1, 12, 123, 1234]
    assert [(await total).item() for total in totals] == [1, 2, 3], "results must not alias state"


class Digits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total = self.total * 10 + x
        return self.total


@pytest.mark.parametrize("protocol", ["native", "triton"])
def test_calls_that_are_read_together_keep_their_order(server, protocol):
    server.register(name := f"digits-{protocol}", torch.jit.script(Digits()).save_to_buffer())
    session = server.http.post(f"/v1/modules/{name}/sessions").json()["id"]

    def send(connection, digit):
        path = f"/v1/modules/{name}/methods/forward/run"
        body = {"stack": [[float(digit)]], "session": session}
        if protocol == "triton":
            x = {"name": "x", "shape": [1], "datatype": "FP32", "data": [digit]}
            sequence = {"sequence_id": 7, "sequence_start": digit == 1}
            path, body = f"/v2/models/{name}/infer", {"inputs": [x], "parameters": sequence}
        connection.request("POST", path, json.dumps(body).encode())

    def total_from(connection):
        reply = json.load(connection.getresponse())
        return (reply.get("stack") or reply["outputs"])[0]["data"]

    first, second = (HTTPConnection("127.0.0.1", server.port) for _ in range(2))
    with closing(first), closing(second):
        for digit, connection in enumerate([first, second], 1):
            send(connection, digit)
            total_from(connection)
        server.http.get("/healthz")  # so that the kernel has no event left over for either
        server.process.send_signal(signal.SIGSTOP)
        try:
            send(first, 3)
            send(second, 4)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert [total_from(first), total_from(second)] == [[123], [1234]]
    server.http.delete(f"/v1/modules/{name}")


async def test_calls_to_shared_state_run_one_at_a_time(client):
    await client.register("shared", counter_archive())
    counts = await asyncio.gather(*(client.method("shared")(50_000) for _ in range(12)))
    assert sorted(counts) == list(range(1, 13))


def test_a_session_expires_only_when_idle(start_server):
    server = start_server()  # Other tests leave sessions open on the shared one.
    server.register("idle", counter_archive())
    session = server.http.post("/v1/modules/idle/sessions", json={"idle_seconds": 1.5}).json()["id"]
    busy = server.submit("idle", "forward", ENDLESS, session=session, timeout=2)
    assert server.future(busy)["state"] == "failed"
    assert server.run("idle", "forward", session=session) == 1
    wait_until(lambda: server.metric("jitserve_sessions") == 0)
    assert "expired" in error_of(server.post("idle", "forward", session=session), 404)["message"]


def test_a_session_belongs_to_its_module(server):
    server.register("owner", counter_archive())
    opened = server.http.post("/v1/modules/owner/sessions")
    assert opened.status_code == 201
    misuse = server.post("basics", "add", 1, 2, session=opened.json()["id"])
    assert "belongs to version 1 of owner" in error_of(misuse, 400)["message"]
    server.http.delete("/v1/modules/owner")
    assert server.http.delete(f"/v1/sessions/{opened.json()['id']}").status_code == 404
