import asyncio
from collections import Counter

import numpy as np
import pytest

from jitserve.service.comparison import compare
from tests.api.server import error_of, wait_until
from tests.api.triton.models import Scale, scripted
from tests.programs import ENDLESS, adding, counter_archive

PICKY = "def forward(x: int) -> int:\n    assert x != 7, 'not seven'\n    return x\n"
SCRIBBLING = "def forward(x: Tensor):\n    return x.add_(1)\n"
SPINNING = f"""
def forward(x: int) -> int:
    for step in range({ENDLESS}):
        x = (x * 31 + step) % 1000003
    return x
"""


def patch(server, name, **change):
    return server.http.patch(f"/v1/modules/{name}", json=change)


def report_of(server, name):
    return server.http.get(f"/v1/modules/{name}").json()["shadow_report"]


def test_a_version_that_fails_a_recent_call_is_refused(server):
    assert "not verified" in server.register("checked", adding(1), verify=True)["warnings"][0]
    for x in (1, 7, 2, 3):
        server.run("checked", "forward", x)
    refusal = server.http.put("/v1/modules/checked?verify=true", content=PICKY)
    assert error_of(refusal, 422)["code"] == "verification_failed" and "not seven" in refusal.text
    lacking = server.http.put("/v1/modules/checked?verify=true", content=PICKY.replace("for", "to"))
    assert "has no method 'forward'" in error_of(lacking, 422)["message"]
    assert server.http.get("/v1/modules/checked").json()["versions"] == [1]

    described = server.register("checked", adding(2), verify=True, default=False)
    assert (described["verified_calls"], described["default_version"]) == (4, 1)
    assert server.run("checked", "forward", 0) == 1


def test_verifying_leaves_the_state_as_it_was_saved(server):
    server.register("counted", counter_archive())
    server.run("counted", "forward")
    assert server.register("counted", counter_archive(), verify=True)["verified_calls"] == 1
    assert server.run("counted", "forward") == 1


def test_every_protocol_shares_its_traffic_and_sequences_stay(server):
    server.register("split", scripted(Scale(1.0)))
    server.register("split", scripted(Scale(2.0)), default=False)
    assert patch(server, "split", traffic={"1": 0.5, "2": 0.5}).json()["traffic"]["2"] == 0.5
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}

    def triton(**parameters):
        body = {"inputs": [tensor], "parameters": parameters}
        return server.http.post("/v2/models/split/infer", json=body).json()["outputs"][0]["data"][0]

    def torchserve(**headers):
        return server.http.post("/predictions/split", json=[1.0], headers=headers).json()[0]

    def native(**fields):
        return server.run("split", "forward", [1.0], **fields)["data"][0]

    for call in (native, triton, torchserve):
        assert {call() for _ in range(40)} == {1, 2}
    session = server.http.post("/v1/modules/split/sessions").json()["id"]
    triton(sequence_id=5, sequence_start=True)
    staying = [
        lambda: native(session=session),
        lambda: native(version=1),
        lambda: triton(sequence_id=5),
        lambda: torchserve(ts_request_sequence_id="s"),
    ]
    first = [call() for call in staying]
    for change in ({}, {"version": 2}, {"version": 1}):
        patch(server, "split", **change)
        assert [{call() for _ in range(12)} for call in staying] == [{each} for each in first]
    assert {native() for _ in range(20)} == {1}


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({}, 400, "at least one"),
        ({"traffic": {"1": 0.9, "2": 0.2}}, 400, "add up to 1.1"),
        ({"traffic": {"1": 2, "2": -1}}, 400, "traffic.1"),
        ({"traffic": {"1": 0.5, "9": 0.5}}, 404, "no version 9"),
        ({"traffic": {"new": 1}}, 400, "traffic.new"),
        ({"shadow": 1}, 409, "answers calls"),
    ],
)
def test_a_bad_rollout_changes_nothing(server, change, status, cause):
    for amount in (1, 2):
        server.register("steady", adding(amount), default=False)
    assert cause in error_of(patch(server, "steady", **change), status)["message"]
    assert server.http.get("/v1/modules/steady").json()["traffic"] == {"1": 1}
    server.http.delete("/v1/modules/steady")


def test_a_shadow_reports_how_it_differs(server):
    server.register("watched", adding(0))
    server.register("watched", PICKY.replace("return x", "return x + x // 9 * 3"), default=False)
    patch(server, "watched", shadow=2)
    assert [server.run("watched", "forward", x) for x in (1, 7, 9)] == [1, 7, 9]
    for _ in range(2):
        server.future(server.submit("watched", "forward", 2, headers={"idempotency-key": "k"}))
    wait_until(lambda: server.metric("jitserve_shadow_calls_total", module="watched") == 4)
    report = report_of(server, "watched")
    assert report.items() >= {"same": 2, "different": 1, "failed": 1, "max_difference": 3}.items()
    assert "not seven" in report["last_error"] and report["shadow_seconds"] > 0
    assert server.metric("jitserve_shadow_max_difference", module="watched") == 3
    assert patch(server, "watched", shadow=None).json()["shadow_report"] is None


def test_a_shadow_gets_the_arguments_as_they_were_sent(server):
    for _ in range(2):
        server.register("scribbling", SCRIBBLING, default=False)
    patch(server, "scribbling", shadow=2)
    assert server.run("scribbling", "forward", [1.0])["data"] == [2]
    wait_until(lambda: report_of(server, "scribbling")["same"] == 1)


async def test_a_rollout_survives_a_restart_and_a_stuck_shadow_gives_way(start_server):
    server = start_server("--concurrency", 2)
    async with server.client() as client:
        for source in (adding(1), adding(2), SPINNING):
            await client.register("m", source=source, default=False)
        await client.set_traffic("m", {1: 0.8, 2: 0.2})
        await client.set_shadow("m", 3)
        await asyncio.to_thread(server.crash_and_restart)
        answers = Counter([await client.method("m")(0) for _ in range(200)])
    assert answers[1] > answers[2] > 0
    assert server.metric("jitserve_traffic_share", version="2") == 0.2
    assert server.metric("jitserve_running") == 1 and report_of(server, "m")["shed"] > 100
    futures = [server.submit("m", "spin", ENDLESS, version=number) for number in (1, 2)]
    wait_until(lambda: [*map(server.state, futures)] == ["running"] * 2)


@pytest.mark.parametrize(
    ("live", "shadow", "expected"),
    [
        ({"a": (np.float32([1, np.nan]), "x")}, {"a": (np.float16([1, np.nan]), "x")}, (True, 0)),
        (np.float32([1, np.inf]), np.float32([1.5, 2]), (False, 0.5)),
        (np.int64([10**6]), np.int64([10**6 + 1]), (False, 1)),
        (np.zeros((0, 2)), np.zeros((0, 2)), (True, 0)),
        (np.zeros(2), np.zeros(3), (False, 0)),
        (["cat"], ["dog"], (False, 0)),
        (None, 1.0, (False, 0)),
    ],
)
def test_answers_are_compared_up_to_rounding(live, shadow, expected):
    assert compare(live, shadow) == expected
