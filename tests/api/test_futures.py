import asyncio
import math
import random
import resource
import subprocess
import sys

import pytest

from jitserve.api.client import ServerError
from tests.api.server import COMMAND, error_of, eventually, wait_until
from tests.programs import BASICS, ENDLESS, adding, counter_archive, spin


def test_a_future_is_accepted_and_then_holds_its_result(server):
    response = server.post("basics", "add", 1, 2, route="run-async")
    future_id = response.json()["id"]
    assert (response.status_code, response.json()["state"]) == (202, "pending")
    assert response.headers["location"] == f"/v1/futures/{future_id}"
    assert server.future(future_id) == {"id": future_id, "state": "done", "stack": [3]}
    assert server.http.delete(response.headers["location"]).json()["state"] == "done"
    assert future_id in [each["id"] for each in server.http.get("/v1/futures").json()["futures"]]


def test_a_failed_future_holds_its_error(server):
    future = server.future(server.submit("basics", "refuse", 1))
    assert (future["state"], future["error"]["code"]) == ("failed", "execution_error")
    assert "raise ValueError" in future["error"]["traceback"]
    late = server.future(server.submit("basics", "spin", ENDLESS, timeout=0.05))
    assert (late["state"], late["error"]["code"]) == ("failed", "timeout")


def test_cancelling_stops_a_running_future(server):
    future_id = server.submit("basics", "spin", ENDLESS)
    assert server.future(future_id, wait=0.05)["state"] == "running"
    assert server.http.delete(f"/v1/futures/{future_id}").json()["state"] == "cancelled"
    assert server.state(future_id) == "cancelled"
    wait_until(lambda: server.metric("jitserve_running") == 0)


def test_a_finished_future_tells_its_arguments_as_they_came(server):
    source = "def forward(x, more: Dict[int, Tuple[str, Optional[float]]]):\n    return x.zero_()"
    server.register("told", source)
    for size, rest in ((8, ""), (100_000, ", …")):
        more = {"9": ["é\n", None], "2": ["", "NaN"]}
        future_id = server.submit("told", "forward", [0.1] * size, kwargs={"more": more})
        assert server.future(future_id)["state"] == "done"
        assert server.arguments_of(future_id) == {
            "x": f"float32[{size}] {{{', '.join(['0.1'] * 8)}{rest}}}",
            "more": '{9: ("é\\n", None), 2: ("", nan)}',
        }
    for more in ({"0": ["a" * 100_000, 1]}, {str(n): ["", n] for n in range(10_000)}):
        text = server.arguments_of(server.submit("told", "forward", [], more))["more"]
        assert (len(text), text[-1]) == (500, "…")


@pytest.mark.parametrize("shape", [[], [1] * 40 + [4000]])
def test_a_tensor_of_any_rank_is_told(server, shape):
    server.register("ranks", BASICS)
    tensor = {"dtype": "int8", "shape": shape, "data": [7] * math.prod(shape)}
    told = server.arguments_of(server.submit("ranks", "identity", tensor))
    assert told["x"].startswith(f"int8{shape} {{7")


def test_after_a_restart_only_unfinished_futures_tell_their_arguments(start_server):
    server = start_server("--concurrency", 1)
    server.register("m", BASICS)
    finished = server.submit("m", "add", 1, 2)
    server.future(finished)
    *endless, last = [server.submit("m", "spin", ENDLESS) for _ in range(6)]
    large = server.submit("m", "identity", [1.0] * 100_000)
    server.crash_and_restart()
    wait_until(lambda: server.state(endless[0]) == "running")
    assert server.arguments_of(finished) is None
    assert server.arguments_of(last) == {"steps": str(ENDLESS)}
    assert server.arguments_of(large)["x"].startswith("float32[100000] {1.0, ")
    server.http.delete(f"/v1/futures/{endless[0]}")
    assert server.arguments_of(endless[0]) == {"steps": str(ENDLESS)}


def test_bad_polls_are_refused(server):
    assert error_of(server.http.get("/v1/futures/unknown/arguments"), 404)["code"] == "not_found"
    assert error_of(server.http.get("/v1/futures/unknown"), 404)["code"] == "not_found"
    assert "wait" in error_of(server.http.get("/v1/futures/x?wait=nan"), 400)["message"]


async def test_an_idempotency_key_runs_the_call_once(server, client):
    await client.register("once", counter_archive())
    forward = client.method("once")
    futures = await asyncio.gather(*(forward.run_async(idempotency_key="k") for _ in range(8)))
    assert [await future for future in futures] == [1] * 8
    assert (await forward.run_async(idempotency_key="k")).id == futures[0].id
    assert await forward() == 2
    other = server.post("once", "forward", 5, route="run-async", headers={"idempotency-key": "k"})
    assert error_of(other, 409)["code"] == "conflict"


