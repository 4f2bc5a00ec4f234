"""Several servers on one PostgreSQL are one service."""

import asyncio
import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import pytest

from tests.api.server import ForkedServer, error_of, run_command, wait_until
from tests.oracle import archive_of
from tests.programs import BASICS, ENDLESS, adding, counter_archive, mlp
from tests.stores import Postgres, fronts_on

# Each run gives another answer, so a second result would show.
LOTTERY = """
def draw(ticket: int, steps: int):
    value = 0
    for step in range(steps):
        value = (value * 31 + step) % 1000003
    return ticket, torch.rand(4) + value
"""


@pytest.fixture(scope="module")
def fronts(postgres, tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("fronts"), postgres.new_database()
    with fronts_on(folder, database, "--concurrency", 1, kind=ForkedServer) as (a, b):
        a.register("basics", BASICS)
        b.register("counter", counter_archive())
        yield a, b


def open_session(front):
    return front.http.post("/v1/modules/counter/sessions").json()["id"]


def in_sequence(front, name, **headers):
    headers["ts_request_sequence_id"] = name
    return front.http.post("/predictions/counter", json={}, headers=headers)


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_change_is_on_every_front_when_its_reply_comes(fronts):
    a, b = fronts
    with ThreadPoolExecutor() as pool:
        added = pool.map(lambda n: fronts[n % 2].register("m", adding(n))["version"], range(4))
        amounts = dict(zip(added, range(4), strict=True))
    for front in fronts:
        assert {n: front.run("m", "forward", 0, version=n) for n in (1, 2, 3, 4)} == amounts
    a.http.patch("/v1/modules/m", json={"traffic": {"1": 0.5, "2": 0.5}, "shadow": 3})
    assert {b.run("m", "forward", 0) for _ in range(40)} == {amounts[1], amounts[2]}
    assert b.http.get("/v1/modules/m").json()["shadow"] == 3
    b.http.delete("/v1/modules/m")
    error_of(a.post("m", "forward", 0), 404)
    error_of(a.http.delete("/v1/modules/%00"), 404)


def test_any_front_tells_an_unfinished_futures_arguments(fronts):
    a, b = fronts
    future_id = a.submit("basics", "spin", ENDLESS)
    assert b.arguments_of(future_id) == {"steps": str(ENDLESS)}
    b.http.delete(f"/v1/futures/{future_id}")
    assert a.arguments_of(future_id) == {"steps": str(ENDLESS)}


async def test_any_front_answers_for_a_future(fronts):
    a, b = fronts
    key, tensor = {"idempotency-key": "k"}, np.arange(1 << 20, dtype=np.float32)
    with ThreadPoolExecutor() as pool:
        (only,) = set(pool.map(lambda f: f.submit("basics", "add", 1, 2, headers=key), fronts * 4))
    assert a.future(only)["stack"] == b.future(only)["stack"] == [3]
    error_of(b.post("basics", "add", 2, 2, route="run-async", headers=key), 409)
    assert only in b.http.get("/v1/futures").text
    async with a.client() as one, b.client() as other:
        large = await one.method("basics", "identity").run_async([tensor])
        np.testing.assert_array_equal(await other.future(large.id), tensor)


def test_an_idle_front_takes_waiting_work_and_any_front_cancels(fronts):
    a, b = fronts
    blocker = a.submit("basics", "spin", ENDLESS)
    waiting = [a.submit("basics", "add", n, 1) for n in range(20)]
    assert [a.future(each)["stack"] for each in waiting] == [[n + 1] for n in range(20)]
    assert b.state(blocker) == "running"
    assert b.http.delete(f"/v1/futures/{blocker}").json()["state"] == "cancelled"
    wait_until(lambda: a.metric("jitserve_running") == 0)


def test_a_session_is_reached_in_order_from_any_front(fronts):
    a, b = fronts
    session = open_session(a)
    for digit, front in enumerate(fronts * 3, start=1):
        front.submit("counter", "append", digit, session=session)
    assert a.run("counter", "append", 7, session=session) == 1234567
    assert b.run("counter", "append", 8, session=session) == 12345678
    assert error_of(b.post("counter", "append", "x", session=session), 422)["path"] == "digit"
    error_of(b.post("counter", "forward", ENDLESS, session=session, timeout=0.2), 504)
    assert b.http.delete(f"/v1/sessions/{session}").status_code == 204
    for front in fronts:
        error_of(front.post("counter", "forward", session=session), 404)


def test_a_sequence_is_never_begun_again_by_another_front(fronts):
    a, b = fronts
    assert in_sequence(a, "s").json() == 1
    refusal = in_sequence(b, "s")
    assert refusal.status_code == 410 and "another front" in refusal.text
    assert in_sequence(a, "s", ts_request_sequence_end="true").json() == 2
    assert in_sequence(b, "s").json() == 1


def test_a_dead_fronts_futures_run_elsewhere_and_its_sessions_are_gone(fronts):
    a, b = fronts
    session, _ = open_session(a), in_sequence(a, "lost")
    endless = a.submit("basics", "spin", ENDLESS)
    a.kill()
    assert error_of(b.post("counter", "forward", session=session), 410)["code"] == "state_lost"
    assert in_sequence(b, "lost").status_code == 410
    wait_until(lambda: b.metric("jitserve_running") == 1)
    b.http.delete(f"/v1/futures/{endless}")
    shutil.rmtree(a.data_dir)
    assert a.start().run("basics", "add", 1, 1) == 2


def test_a_paused_front_cannot_overwrite_a_result(fronts):
    a, b = fronts
    a.register("lottery", LOTTERY)
    future = a.submit("lottery", "draw", 1, 5_000_000)
    with paused(a.process):
        result = b.future(future)
    assert result["state"] == "done" and b.metric("jitserve_requests_total", module="lottery") == 1
    wait_until(lambda: a.metric("jitserve_futures_unfinished") == 0)
    assert a.future(future) == b.future(future) == result


def test_a_front_that_stops_leaves_its_work_at_once(postgres, tmp_path):
    with fronts_on(tmp_path, postgres.new_database(), "--drain-seconds", 0, lease=1000) as (a, b):
        a.register("basics", BASICS)
        a.submit("basics", "spin", ENDLESS)
        assert a.stop() == 0
        wait_until(lambda: b.metric("jitserve_running") == 1)


async def test_a_database_that_hangs_counts_as_away(postgres, start_server, tmp_path):
    store = ["--database-url", url := postgres.new_database(), "--files-url", tmp_path.as_uri()]
    front = start_server(*store, "--database-timeout-seconds", 2)
    front.register("basics", BASICS)
    with paused(postgres.process), ExitStack() as resumed:
        for child in postgres.children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGSTOP)
                resumed.callback(os.kill, child, signal.SIGCONT)
        error_of(front.post("basics", "add", 1, 2, route="run-async"), 503)
        assert front.run("basics", "add", 1, 2) == 3 and front.http.get("/readyz").is_success
    async with front.client(retries=20) as client:
        assert await (await client.method("basics", "add").run_async([1, 2])) == 3
    assert url not in front.log


