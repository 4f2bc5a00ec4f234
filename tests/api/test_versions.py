import asyncio
import sys

import pytest

from tests.api.server import error_of, wait_until
from tests.oracle import archive_of
from tests.programs import ENDLESS, adding, counter_archive, mlp


def test_a_module_is_created_replaced_and_deleted(server):
    url = "/v1/modules/cycle"
    # Modules of equal content share a file, and other tests' modules are on this server too.
    sources = [f"{adding(n)}# only {url} has this\n" for n in (1, 2)]
    statuses = [server.http.put(url, json={"source": each}).status_code for each in sources]
    assert statuses == [201, 200]
    listed = {each["name"]: each for each in server.http.get("/v1/modules").json()["modules"]}
    assert (listed["cycle"]["version"], listed["cycle"]["versions"]) == (2, [1, 2])
    stored = server.data_dir / "files" / listed["cycle"]["digest"]
    server.register("twin", sources[1])
    assert server.http.delete("/v1/modules/twin").status_code == 204 and stored.exists()
    assert server.http.delete(url).status_code == 204
    assert server.http.delete(url).status_code == server.post("cycle", "add").status_code == 404
    assert not stored.exists()


@pytest.mark.parametrize("name", ["%2e%2e", "a%00b", "-x", "x" * 129])
def test_odd_names_are_refused(server, name):
    response = server.http.put(f"/v1/modules/{name}", json={"source": adding(1)})
    assert "cannot name a module" in error_of(response, 400)["message"]


def test_a_path_that_no_route_has_is_told_why(server):
    slashed = server.http.put("/v1/modules/a%2Fb", json={"source": adding(1)})
    assert "a name cannot hold '/'" in error_of(slashed, 404)["message"]
    assert "no route has the path '/v1/x'" in error_of(server.http.get("/v1/x"), 404)["message"]


async def test_no_request_fails_while_versions_switch(server):
    async with server.client(retries=0) as client:
        await client.register("live", source=adding(0))
        forward, last = client.method("live"), 12

        async def call_until_last():
            seen = [await forward(0)]
            while seen[-1] < last:
                seen.append(await forward(0))
            return seen

        callers = asyncio.gather(*(call_until_last() for _ in range(4)))
        for amount in range(1, last + 1):
            await client.register("live", source=adding(amount))
        assert all(seen == sorted(seen) for seen in await callers)
        assert (await client.module("live"))["versions"] == list(range(4, 14))


def test_a_failed_load_leaves_the_old_version_serving(server):
    server.register("steady", adding(1))
    assert server.http.put("/v1/modules/steady", content=b"PK\x03\x04 broken").status_code == 400
    assert server.run("steady", "forward", 0) == 1
    assert server.http.get("/v1/modules/steady").json()["versions"] == [1]


def test_pinning_and_a_rollback_that_survives_a_crash(start_server):
    server = start_server()
    for amount in (10, 20):
        server.register("m", adding(amount))
    assert [server.run("m", "forward", 0, version=n) for n in (1, 2, None)] == [10, 20, 20]
    assert server.run("m", "forward", 0, route="run?version=1") == 10
    assert server.http.patch("/v1/modules/m", json={"version": 1}).json()["default_version"] == 1
    assert error_of(server.http.patch("/v1/modules/m", json={"version": 7}), 404)
    server.crash_and_restart()
    assert [server.run("m", "forward", 0, version=n) for n in (None, 2)] == [10, 20]
    assert server.register("m", adding(30))["version"] == 3


def test_a_new_version_is_warm_and_its_state_untouched(server):
    server.register("warm", counter_archive())
    assert server.run("warm", "accumulate", [1.0])["data"] == [1]
    server.register("warm", counter_archive())
    assert server.http.get("/v1/modules/warm/methods/accumulate/debug-state").json()["is_optimized"]
    assert server.run("warm", "accumulate", [1.0])["data"] == [1]


def test_accepted_calls_outlive_their_module(server):
    server.register("doomed", counter_archive())
    blocker = server.submit("doomed", "forward", ENDLESS)
    queued = server.submit("doomed", "forward")
    server.http.delete("/v1/modules/doomed")
    server.http.delete(f"/v1/futures/{blocker}")
    assert server.future(queued)["stack"] == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="the metric reads /proc")
def test_replacing_and_deleting_free_the_memory(start_server):
    server, archive = start_server(), archive_of(mlp(width=2_000_000))

    def memory():
        return server.metric("process_resident_memory_bytes")

    server.register("large", archive)
    one_version = memory()
    server.register("large", archive)
    wait_until(lambda: memory() < one_version + len(archive) / 2)
    server.http.delete("/v1/modules/large")
    assert memory() < one_version - len(archive) / 2


@pytest.mark.skipif(sys.platform != "linux", reason="the metric reads /proc")
def test_memory_does_not_grow_with_the_threads_that_have_met_a_large_call(start_server):
    server, size = start_server("--concurrency=16"), 16 << 20
    server.register("m", "def forward(size: int):\n    return int(torch.ones(size // 4)[0])\n")
    sizes = []
    for _ in range(40):
        assert server.run("m", "forward", size) == 1
        sizes.append(server.metric("process_resident_memory_bytes"))
    assert sizes[-1] < sizes[7] + 3 * size


def test_options_are_not_inherited_and_the_reply_says_so(server):
    server.register("options", adding(1), batch="scale", max_batch_size=4)
    second = server.register("options", adding(2), max_batch_size=8)
    assert second["options"]["batch"] == []
    [warning] = second["warnings"]
    assert "version 1 has batch=scale" in warning
    assert server.register("options", adding(3), max_batch_size=8)["warnings"] == []
