import re

import httpx
import pytest

from jitserve.api import create_app
from jitserve.service import Settings
from tests.api.server import error_of
from tests.programs import BASICS


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def status_of(tmp_path, settings, verb, url, headers=None):
    """In process, so that the settings can name any address while nothing listens on it."""
    app = create_app(Settings(data_dir=tmp_path, **settings))
    async with app.lifespan(), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
        return (await http.request(verb, url, headers=headers)).status_code


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "127.0.0.1.rebound.example:8000"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_other_sites_pages_are_kept_out(server, headers):
    assert error_of(server.post("basics", "add", 1, 2, headers=headers), 403)["code"] == "forbidden"
    assert server.http.delete("/v1/modules/basics", headers=headers).status_code == 403


def test_its_own_pages_and_names_are_let_in(server):
    for headers in ({"origin": server.url}, {"host": "localhost:9"}, {"host": "[::1]:9"}):
        assert server.run("basics", "add", 1, 2, headers=headers) == 3


def test_separate_keys_guard_every_route(start_server):
    server = start_server("--inference-key", "run", env={"JITSERVE_MANAGEMENT_KEY": "manage"})
    open_routes, managing = set(), set()
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        for verb in operations:
            url = re.sub(r"\{\w+\}", "1", path)
            none, wrong, inference, management = (
                server.http.request(verb, url, headers=headers)
                for headers in ({}, bearer("guess"), bearer("run"), {"x-api-key": "manage"})
            )
            if "www-authenticate" not in none.headers:
                open_routes.add(path)
                continue
            assert "www-authenticate" in wrong.headers
            assert "www-authenticate" not in management.headers
            if "www-authenticate" in inference.headers:
                managing.add((verb, path))
    assert all(re.search(r"health|ready|ping|^/$", path) for path in open_routes), open_routes
    assert {(verb, "/v1/modules/{name}") for verb in ("put", "patch", "delete")} <= managing
    assert not [path for _, path in managing if path.endswith(("run", "run-async", "arguments"))]

    url, source = "/v1/modules/basics", {"source": BASICS}
    assert server.http.put(url, json=source, headers=bearer("manage")).status_code == 201
    assert server.run("basics", "add", 1, 2, headers=bearer("run")) == 3
    assert "manage" not in re.findall(r"\w+", server.log)


@pytest.mark.parametrize(
    ("settings", "verb", "headers", "status"),
    [
        ({"host": "0.0.0.0"}, "GET", {"host": "models.example"}, 404),
        ({"host": "0.0.0.0"}, "DELETE", {}, 403),
        ({"host": "0.0.0.0", "management_key": "k"}, "GET", {}, 404),
        ({"host": "0.0.0.0", "api_key": "k"}, "GET", {}, 401),
        ({"host": "0.0.0.0", "api_key": "k"}, "DELETE", {}, 401),
        ({"host": "0.0.0.0", "api_key": "k"}, "DELETE", bearer("k"), 404),
        ({"host": "0.0.0.0", "allowed_hosts": "a.example"}, "GET", {"host": "b.example"}, 403),
        ({"inference_key": "k"}, "DELETE", bearer("k"), 403),
        ({"allowed_hosts": "a.example,b.example"}, "GET", {"host": "B.example:80"}, 404),
        ({"allowed_origins": "https://a.example"}, "GET", {"origin": "https://a.example"}, 404),
    ],
)
async def test_the_policy_follows_the_settings(tmp_path, settings, verb, headers, status):
    url = "http://127.0.0.1/v1/modules/absent"
    assert await status_of(tmp_path, settings, verb, url, headers) == status


async def test_a_mounted_app_that_is_reached_from_outside_closes_management(tmp_path):
    assert await status_of(tmp_path, {}, "DELETE", "http://192.0.2.1/v1/modules/absent") == 403