def test_what_was_accepted_survives_a_crash(start_server):
    server, key = start_server("--concurrency", 1, "--max-attempts", 2), {"idempotency-key": "k"}
    server.register("m", adding(1))
    server.register("counter", counter_archive())
    finished = server.submit("m", "scale", [1.5], headers=key)
    result = server.future(finished)
    endless = server.submit("m", "spin", ENDLESS)
    waiting, stateful = server.submit("m", "forward", 0), server.submit("counter", "forward")
    cancelled = server.submit("m", "forward", 0)
    server.http.delete(f"/v1/futures/{cancelled}")
    server.register("m", adding(2))
    assert server.state(waiting) == "pending"

    server.arguments = ["--max-attempts", "2"]
    server.crash_and_restart()
    assert server.future(finished) == result
    assert server.submit("m", "scale", [1.5], headers=key) == finished
    assert server.future(waiting)["stack"] == [1], "it runs on the version it was submitted to"
    assert server.run("m", "forward", 0) == 2
    assert server.future(stateful)["error"]["code"] == "interrupted"
    assert server.state(cancelled) == "cancelled"
    wait_until(lambda: server.state(endless) == "running")

    server.crash_and_restart()
    assert "max_attempts=2" in server.future(endless)["error"]["message"]


async def test_kills_at_random_moments_under_load_lose_nothing(start_server):
    server, moments, accepted = start_server(), random.Random(0), {}
    server.register("basics", BASICS)
    keep_submitting = True

    async def submit(method, steps):
        while keep_submitting:
            steps += 8
            accepted[steps] = await method.run_async([steps])

    async with server.client(retries=1000) as client:
        method = client.method("basics", "spin")
        submitters = asyncio.gather(*(submit(method, 2000 + n) for n in range(8)))
        for _ in range(3):
            enough = len(accepted) + moments.randrange(20, 60)
            while len(accepted) < enough:
                await asyncio.sleep(moments.uniform(0, 0.02))
            await asyncio.to_thread(server.crash_and_restart)
        keep_submitting = False
        await submitters
        for steps, future in accepted.items():
            assert await future == spin(steps)
    assert server.metric("jitserve_futures_stored") == len(accepted), "a retry was stored twice"


def test_results_expire_and_make_room(start_server):
    server = start_server("--future-ttl-seconds", 0.2, "--max-futures", 1)
    server.register("basics", BASICS)
    future = f"/v1/futures/{server.submit('basics', 'spin', ENDLESS)}"
    refusal = error_of(server.post("basics", "add", 1, 2, route="run-async"), 429)
    assert "max_futures=1" in refusal["message"]
    server.http.delete(future)
    wait_until(lambda: server.http.get(future).status_code == 404)
    wait_until(lambda: server.post("basics", "add", 1, 2, route="run-async").status_code == 202)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_reported_and_damages_nothing(start_server):
    server, unlimited = start_server(), resource.RLIM_INFINITY
    source = BASICS + "\ndef ones(n: int):\n    return torch.ones(n)\n"
    server.register("basics", source)
    before = server.submit("basics", "add", 1, 2)

    # Writes past this size now fail, as they do on a full disk.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (300_000, unlimited))
    upload = server.http.put("/v1/modules/basics", content=source.encode() + b"\n" * 400_000)
    assert error_of(upload, 507)["code"] == "storage_error"
    submit = server.post("basics", "identity", [0.5] * 100_000, route="run-async")
    assert "cannot write" in error_of(submit, 507)["message"]
    large_result = server.submit("basics", "ones", 100_000)
    assert server.future(large_result)["stack"][0]["shape"] == [100_000]
    assert server.run("basics", "add", 2, 2) == 4

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(lambda: server.metric("jitserve_futures_unfinished") == 0)
    server.crash_and_restart()
    assert server.future(before)["stack"] == [3]
    assert server.state(large_result) == "done"
    assert server.http.get("/v1/modules/basics").json()["versions"] == [1]
    assert len([*server.data_dir.glob("files/*"), *server.data_dir.glob("incoming/*")]) == 1


def test_a_second_server_on_the_directory_is_refused(server):
    command = [*COMMAND, "serve", "--port", "0", "--data-dir", server.data_dir]
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 1
    assert "in use by another server" in second.stderr
    assert "Traceback" not in second.stderr
    assert server.run("basics", "add", 1, 1) == 2


async def test_sigterm_finishes_accepted_work(start_server):
    server = start_server("--drain-seconds", 100, forks=False)
    server.register("counter", counter_archive())
    blocker = server.submit("counter", "forward", ENDLESS, timeout=3)
    queued = server.submit("counter", "forward")
    async with server.client(retries=0) as client:
        running = asyncio.create_task(client.method("counter")())
        await eventually(lambda: running.done() or server.metric("jitserve_queue_requests") == 2)
        assert await asyncio.to_thread(server.stop) == 0
        assert await running == 2
    server.start()
    assert server.future(blocker)["error"]["code"] == "timeout"
    assert server.future(queued)["stack"] == [1]


async def test_work_that_outlasts_the_drain_is_left_for_the_next_server(start_server):
    server = start_server("--drain-seconds", 0)
    server.register("basics", BASICS)
    endless = server.submit("basics", "spin", ENDLESS)
    async with server.client(retries=0) as client:
        running = asyncio.create_task(client.method("basics", "spin")(ENDLESS))
        await eventually(lambda: server.metric("jitserve_running") == 2)
        assert await asyncio.to_thread(server.stop) == 0
        with pytest.raises(ServerError, match="shut down"):
            await running
    server.start()
    wait_until(lambda: server.state(endless) == "running")
