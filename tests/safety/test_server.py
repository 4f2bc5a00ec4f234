"""A server outlives the models that it is given."""

import sys

import pytest

from tests.api.server import Server, error_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory_bytes needs Linux")

HOSTILE = """
def hoard():
    kept = [torch.ones(1)]
    while True:
        kept.append(torch.ones(100000))

def broadcast():
    return torch.ones(1, 10000) + torch.ones(10000, 1)

def repeat():
    return ["a".ljust(1000000)] * 1000000

def shout(times: int):
    for _ in range(times):
        print('\\n{"level": "error", "event": "forged"}\\n' + "a".ljust(10000))

def add(a: int, b: int):
    return a + b
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"JITSERVE_LIMITS": f"memory_bytes={256 << 20},allocation_bytes={64 << 20}"}
    directory = tmp_path_factory.mktemp("hostile")
    with Server(directory, "--threads=1", "--concurrency=2", env=limits) as running:
        running.register("hostile", HOSTILE)
        yield running


@pytest.mark.parametrize(
    ("method", "limit"),
    [("hoard", "memory_bytes"), ("broadcast", "allocation_bytes"), ("repeat", "allocation_bytes")],
)
def test_a_greedy_call_fails_alone(server, method, limit):
    error = error_of(server.post("hostile", method), 422)
    assert error["code"] == "limit_exceeded"
    assert f"{limit}=" in error["message"]
    assert server.run("hostile", "add", 1, 2) == 3


def test_prints_neither_flood_nor_forge_the_log(server):
    server.run("hostile", "shout", 1000)
    events = [entry["event"] for entry in server.log_entries]
    assert len(events) == len(server.log.splitlines())
    assert "forged" not in events
    assert sum(event.startswith("a model prints") for event in events) == 100
    assert len(server.log) < 200_000


@pytest.mark.parametrize("name", ["..%2F..%2Fcanary", "%2E%2E", "canary", "canary%00"])
def test_a_name_never_becomes_a_path(server, name):
    reply = server.http.put(f"/v1/modules/{name}", content="def canary(): return 1")
    assert reply.status_code < 500
    assert not list(server.directory.parent.rglob("canary*"))
