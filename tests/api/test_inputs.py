"""Bodies as people and their tools write them."""

import gzip
import json
import zlib

import msgspec
import numpy as np
import pytest

from tests.api.server import error_of
from tests.programs import adding

RUN = "/v1/modules/basics/methods/scale/run"
TEXT = json.dumps({"stack": [[1.5, 2.5]], "kwargs": {"factor": 2}}, indent=2)
BODY = TEXT.encode()
FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    "request_",
    [
        {"content": BODY},
        {"content": BODY, "headers": {"content-type": FORM}},
        {"content": TEXT.encode("utf-8-sig")},
        {"content": TEXT.replace("\n", "\r\n").encode("utf-16")},
        {"content": TEXT.encode("utf-16-be")},
        {"content": gzip.compress(BODY), "headers": {"content-encoding": "gzip"}},
        {"content": zlib.compress(BODY), "headers": {"content-encoding": "deflate"}},
        {"content": gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])},
        {"content": [BODY[:5], BODY[5:]]},
        {"files": {"file": ("call.json", TEXT.encode("utf-16"))}},
        {"files": {"stack": (None, "[[1.5, 2.5]]"), "kwargs": (None, '{"factor": 2}')}},
    ],
)
def test_every_way_of_writing_a_call_gives_the_same_result(server, request_):
    assert server.http.post(RUN, **request_).json()["stack"][0]["data"] == [3, 5]


@pytest.mark.parametrize(
    "request_",
    [
        {"content": adding(5).encode()},
        {"content": adding(5).replace("\n", "\r\n").encode("utf-16")},
        {"content": adding(5).replace("\n", "\r").encode()},
        {"content": json.dumps({"source": adding(5)}).encode("utf-16")},
        {"content": gzip.compress(adding(5).encode())},
        {"files": {"file": ("model.py", adding(5).encode("utf-8-sig"))}},
    ],
)
def test_every_way_of_uploading_gives_the_same_module(server, request_):
    assert server.http.put("/v1/modules/uploaded", **request_).is_success
    assert server.run("uploaded", "forward", 1) == 6


def test_source_with_no_break_spaces_is_not_taken_for_an_archive(server):
    response = server.http.put("/v1/modules/pasted", content=adding(5).replace(" ", "\xa0"))
    assert "U+00A0" in error_of(response, 400)["message"]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": b'{"stack": [1,]}'}, "line 1 column"),
        ({"content": b"[[1.0]]"}, "must be an object"),
        ({"content": b'{"inputs": [1]}'}, "unknown field `inputs`"),
        ({"content": b'{"stack": 1}'}, "stack"),
        ({"content": b'{"stack": [1], "timeout": -1}'}, "timeout"),
        ({"content": b"[" * 100_000}, "not valid JSON"),
        ({"content": b"\x81\xa5stack"}, "MessagePack"),
        ({"content": gzip.compress(BODY)[:-9]}, "cut short"),
        ({"content": BODY, "headers": {"content-encoding": "gzip"}}, "not valid gzip"),
        ({"content": BODY, "headers": {"content-encoding": "br"}}, "'br'"),
        ({"files": {"a": ("a", BODY), "b": ("b", BODY)}}, "exactly one part"),
    ],
)
def test_a_malformed_body_is_refused_with_its_cause(server, request_, cause):
    assert cause in error_of(server.http.post(RUN, **request_), 400)["message"]


def test_bare_nan_is_read_and_comes_back_as_a_string(server):
    reply = server.http.post(RUN, content=b'{"stack": [[NaN, -Infinity, "Infinity"]]}')
    assert reply.json()["stack"][0]["data"] == ["NaN", "-Infinity", "Infinity"]


def test_msgpack_carries_raw_bytes(server):
    tensor = {"dtype": "float32", "shape": [2], "data": np.float32([1, 2]).tobytes()}
    reply = server.http.post(RUN, content=msgspec.msgpack.encode({"stack": [tensor]}))
    assert reply.headers["content-type"] == "application/msgpack"
    doubled = tensor | {"data": np.float32([2, 4]).tobytes()}
    assert msgspec.msgpack.decode(reply.content) == {"stack": [doubled]}


def test_whole_numbers_are_floats_only_where_the_model_wants_floats(server):
    server.register("soft", "def forward(x: Tensor):\n    return torch.softmax(x, 0)")
    assert server.run("soft", "forward", [1, 1])["data"] == [0.5, 0.5]
    assert server.run("basics", "lookup", [1, 2])["data"] == [10, 20]
    assert server.run("basics", "identity", [2**53 + 1])["data"] == [2**53 + 1]
