import json
import re
import shlex
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI

from jitserve.api import create_app
from jitserve.api.client import AsyncClient
from jitserve.api.http.families import RouteFamily
from jitserve.api.native.models import RunRequest
from jitserve.service import Registration, Settings
from tests.api.server import COMMAND, wait_until
from tests.oracle import archive_of
from tests.programs import BASICS, adding, mlp


def test_metrics_count_calls_by_outcome(server):
    server.register("measured", BASICS)
    for x in (-1, -1, 1):
        server.post("measured", "refuse", x)
    labels = {"module": "measured", "version": "1", "method": "refuse"}
    assert server.metric("jitserve_requests_total", outcome="ok", **labels) == 2
    assert server.metric("jitserve_requests_total", outcome="execution_error", **labels) == 1
    for histogram in ("request_seconds", "queue_seconds", "batch_size"):
        assert server.metric(f"jitserve_{histogram}_bucket", le="+Inf", **labels) == 3
    wait_until(lambda: server.metric("jitserve_compile_seconds_total", **labels) > 0)
    assert 'jitserve_guard_misses_total{method="refuse"' in server.http.get("/metrics").text


def test_metrics_count_refused_calls_once(server):
    server.register("refusing", adding(1))
    base = "/v1/modules/refusing/methods/forward"
    for route in ("run", "run-async"):
        assert server.post("refusing", "forward", "one", route=route).status_code == 422
        assert server.post("refusing", "forward", 1, 2, route=route).status_code == 422
        assert server.http.post(f"{base}/{route}", content="{").status_code == 400
    assert server.http.post("/predictions/refusing", content="{").status_code == 400
    assert server.http.post("/v2/models/refusing/infer", content="{").status_code == 400
    assert server.http.post("/v2/models/refusing/infer", json={"inputs": []}).status_code == 400
    counts = {
        outcome: server.metric("jitserve_requests_total", module="refusing", outcome=outcome)
        for outcome in ("invalid_argument", "invalid_request", "ok")
    }
    assert counts == {"invalid_argument": 5, "invalid_request": 4, "ok": 0}


def test_a_request_id_links_the_reply_to_the_log(server):
    first, second = server.http.get("/healthz"), server.post("basics", "add", 1, 2)
    assert first.headers["x-request-id"] != second.headers["x-request-id"]
    failed = server.post("basics", "refuse", 1, headers={"x-request-id": "mine-1"})
    assert failed.headers["x-request-id"] == "mine-1"
    wait_until(lambda: "mine-1" in server.log)
    (entry,) = [each for each in server.log_entries if each.get("request_id") == "mine-1"]
    assert (entry["status"], entry["code"]) == (422, "execution_error")


