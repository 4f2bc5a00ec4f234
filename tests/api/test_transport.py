import json
import re
import socket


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