def test_files_live_in_a_bucket_until_no_future_needs_them(postgres, s3, tmp_path):
    bucket, flags = s3.new_bucket(), ["--runner", "process", "--workers", 1]
    store = {"files_url": f"s3://{bucket}/models", "env": s3.env, "lease": 1}
    with fronts_on(tmp_path, postgres.new_database(), *flags, **store, kind=ForkedServer) as (a, b):
        digest = a.register("m", archive_of(mlp()))["digest"]
        answer = a.run("m", "forward", [[1.0] * 4])
        assert a.future(b.submit("m", "forward", [[1.0] * 4]))["stack"] == [answer]
        assert [key[:7] + key[-64:] for key in s3.keys(bucket)] == [f"models/{digest}"]
        b.kill()
        (b.data_dir / "copies" / digest).write_bytes(b"damaged")
        assert b.start().run("m", "forward", [[1.0] * 4]) == answer
        b.http.delete("/v1/modules/m")
        wait_until(lambda: not s3.keys(bucket))


def test_a_store_that_cannot_be_used_stops_the_start(postgres, s3, tmp_path):
    database, files = postgres.url_of("absent"), tmp_path.as_uri()
    for store, cause in [
        (["--database-url", database], "both database_url and files_url"),
        (["--database-url", database, "--files-url", files], '"absent" does not exist'),
        (["--database-url", database, "--files-url", "s3://absent"], "cannot open s3://absent"),
    ]:
        refused = run_command("serve", "--data-dir", tmp_path, *store, env=s3.env)
        assert cause in refused.stderr and "Traceback" not in refused.stderr


