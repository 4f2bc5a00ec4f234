import asyncio
import json
import re
import socket

import uvicorn
from starlette.responses import PlainTextResponse
from uvicorn.server import ServerState

from jitserve.api.http.transport import JoiningProtocol


def call(elements, last=False):
    body = json.dumps({"stack": [[1] * elements]})
    head = "POST /v1/modules/basics/methods/identity/run HTTP/1.1\r\nHost: localhost\r\n"
    closing = "Connection: close\r\n" if last else ""
    return f"{head}{closing}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def test_small_and_large_replies_arrive_in_order_before_the_connection_closes(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        connection.sendall(call(1) + call(50_000) + call(2, last=True))
        with connection.makefile() as stream:
            replies = stream.read()
    bodies = [json.loads(body) for body in re.findall(r'\{"stack".*?\}\]\}', replies)]
    assert [len(body["stack"][0]["data"]) for body in bodies] == [1, 50_000, 2]


def test_a_reply_by_the_shortcut_has_the_usual_headers(server):
    quick = server.post("basics", "add", 1, 2)
    usual = server.post("basics", "add", 1, 2, headers={"connection": "close"})
    assert {*quick.headers, "connection"} == {*usual.headers}
    assert quick.content == usual.content


async def test_a_connection_is_closed_when_idle_but_not_while_it_waits_for_a_reply():
    async def slow_app(scope, receive, send):
        await asyncio.sleep(0.1)
        await PlainTextResponse("late")(scope, receive, send)

    config = uvicorn.Config(slow_app, log_config=None, timeout_keep_alive=0.01)
    ours, theirs = socket.socketpair()
    ours.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    await asyncio.get_running_loop().connect_accepted_socket(
        lambda: JoiningProtocol(config, ServerState(), {}), theirs
    )
    reader, writer = await asyncio.open_connection(sock=ours)
    assert (await asyncio.wait_for(reader.read(), 120)).endswith(b"late")
    writer.close()
