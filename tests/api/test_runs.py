import asyncio
import io

import httpx
import numpy as np
import pytest
import torch

from tests.api.server import error_of, eventually, wait_until
from tests.oracle import archive_of, assert_same
from tests.programs import BASICS, ENDLESS, mlp, spin

GRAPH = """
graph(%x : Tensor, %y : Tensor):
  %product : Tensor = aten::mul(%x, %y)
  %result : Tensor = aten::relu(%product)
  return (%result)
"""


@pytest.mark.parametrize("launcher", ["auto", "thread", "asyncio", "launchers:create"])
async def test_an_archive_answers_as_torch_does_while_another_model_runs(
    start_server, tmp_path, launcher
):
    (tmp_path / "launchers.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def create(): return ThreadPoolExecutor(4).submit\n"
    )
    server, model = start_server("--launcher", launcher, cwd=tmp_path), mlp()
    server.register("basics", BASICS)
    endless = server.submit("basics", "spin", ENDLESS)
    async with server.client() as client:
        await client.register("mlp", archive_of(model))
        forward = client.method("mlp", "forward")
        for rows in (1, 1, 1, 1, 3):
            x = torch.randn(rows, 4)
            assert_same(await forward(x.numpy()), model(x))
            assert_same(await (await forward.run_async([x.numpy()])), model(x))
    assert server.state(endless) == "running"


def test_the_reply_has_the_documented_form(server):
    response = server.post("basics", "scale", [[1.0, 2.0]], kwargs={"factor": 3})
    assert response.json() == {"stack": [{"dtype": "float32", "shape": [1, 2], "data": [[3, 6]]}]}


def test_a_wrong_argument_is_named(server):
    for route in ("run", "run-async"):
        error = error_of(server.post("basics", "add", 1, "two", route=route), 422)
        assert (error["code"], error["path"]) == ("invalid_argument", "b")
        assert "missing argument 'b'" in server.post("basics", "add", 1, route=route).text
        assert "at most 2" in server.post("basics", "add", 1, 2, 3, route=route).text


def test_a_models_exception_comes_with_its_traceback(server):
    error = error_of(server.post("basics", "refuse", 1), 422)
    assert "x must not be positive" in error["message"]
    assert "raise ValueError" in error["traceback"]
    assert server.run("basics", "refuse", -1) == -1


def test_what_is_missing_is_named(server):
    assert "'absent'" in error_of(server.post("absent", "add"), 404)["message"]
    assert "it has identity" in error_of(server.post("basics", "absent"), 404)["message"]
    assert "no version 9" in error_of(server.post("basics", "add", version=9), 404)["message"]
    assert error_of(server.http.get("/absent"), 404)["code"] == "not_found"
    assert error_of(server.http.get("/v1/modules/basics/methods/add/run"), 405)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG not a model", "archive"),
        (b'{"source": "def f(x):\\n    return y"}', "y"),
        (b'{"ir": "graph(%x : Tensor):\\n  return (%y)"}', "y"),
        (b'{"source": "a", "ir": "b"}', "exactly one"),
        (b'{"text": "a"}', "text"),
        (b'{"source": ', "not valid JSON"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(server, body, cause):
    assert cause in error_of(server.http.put("/v1/modules/bad", content=body), 400)["message"]
    assert server.http.get("/v1/modules/bad").status_code == 404


def test_a_state_dict_is_not_taken_for_an_archive(server):
    saved = io.BytesIO()
    torch.save(mlp().state_dict(), saved)
    response = server.http.put("/v1/modules/weights", content=saved.getvalue())
    assert error_of(response, 400)["code"] == "invalid_archive"


def test_methods_are_listed_with_their_signatures(server):
    methods = {
        each["name"]: each for each in server.http.get("/v1/modules/basics").json()["methods"]
    }
    assert methods["scale"]["signature"] == "scale(Tensor x, float factor=2.0) -> Tensor"
    assert [(a["name"], a["type"], a["default"]) for a in methods["scale"]["arguments"]] == [
        ("x", "Tensor", None),
        ("factor", "float", 2.0),
    ]
    assert server.http.get("/v1/modules/basics/methods/scale").json() == methods["scale"]


async def test_ir_is_registered_inspected_and_flushed(client):
    await client.register("graph", ir=GRAPH)
    forward, x = client.method("graph"), np.linspace(-1, 1, 4096, dtype=np.float32)
    assert [argument["name"] for argument in (await forward.schema())["arguments"]] == ["x", "y"]
    assert "aten::relu" in await forward.graph()

    while not (await forward.debug_state())["is_optimized"]:
        assert_same(await forward(x, -x), np.maximum(x * -x, 0))
    await forward(x, x)
    await forward(x.astype(np.float64), x)
    state = await forward.debug_state()
    assert state["guard_hits"] >= 1
    assert state["guard_misses"] == 1
    assert "FusionGroup" in await forward.plan()

    await forward.flush()
    assert not (await forward.debug_state())["is_optimized"]
    assert "FusionGroup" not in await forward.plan()


def test_a_timeout_stops_the_run(server):
    assert error_of(server.post("basics", "spin", ENDLESS, timeout=0.05), 504)["code"] == "timeout"
    wait_until(lambda: server.metric("jitserve_running") == 0)
    assert server.run("basics", "spin", 100, timeout=60) == spin(100)


async def test_disconnecting_cancels_the_run(server):
    async with httpx.AsyncClient(base_url=server.url, timeout=None) as http:
        url = "/v1/modules/basics/methods/spin/run"
        request = asyncio.create_task(http.post(url, json={"stack": [ENDLESS]}))
        await eventually(lambda: server.metric("jitserve_running") == 1)
        request.cancel()
        await eventually(lambda: server.metric("jitserve_running") == 0)
    assert server.metric("jitserve_responses_total", status="499") >= 1
