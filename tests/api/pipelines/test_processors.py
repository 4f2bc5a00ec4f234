"""What a processor can do beyond one call of its own method."""

import json

import pytest
from tritonclient.utils import InferenceServerException

from jitserve.api.client import CancelledError, Client, ExecutionError, RequestError
from tests.api.server import error_of, wait_until
from tests.api.triton.calls import inputs_for, strings


@pytest.fixture
def client(server):
    with Client(server.url, "unused") as connected:
        yield connected


def test_it_calls_any_module(client):
    assert client.method("sum").process([1, 2])["total"] == 4


def test_it_may_belong_to_one_version(server, client):
    assert [client.method("adder", version=n).process(10) for n in (1, 2)] == [
        "any 11",
        "second 12",
    ]
    assert server.http.post("/predictions/adder", content="10").text == "second 12"


def test_it_sets_a_status_and_headers(server):
    def reply(**order):
        return server.http.post("/predictions/replies", json=order)

    headers = {"Content-Type": "text/csv", "X-Mine": "1", "Content-Length": "99"}
    made = reply(body="a,b", status=201, headers=headers)
    assert (made.status_code, made.text) == (201, "a,b")
    assert [made.headers[name] for name in headers] == ["text/csv", "1", "3"]
    assert reply(body="dropped", status=204).content == b""
    assert reply(headers={"x-mine": "1\r\nx-forged: 2"}).status_code == 500
    streamed = reply(stream=True, status=206, headers={"x-mine": "2"})
    assert (streamed.status_code, streamed.headers["x-mine"]) == (206, "2")
    assert streamed.text == "data: 0\n\ndata: 1\n\n"


def test_it_reads_its_models_extra_files(server, client):
    assert client.method("archived").process("names.json") == [1]
    assert client.method("saved").process("names.json") == [2]
    for name in ("../jitserve.db", "mine.py", "../data.pkl"):
        reply = server.http.post("/v1/modules/archived/methods/forward/process", content=name)
        assert "no extra file" in error_of(reply, 404)["message"]


def test_it_answers_tritons_clients_with_the_tensors_that_it_declares(server, triton):
    result = triton.infer("length", inputs_for(triton.api, file=strings(b"\xff\xd8\x00")))
    assert result.as_numpy("length").tolist() == [4]
    assert result.as_numpy("same").tolist() == [b"\xff\xd8\x00"]
    described = server.http.get("/v2/models/length").json()
    assert described["inputs"] == [{"name": "file", "datatype": "BYTES", "shape": [-1]}]
    with pytest.raises(InferenceServerException, match="has no input 'x'"):
        triton.infer("length", inputs_for(triton.api, x=[1]))


def test_otherwise_it_gets_the_text_that_its_method_could_not_take(triton):
    answer = triton.infer("sum", inputs_for(triton.api, any=strings(b"[1, 2]")))
    assert json.loads(answer.as_numpy("OUTPUT__0").item())["total"] == 4
    assert triton.infer("sum", inputs_for(triton.api, x=[5])).as_numpy("OUTPUT__0").item() == 6


def test_it_can_take_kserves_instances_one_by_one(server):
    reply = server.http.post("/v1/models/each:predict", json={"instances": [1, {"data": 2}, 3]})
    assert reply.json() == {"predictions": [2, 3, 4]}


def test_it_is_submitted_as_a_future_without_the_callers_key(server, client):
    url, headers = "/v1/modules/sum/methods/forward/process-async", {"idempotency-key": "once"}
    first, second = (
        server.http.post(url, json=[1, 2], headers=headers | {"x-api-key": key}) for key in "ab"
    )
    assert (first.status_code, first.json()["id"]) == (202, second.json()["id"])
    assert client.future(first.json()["id"]).result() == {"total": 4, "key": False}
    assert server.arguments_of(first.json()["id"]) == {"body": '"[1,2]"'}
    binary = server.http.post(url, content=b"\xff\xd8").json()["id"]
    assert server.arguments_of(binary) == {"body": "uint8[2] {255, 216}"}
    ticks = client.method("ticker").process_async({"name": "stored", "items": 2}).result()
    assert [each["number"] for each in ticks] == [0, 1]
    with pytest.raises(ExecutionError, match="must not be positive"):
        client.method("ticker").process_async({"name": "stored", "fail_at": 1}).result()
    with pytest.raises(RequestError, match="no processor"):
        client.method("basics", "add").process_async([1, 2])


def test_its_future_can_be_cancelled_and_outlives_a_crash(server, client, counts, tmp_path):
    gate = tmp_path / "gate"
    kept, dropped = (client.method("gated").process_async(n, gate=str(gate)) for n in (1, 2))
    wait_until(lambda: counts("gated") == 2)
    assert kept.state() == "running"
    assert dropped.cancel()
    server.crash_and_restart()
    gate.touch()
    assert kept.result() == 2
    with pytest.raises(CancelledError):
        dropped.result()
    assert server.metric("jitserve_queue_requests") == 0


def test_it_may_write_to_a_result_that_is_the_models_weights(server):
    for _ in range(2):
        assert server.http.post("/predictions/weights").json() == [[10, 20], [1, 2]]
