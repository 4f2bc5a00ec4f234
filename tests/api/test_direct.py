"""The client's own sockets, against servers that answer as proxies do."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest

from jitserve.api.client import AsyncClient, RequestError, ServerError, TransportError
from jitserve.api.client.direct import is_direct
from tests.programs import BASICS

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
BODY = b'{"stack": [7]}'
SIZED = OK + b"Content-Length: 14\r\n\r\n" + BODY


@asynccontextmanager
async def answered_with(reply, prefix=""):
    """A method on a server that closes each connection after a reply, and the heads it got."""
    heads = []

    async def answer(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(int(heads[-1].split()[-1]))
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
        async with AsyncClient(url, "key\n", retries=0) as client:
            yield client.method("é"), heads


@pytest.mark.parametrize(
    "reply",
    [
        SIZED,
        b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED,
        OK + b"Transfer-Encoding: chunked\r\n\r\ne\r\n" + BODY + b"\r\n0\r\n\r\n",
        OK + b"\r\n" + BODY,
    ],
)
async def test_every_framing_is_read(reply):
    async with answered_with(reply, "/under/") as (method, heads):
        assert await method() == 7
    assert heads[0].startswith(b"POST /under/v1/modules/%C3%A9/methods/forward/run HTTP/1.1")
    assert b"Bearer key\r\n" in heads[0]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"", TransportError),
        (SIZED[:-1], TransportError),
        (b"not HTTP", TransportError),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\n<html>", ServerError),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\n", ServerError),
    ],
)
async def test_a_broken_reply_is_an_error(reply, error):
    async with answered_with(reply) as (method, _):
        with pytest.raises(error):
            await method()


async def test_connections_survive_an_early_refusal_and_a_restart(start_server):
    server = start_server("--max-request-bytes", 1000)
    server.register("basics", BASICS)
    async with server.client(retries=0) as client:
        with pytest.raises(RequestError, match="max_request_bytes"):
            await client.method("basics", "identity")(np.ones(2_000_000))
        assert await client.method("basics", "add")(1, 2) == 3
        server.crash_and_restart()
        assert await client.method("basics", "add")(3, 4) == 7


def test_tls_passwords_and_proxies_are_left_to_httpx(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", "localhost")
    urls = ["http://localhost", "https://localhost", "http://a:b@localhost", "http://far.invalid"]
    assert [is_direct(httpx.URL(url)) for url in urls] == [True, False, False, False]


@pytest.mark.parametrize("arguments", [["localhost:8000"], ["http://localhost", "a\r\nb: c"]])
def test_a_bad_url_or_key_is_refused_at_once(arguments):
    with pytest.raises(ValueError, match="must"):
        AsyncClient(*arguments)
