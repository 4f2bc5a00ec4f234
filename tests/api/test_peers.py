"""What a peer can cost a server: peers that stall, idle, crowd it or speak unusual HTTP."""

import json
import re
import signal
import socket
import ssl
import sys
import time
from contextlib import ExitStack, suppress

import pytest
import trustme

from tests.api.server import PATIENCE_SECONDS, ForkedServer, error_of, wait_until
from tests.programs import BASICS

MEBIBYTE = 1 << 20
LARGE = f"{BASICS}\ndef large(n: int):\n    return torch.zeros(n, dtype=torch.uint8)\n"


def head(method, length, *headers):
    lines = [f"POST /v1/modules/basics/methods/{method}/run HTTP/1.1", "Host: localhost", *headers]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def call(method, stack, *headers):
    body = json.dumps({"stack": stack}).encode()
    return head(method, len(body), *headers) + body


def connect(server, first_bytes=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE_SECONDS)
    with suppress(ConnectionError):
        connection.sendall(first_bytes)
    return connection


def secured(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(connection)


def read_to_end(connection):
    received = bytearray()
    with connection, suppress(ConnectionResetError):
        while block := connection.recv(MEBIBYTE):
            received += block
    return bytes(received)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "own.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    return path


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    flags = ["--stall-seconds=1", "--keep-alive-seconds=3", "--max-head-bytes=2000"]
    with ForkedServer(tmp_path_factory.mktemp("strict"), *flags) as server:
        server.register("basics", LARGE)
        yield server


def test_small_and_large_replies_arrive_in_order_before_the_connection_closes(server):
    calls = [call("identity", [[1] * size]) for size in (1, 50_000)]
    last = call("identity", [[1, 1]], "Connection: close")
    replies = read_to_end(connect(server, b"".join([*calls, last]))).decode()
    bodies = [json.loads(body) for body in re.findall(r'\{"stack".*?\}\]\}', replies)]
    assert [len(body["stack"][0]["data"]) for body in bodies] == [1, 50_000, 2]


@pytest.mark.parametrize("split", [0, 30, -4])
def test_an_offer_of_http2_is_ignored_and_the_body_is_kept(server, split):
    """As Java's HttpClient and `curl --http2` send it."""
    offer = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"]
    request = call("add", [1, 2], *offer)
    connection = connect(server, request[:split])
    assert server.http.get("/healthz").is_success  # By now the first part has been read.
    connection.sendall(request[split:])
    assert connection.recv(1000).endswith(b'{"stack":[3]}')
    connection.sendall(call("add", [3, 4], *offer) + call("add", [5, 6], "Connection: close"))
    assert re.findall(rb'"stack":\[(\d+)\]', read_to_end(connection)) == [b"7", b"11"]


@pytest.mark.parametrize("sent", [head("add", 100) + b'{"stack', b"POST /v1/mod"])
def test_a_request_that_stops_midway_is_dropped(strict, sent):
    reply = read_to_end(connect(strict, sent))
    assert reply.startswith(b"HTTP/1.1 408")
    assert b"stall_seconds=1" in reply
    wait_until(lambda: strict.metric("jitserve_bytes_in_flight") == 0)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
def test_a_pause_of_the_server_is_not_held_against_a_peer(strict):
    request = call("add", [1, 2], "Connection: close")
    connection = connect(strict, request[:-2])
    assert strict.http.get("/healthz").is_success  # By now that has been read.
    strict.process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    connection.sendall(request[-2:-1])
    strict.process.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    connection.sendall(request[-1:])
    assert read_to_end(connection).endswith(b'{"stack":[3]}')


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
def test_peers_that_have_finished_sending_get_their_quick_replies(strict):
    peers = [connect(strict) for _ in range(3)]
    assert strict.http.get("/healthz").is_success  # By now they have been accepted.
    strict.process.send_signal(signal.SIGSTOP)
    for peer in peers:
        peer.sendall(call("nonesuch", []))
        peer.shutdown(socket.SHUT_WR)
    strict.process.send_signal(signal.SIGCONT)
    assert [read_to_end(peer)[:12] for peer in peers] == [b"HTTP/1.1 404"] * 3


def test_a_reply_that_is_not_read_is_dropped(strict):
    size = 40 * MEBIBYTE
    connection = connect(strict, call("large", [size], "Accept: application/msgpack"))
    assert connection.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: strict.metric("jitserve_bytes_in_flight") == 0)
    assert len(read_to_end(connection)) < size


