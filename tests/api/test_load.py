"""Batching, backpressure and limits, on a server that runs one call at a time."""

import asyncio
import gzip

import pytest

from jitserve.api.client import OverloadedError
from jitserve.service.jobs import MOST_PASSES, Job, Line
from tests.api.server import ForkedServer, error_of, eventually
from tests.programs import BASICS, ENDLESS, counter_archive

LIMITS = {
    "JITSERVE_CONCURRENCY": "1",
    "JITSERVE_MAX_QUEUE_REQUESTS": "6",
    "JITSERVE_MAX_QUEUE_BYTES": "10000",
    "JITSERVE_MAX_REQUEST_BYTES": "50000",
    "JITSERVE_MAX_UPLOAD_BYTES": "100000",
    "JITSERVE_MAX_SESSIONS": "1",
    "JITSERVE_LIMITS": "allocation_bytes=1000000",
}


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    with ForkedServer(tmp_path_factory.mktemp("narrow"), env=LIMITS) as server:
        server.register("a", BASICS)
        server.register("b", BASICS)
        yield server


def test_a_full_queue_refuses_at_once_and_affects_nothing_else(narrow):
    with narrow.busy("a"):
        queued = [narrow.submit("a", "add", n, 0) for n in range(6)]
        for route in ("run", "run-async"):
            refusal = narrow.post("a", "add", 1, 1, route=route)
            assert "max_queue_requests=6" in error_of(refusal, 503)["message"]
            assert refusal.headers["retry-after"] == "1"
        other = narrow.submit("b", "add", 0, 0)
        assert narrow.http.get("/healthz").is_success
        assert narrow.http.get("/readyz").is_success
        assert narrow.metric("jitserve_queue_requests", module="a") == 6
    assert [narrow.future(each)["stack"] for each in queued] == [[n] for n in range(6)]
    finished = {f["id"]: f["finished"] for f in narrow.http.get("/v1/futures").json()["futures"]}
    assert finished[other] < finished[queued[2]], "modules take turns"


def test_a_queue_is_bounded_by_bytes(narrow):
    with narrow.busy("a"):
        queued = narrow.submit("b", "identity", [0.5] * 2000)
        refusal = narrow.post("b", "identity", [0.5] * 2000)
        assert "max_queue_bytes=10000" in error_of(refusal, 503)["message"]
    assert narrow.future(queued)["state"] == "done"


def test_a_timeout_includes_the_time_in_the_queue(narrow):
    with narrow.busy("a"):
        assert error_of(narrow.post("b", "add", 1, 1, timeout=0.05), 504)["code"] == "timeout"
        assert narrow.metric("jitserve_queue_requests") == 0


async def test_the_client_waits_out_an_overload(narrow):
    async with narrow.client() as patient, narrow.client(retries=0) as hasty:
        with narrow.busy("a"):
            for _ in range(6):
                narrow.submit("b", "add", 0, 0)
            with pytest.raises(OverloadedError):
                await hasty.method("b", "add")(1, 2)
            refused = narrow.metric("jitserve_responses_total", status="503")
            call = asyncio.create_task(patient.method("b", "add")(1, 2))
            await eventually(
                lambda: narrow.metric("jitserve_responses_total", status="503") > refused
            )
        assert await call == 3


async def test_a_waiting_caller_goes_before_futures_and_a_call_may_name_its_priority(narrow):
    async with narrow.client() as client:
        with narrow.busy("a"):
            ordinary = narrow.submit("b", "spin", ENDLESS)
            live = asyncio.create_task(client.method("b", "add")(1, 2))
            urgent = await client.method("b", "add").run_async([3, 4], priority=1)
            await eventually(lambda: narrow.metric("jitserve_queue_requests", module="b") == 3)
        try:
            assert (await asyncio.wait_for(live, 30), await urgent.result(30)) == (3, 7)
        finally:
            narrow.http.delete(f"/v1/futures/{ordinary}")


def test_urgent_calls_do_not_starve_the_others():
    line = Line()
    jobs = [Job(None, [], {}, None, None, priority=n) for n in [3, 2] + [1] * 20]
    for job in jobs:
        line.add(job, first=False)
    order = []
    for _ in jobs:
        line.discard(job := next(line.choose()))
        order.append(job.priority)
    assert order == [1] * 7 + [3] + [1] * 7 + [2] + [1] * 6


def test_a_future_gets_its_turn_among_more_urgent_ones(start_server):
    server = start_server("--concurrency=1")
    server.register("a", BASICS)
    with server.busy("a"):
        patient = server.submit("a", "spin", 1)
        for _ in range(MOST_PASSES):
            server.submit("a", "spin", 1, priority=1)
        endless = server.submit("a", "spin", ENDLESS, priority=1)
    assert server.future(patient)["state"] == "done"
    server.http.delete(f"/v1/futures/{endless}")


def test_only_compatible_calls_are_joined(narrow):
    narrow.register("joined", BASICS, batch="scale")
    calls = [([[1.0]], 2), ([[2.0], [3.0]], 2), ([[4.0]], 3), ([[5.0, 6.0]], 2), ([[7.0]], 2)]
    with narrow.busy("a"):
        futures = [narrow.submit("joined", "scale", *call) for call in calls]
    results = [narrow.future(each)["stack"][0]["data"] for each in futures]
    assert results == [[[2]], [[4], [6]], [[12]], [[10, 12]], [[14]]]
    assert narrow.metric("jitserve_batch_size_count", module="joined") == 3
    assert narrow.run("joined", "scale", [1.0])["data"] == [2], "a lone call waits for no other"


def test_a_bad_call_fails_alone(narrow):
    narrow.register("mixed", BASICS, batch="lookup")
    with narrow.busy("a"):
        futures = [narrow.submit("mixed", "lookup", [n]) for n in (1, 99, 2)]
    first, bad, last = map(narrow.future, futures)
    assert (first["stack"][0]["data"], bad["state"], last["stack"][0]["data"]) == (
        [10],
        "failed",
        [20],
    )


@pytest.mark.parametrize(("method", "cause"), [("forward", "module state"), ("x", "not exist")])
def test_what_cannot_be_batched_is_refused(narrow, method, cause):
    response = narrow.http.put(f"/v1/modules/c?batch={method}", content=counter_archive())
    assert cause in error_of(response, 400)["message"]


@pytest.mark.parametrize("wrap", [bytes, lambda body: [body], gzip.compress])
def test_sizes_are_limited_whether_declared_streamed_or_compressed(narrow, wrap):
    call = narrow.http.post("/v1/modules/a/methods/add/run", content=wrap(b" " * 50_001))
    assert "max_request_bytes=50000" in error_of(call, 413)["message"]
    upload = narrow.http.put("/v1/modules/large", content=wrap(b" " * 100_001))
    assert "max_upload_bytes=100000" in error_of(upload, 413)["message"]
    assert not list(narrow.data_dir.glob("incoming/*"))


def test_sessions_are_limited(narrow):
    first, second = (narrow.http.post("/v1/modules/a/sessions") for _ in range(2))
    assert "max_sessions=1" in error_of(second, 429)["message"]
    narrow.http.delete(f"/v1/sessions/{first.json()['id']}")
    assert narrow.http.post("/v1/modules/a/sessions").status_code == 201


def test_the_engines_limits_are_settings_too(narrow):
    narrow.register("wide", "def forward(x: Tensor, n: int):\n    return x.expand([n])")
    refusal = error_of(narrow.post("wide", "forward", [1.0], 10**6), 422)
    assert "allocation_bytes=1000000" in refusal["message"]