async def test_no_future_is_lost_or_answered_twice_whatever_fails(tmp_path):
    chance, results, is_over = random.Random(0), {}, False

    async def ask(method, path, **options):
        """As a load balancer would, until some front gives an answer."""
        while True:
            with suppress(httpx.TransportError):
                reply = await http.request(method, chance.choice(fronts).url + path, **options)
                if reply.status_code != 503:
                    assert reply.is_success, reply.text
                    return reply.json()
            await asyncio.sleep(0.05)

    async def call(ticket):
        while not is_over:
            body, key = (
                {"stack": [ticket, chance.randrange(100_000)]},
                {"idempotency-key": f"{ticket}"},
            )
            future = await ask(
                "POST", "/v1/modules/m/methods/draw/run-async", json=body, headers=key
            )
            while "stack" not in future:
                assert "error" not in future, future
                future = await ask("GET", f"/v1/futures/{future['id']}?wait=0.5")
            assert future["stack"][0][0] == ticket
            results[future["id"]], ticket = future, ticket + 16

    def pause():
        front, other = chance.sample(fronts, 2)
        wait_until(lambda: other.metric("jitserve_fronts") == 2)
        with paused(front.process):
            wait_until(lambda: other.metric("jitserve_fronts") == 1)

    def kill():
        chance.choice(fronts).crash_and_restart()

    def restart_database():
        database.crash()
        for front in fronts:
            assert front.run("m", "draw", 5, 0)[0] == 5
            refusal = error_of(front.post("m", "draw", 5, 0, route="run-async"), 503)
            assert refusal["code"] == "database_away"
        database.start()

    flags = "--max-attempts", 50
    with (
        Postgres() as database,
        fronts_on(
            tmp_path, url := database.new_database(), *flags, lease=1.5, kind=ForkedServer
        ) as fronts,
    ):
        fronts[0].register("m", LOTTERY)
        async with (
            httpx.AsyncClient(timeout=2) as http,
            asyncio.timeout(300),
            asyncio.TaskGroup() as callers,
        ):
            for ticket in range(16):
                callers.create_task(call(ticket))
            for fault in chance.sample([pause, kill, restart_database] * 2, 6):
                enough = len(results) + chance.randrange(5, 40)
                while len(results) < enough:
                    await asyncio.sleep(0.01)
                await asyncio.to_thread(fault)
            is_over = True
        for front in fronts:
            assert {name: front.future(name) for name in results} == results
        assert database.query(url, "SELECT count(*) FROM futures") == [(len(results),)]


def test_sharing_again_brings_the_versions_that_are_new(postgres, start_server, tmp_path):
    store = ["--database-url", postgres.new_database(), "--files-url", (tmp_path / "f").as_uri()]
    alone = start_server()

    def share(amount):
        alone.register("m", adding(amount))
        alone.kill()
        return run_command("share", "--data-dir", alone.data_dir, *store)

    for amount in (1, 2):
        assert "modules copied: 1" in share(amount).stdout
        alone.start()
    front = start_server(*store)
    assert [front.run("m", "forward", 0, version=each) for each in (None, 1)] == [2, 1]
    front.register("m", adding(3))
    assert "gained versions both" in share(4).stderr and front.run("m", "forward", 0) == 3