def test_an_idle_connection_is_closed_and_one_that_awaits_its_answer_is_not(strict):
    unused, used = connect(strict), connect(strict, call("add", [1, 2]))
    slow = strict.post("basics", "spin", 2**62, timeout=3.5)
    assert error_of(slow, 504)["code"] == "timeout"
    assert read_to_end(unused) == b""
    assert read_to_end(used).endswith(b'{"stack":[3]}')


@pytest.mark.parametrize("size", [2000, 20 * MEBIBYTE])
def test_a_large_head_is_refused(strict, size):
    reply = read_to_end(connect(strict, call("add", [1, 2], f"X-Padding: {'a' * size}")))
    assert reply.startswith(b"HTTP/1.1 431")
    assert b"max_head_bytes=2000" in reply
    assert strict.post("basics", "add", 1, 2, headers={"x-padding": "a" * 1500}).is_success


def test_stalled_peers_hold_bounded_memory_and_small_calls_go_on(start_server):
    limit, size = 64 * MEBIBYTE, 16 * MEBIBYTE
    server = start_server(f"--max-bytes-in-flight={limit}")
    server.register("basics", LARGE)
    unread = call("large", [size], "Accept: application/msgpack")
    half_sent = head("identity", size) + b" " * (size - 1)
    with ExitStack() as peers:
        for request in [unread, half_sent] * 6:
            peers.enter_context(connect(server, request))
            assert server.metric("jitserve_bytes_in_flight") <= limit
            assert server.run("basics", "add", 1, 2) == 3
        assert server.metric("jitserve_responses_total", status="503") > 0
        # Long before `stall_seconds`, since they are in the way.
        wait_until(lambda: server.metric("jitserve_bytes_in_flight") <= limit / 2)
    wait_until(lambda: server.metric("jitserve_bytes_in_flight") == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")
@pytest.mark.parametrize("tls", [False, True])
def test_more_idle_connections_than_files_do_not_shut_out_a_health_check(start_server, pem, tls):
    flags = ["--grpc-port=0", "--stall-seconds=600", *[f"--tls-cert={pem}"] * tls]
    server = start_server(*flags, prefix=["prlimit", "--nofile=256:256"])
    grpc_address = ("127.0.0.1", int(server.grpc_address.rpartition(":")[2]))
    with ExitStack() as peers:
        for _ in range(30):
            for _ in range(10):
                peers.enter_context(connect(server))
                peers.enter_context(socket.create_connection(grpc_address))
                if tls:
                    peers.enter_context(secured(connect(server)))
            closing = {"connection": "close"}
            assert server.http.get("/healthz", headers=closing).is_success
        server.register("basics", BASICS)
        assert server.run("basics", "add", 1, 2) == 3


def test_peers_that_stall_in_tls_are_dropped(start_server, pem):
    server, size = start_server(f"--tls-cert={pem}", "--stall-seconds=1"), 40 * MEBIBYTE
    server.register("basics", LARGE)
    silent, half_sent, unread = connect(server), secured(connect(server)), secured(connect(server))
    half_sent.sendall(head("add", 100))
    unread.sendall(call("large", [size], "Accept: application/msgpack"))
    assert unread.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: server.metric("jitserve_bytes_in_flight") == 0)
    assert read_to_end(half_sent).startswith(b"HTTP/1.1 408") and len(read_to_end(unread)) < size
    silent.settimeout(30)  # The event loop alone would wait for 60 s.
    assert read_to_end(silent) == b""
    assert '"exception"' not in server.log


def test_closing_tls_loses_no_reply_and_waits_for_no_idle_peer(start_server, pem):
    server, size = start_server(f"--tls-cert={pem}", forks=False), 8 * MEBIBYTE
    server.register("basics", LARGE)
    closing = call("large", [size], "Accept: application/msgpack", "Connection: close")
    with secured(connect(server)) as slow:
        slow.sendall(closing)
        reply = bytearray()
        while block := slow.recv(MEBIBYTE):
            reply += block
            time.sleep(0.001)
    head, _, body = reply.partition(b"\r\n\r\n")
    assert b"content-length: %d\r\n" % len(body) in head
    assert server.stop() == 0 and server.log_entries[-1]["event"] == "stopped"


def test_a_newcomer_is_refused_only_if_every_connection_is_at_work(start_server):
    server = start_server("--max-connections=2")
    server.register("basics", BASICS)
    with connect(server, call("spin", [2**62])):
        wait_until(lambda: server.metric("jitserve_running") == 1)
        with connect(server, call("spin", [2**62])):
            refusals = (
                read_to_end(connect(server, call("add", [], "Connection: close")))
                for _ in range(100)
            )
            assert any(b"max_connections=2" in reply for reply in refusals)
