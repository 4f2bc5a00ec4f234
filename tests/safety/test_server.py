"""A server outlives the models that it is given."""

import sys

import pytest

from tests.api.server import Server, error_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory_bytes needs Linux")

HOSTILE = """
def hoard():
    kept = [torch.ones(1)]
    while True:
        kept.append(torch.ones(100000 + len(kept)))

def broadcast():
    return torch.ones(1, 10000) + torch.ones(10000, 1)

def repeat():
    return ["a".ljust(1000000)] * 1000000

def shout(times: int):
    for _ in range(times):
        print('\\n{"level": "error", "event": "forged"}\\n' + "a".ljust(10000))

def multiply_beside(megabytes: int):
    scratch = torch.empty(megabytes << 18)
    return (torch.ones(200, 200) @ torch.ones(200, 200)).sum() + scratch.size(0) * 0

def multiply_beside_temporary(megabytes: int):
    half = torch.empty(megabytes << 17)
    other = half.neg()
    return (torch.ones(200, 200) @ torch.ones(200, 200)).sum() + (other.size(0) - half.size(0))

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


@pytest.mark.parametrize("method", ["multiply_beside", "multiply_beside_temporary"])
def test_a_library_that_first_allocates_at_the_limit_does_not_end_the_server(tmp_path, method):
    """From above, so that the first product that is tried has the least room."""
    with Server(tmp_path, f"--limits=memory_bytes={128 << 20}") as server:
        server.register("hostile", HOSTILE)
        answers = []
        for megabytes in range(400, 0, -8):
            reply = server.post("hostile", method, megabytes)
            if reply.is_success:
                answers.append(reply.json()["stack"][0]["data"])
            else:
                assert "memory_bytes=" in error_of(reply, 422)["message"]
        assert set(answers) == {200**3}
        assert len(answers) < 50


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