def test_the_hot_routes_are_in_the_openapi_document(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    run = paths["/v1/modules/{name}/methods/{method}/run"]["post"]
    documented = run["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert tuple(documented) == RunRequest.__struct_fields__
    assert [each["name"] for each in run["parameters"]] == ["name", "method"]
    assert "202" in paths["/v1/modules/{name}/methods/{method}/run-async"]["post"]["responses"]


def test_routes_are_built_when_first_asked_for_and_none_is_missing(tmp_path):
    script = """
import json
from starlette.testclient import TestClient
from jitserve.api.app import assemble_app
from jitserve.api.triton.routes import family

with TestClient(assemble_app(None, None, {}), "http://localhost") as http:
    assert http.get("/readyz").is_success
    assert not family.public.routes
    assert http.get("/v2/health/live").is_success
    assert family.public.routes
    assert http.put("/v1/futures").status_code == 405
    print(json.dumps(http.get("/openapi.json").json()))
"""
    command = [sys.executable, "-c", script]  # Routes that were built here stay built.
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == create_app().openapi()


def test_the_docs_page_needs_no_other_site(server):
    page = server.http.get("/docs").text
    assert "://" not in page
    assert '"validatorUrl": null' in page
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert [server.http.get(link).status_code for link in links] == [200] * 3


def test_the_environment_cannot_switch_telemetry_on(monkeypatch):
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    app = create_app()
    assert not app._telemetry["auto_configure"]
    assert not app._native_telemetry.enabled()


def test_the_example_prints_a_call_that_works(start_server):
    server = start_server("--example", "--access-log")
    curl, url, flag, body = shlex.split(server.process.stdout.readline())
    assert (curl, flag) == ("curl", "-d")
    form = {"content-type": "application/x-www-form-urlencoded"}
    probabilities, best = server.http.post(url, content=body, headers=form).json()["stack"][0]
    assert probabilities["data"] == [pytest.approx([0.0900306, 0.2447285, 0.6652410])]
    assert best["data"] == [2]
    assert server.run("example", "collatz_steps", 27) == 111
    wait_until(lambda: any(entry.get("status") == 200 for entry in server.log_entries))
    server.register("example", adding(1))
    server.crash_and_restart()
    assert server.run("example", "forward", 1) == 2, "a restart undoes no upload"


def test_paths_are_served_and_only_a_change_adds_a_version(start_server, tmp_path):
    (folder := tmp_path / "models").mkdir()
    (folder / "mlp.pt").write_bytes(archive_of(mlp()))
    (folder / "README.md").write_text("Not a model.")
    (source := tmp_path / "adder.txt").write_text(adding(1))
    server = start_server(folder, source, "--batch", "forward")
    assert server.http.get("/v1/modules/mlp/methods/forward").json()["batched"]
    source.write_text(adding(2))
    server.crash_and_restart()
    modules = server.http.get("/v1/modules").json()["modules"]
    assert [(each["name"], each["version"]) for each in modules] == [("adder", 2), ("mlp", 1)]
    assert server.run("adder", "forward", 0) == 2


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["notes.pt"], 1, "cannot serve notes.pt"),
        (["--threads", "0"], 2, "JITSERVE_THREADS"),
        (["--launcher", "fast"], 1, "must be auto, thread"),
    ],
)
def test_a_mistake_at_start_gets_a_message(tmp_path, arguments, code, cause):
    (tmp_path / "notes.pt").write_text("Not a model.")
    command = [*COMMAND, "serve", "--port", "0", *arguments]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (code, False)
    assert cause in ended.stderr


async def test_the_app_can_be_mounted_in_another(tmp_path):
    async def register(service):
        await service.register(Registration("basics", BASICS.encode()))

    models = create_app(Settings(data_dir=tmp_path), on_start=register)
    (outer := FastAPI()).mount("/models", models)
    transport, url = httpx.ASGITransport(outer), "http://localhost/models"
    async with AsyncClient(url, transport=transport) as client:
        assert await client.method("basics", "add")(1, 2) == 3, "the first request starts it"
        assert [module["name"] for module in await client.modules()] == ["basics"]
    async with models.lifespan(outer), httpx.AsyncClient(transport=transport) as http:
        call = f"{url}/v1/modules/basics/methods/add/run-async"
        location = (await http.post(call, json={"stack": [1, 2]})).headers["location"]
        assert (await http.get(f"http://localhost{location}?wait=60")).json()["stack"] == [3]


async def test_a_users_routes_are_behind_the_same_keys(tmp_path):
    family = RouteFamily("mine")
    family.public.get("/open")(lambda: "open")
    family.management.get("/guarded")(lambda: "guarded")
    assert len(family.public.routes) == 1, "it is built at once"
    app = create_app(Settings(data_dir=tmp_path, api_key="secret"), families=[family])
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), client as http:
        assert (await http.get("/open")).json() == "open"
        assert (await http.get("/guarded")).status_code == 401
        assert (await http.get("/guarded", headers={"x-api-key": "secret"})).json() == "guarded"


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_checks_answer_head_requests(server, path):
    assert server.http.head(path).status_code == 200


async def test_every_route_is_behind_the_apps_middleware(tmp_path):
    app = create_app(Settings(data_dir=tmp_path))

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = "seen"
        return response

    transport = httpx.ASGITransport(app)
    async with app.lifespan(), httpx.AsyncClient(transport=transport) as http:
        await app.service.register(Registration("adder", adding(1).encode()))
        for path in (
            "v1/modules/adder/methods/forward/run",
            "predictions/adder",
            "v2/models/adder/infer",
        ):
            reply = await http.post(f"http://localhost/{path}", json={"stack": [1]})
            assert reply.headers["x-stamp"] == "seen"
