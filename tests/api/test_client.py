import subprocess
import sys
from enum import Enum
from typing import NamedTuple

import httpx
import numpy as np
import pytest
import torch

from jitserve.api import client as api
from tests.oracle import archive_of, assert_same
from tests.programs import BASICS, ENDLESS, counter_archive


class Colour(Enum):
    RED = 1
    BLUE = 2


class Pair(NamedTuple):
    first: torch.Tensor
    second: float


class Structures(torch.nn.Module):
    def forward(self, pair: Pair, table: dict[int, list[str]], colour: Colour, n: int | None):
        return Pair(pair.first.add_(1), pair.second), table, colour, [n]


class Lossy(httpx.AsyncHTTPTransport):
    """Delivers every request, and loses the first reply."""

    has_lost = False

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        if self.has_lost:
            return response
        self.has_lost = True
        await response.aclose()
        raise httpx.ReadError("lost")


def test_it_imports_neither_the_server_nor_the_engine():
    program = "import sys, jitserve.api.client; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"fastapi", "pydantic", "jitserve.engine", "jitserve.service"} & set(imported)


async def test_structures_arrive_as_they_left(client, tmp_path):
    (path := tmp_path / "structures.pt").write_bytes(archive_of(torch.jit.script(Structures())))
    await client.register("structures", path)
    x = np.arange(6, dtype=">f4").reshape(2, 3).T
    args = [Pair(x, np.float32(0.5)), {7: ["é"]}, Colour.BLUE, None]
    expected = ((x.astype(np.float32) + 1, 0.5), {7: ["é"]}, "BLUE", [None])
    assert_same(await client.method("structures")(*args), expected)
    assert_same(await (await client.method("structures").run_async(args)), expected)


async def test_errors_are_typed(client):
    with pytest.raises(api.NotFoundError):
        await client.method("absent")()
    with pytest.raises(api.ArgumentError) as wrong:
        await client.method("basics", "add")(1, b="2")
    assert (wrong.value.path, wrong.value.status) == ("b", 422)
    with pytest.raises(api.ArgumentError, match="cannot be sent"):
        await client.method("basics", "add")(1, object())
    with pytest.raises(api.ExecutionError, match="raise ValueError"):
        await (await client.method("basics", "refuse").run_async([1]))
    with pytest.raises(api.DeadlineError):
        await client.method("basics", "spin").run([ENDLESS], timeout=0.01)
    with pytest.raises(api.RequestError, match="archive"):
        await client.register("junk", b"junk")


async def test_a_future_can_be_found_again_and_cancelled(client):
    future = await client.method("basics", "spin").run_async([ENDLESS])
    with pytest.raises(TimeoutError):
        await future.result(timeout=0.01)
    assert await client.future(future.id).cancel()
    with pytest.raises(api.CancelledError):
        await future


async def test_a_lost_reply_is_retried_only_where_that_is_safe(server, client):
    await client.register("lossy", counter_archive())
    async with server.client(transport=Lossy()) as unlucky:
        assert await (await unlucky.method("lossy").run_async()) == 1
    async with server.client(transport=Lossy()) as unlucky:
        with pytest.raises(api.TransportError):
            await unlucky.method("lossy")()
    assert await client.method("lossy")() == 3


async def test_map_keeps_order_and_draws_calls_as_needed(client):
    add, refuse = client.method("basics", "add"), client.method("basics", "refuse")
    assert await add.map(((n, n) for n in range(30)), concurrency=4) == list(range(0, 60, 2))
    calls = iter(range(1, 1000))
    with pytest.raises(api.ExecutionError):
        await refuse.map(calls, concurrency=4)
    assert next(calls) == 5


def test_the_synchronous_twin(server):
    with api.Client(server.url) as client:
        assert client.register("twin", source=BASICS)["version"] == 1
        add = client.method("twin", "add")
        assert (add(1, b=2), add.run_async([3, 4]).result(), add.map([(1, 1)])) == (3, 7, [2])
        client.register("twin", counter_archive())
        with client.session("twin") as session:
            assert [session.method()() for _ in range(2)] == [1, 2]
        client.delete("twin")
        with pytest.raises(api.NotFoundError):
            add(1, 2)


def test_a_script_that_never_closes_its_client_still_exits(server):
    program = f"""
from jitserve.api.client import Client
add = Client({server.url!r}).method("basics", "add")
print(add(1, 2))
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120).strip() == b"3"


@pytest.mark.parametrize("name", ["Client", "Method", "Future", "Session"])
def test_the_twins_have_the_same_methods(name):
    def public(kind):
        return {
            member for member in dir(kind) if callable(getattr(kind, member)) and member[0] != "_"
        }

    assert public(getattr(api, name)) == public(getattr(api, f"Async{name}"))
