import json
import time
from contextlib import aclosing, closing

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from jitserve.api.client import Client, ExecutionError
from tests.api.server import error_of, eventually, wait_until
from tests.api.triton.calls import grpc_stream, inputs_for, strings

PROCESS = "/v1/modules/ticker/methods/forward/process"


def order(**fields):
    return inputs_for(order=strings(json.dumps(fields).encode()))


def number_in(result):
    return json.loads(result.as_numpy("OUTPUT__0").item())["number"]


def until_still(count):
    """Its value, once the buffers between the two ends are full."""
    wait_until(count)
    last = None
    while last != (last := count()):
        time.sleep(0.3)
    return last


def test_each_item_is_an_event_and_an_error_midway_is_one_too(server):
    reply = server.http.post(PROCESS, json={"name": "events", "fail_at": 2})
    assert reply.headers["content-type"] == "text/event-stream"
    *items, error, rest = reply.text.split("\n\n")
    assert [json.loads(each.removeprefix("data: "))["number"] for each in items] == [0, 1]
    assert error.startswith('event: error\ndata: {"error":{"code":"execution_error"')
    assert rest == ""
    early = server.http.post(PROCESS, json={"name": "events", "fail_at": 0})
    assert error_of(early, 422)["code"] == "execution_error"


async def test_the_client_iterates_and_cancels_by_leaving(server, counts):
    async with server.client() as client:
        ticker, seen = client.method("ticker"), []
        with pytest.raises(ExecutionError, match="must not be positive"):
            async for item in ticker.stream({"name": "failing", "fail_at": 2}):
                seen.append(item)
        assert seen == [{"number": n, "letters": "a\n\u2028"} for n in (0, 1)]
        async with aclosing(ticker.stream({"name": "left"})) as items:
            assert (await anext(items))["number"] == 0
        await eventually(lambda: counts("left ended"))
        assert [item async for item in ticker.stream({"name": "none", "items": 0})] == []
        assert [item async for item in client.method("adder").stream(1)] == ["second 3"]


def test_a_slow_reader_slows_the_processor(server, counts):
    with Client(server.url) as client:
        with closing(client.method("ticker").stream({"name": "slow", "size": 20_000})) as items:
            assert next(items)["number"] == 0
            made = until_still(lambda: counts("slow"))
            assert made < 1000
            assert [next(items)["number"] for _ in range(made + 5)] == [*range(1, made + 6)]
        wait_until(lambda: counts("slow ended"))
    wait_until(lambda: server.metric("jitserve_queue_requests") == 0)


def test_a_grpc_stream_has_a_reply_for_each_item(server):
    with grpc_stream(server) as (client, next_reply):
        client.async_stream_infer("ticker", order(name="a", fail_at=1), request_id="a")
        assert number_in(next_reply()) == 0
        assert "must not be positive" in next_reply().message()
        client.async_stream_infer(
            "ticker", order(name="b", items=2), request_id="b", enable_empty_final_response=True
        )
        replies = [next_reply().get_response() for _ in range(3)]
    assert [(each.id, len(each.outputs)) for each in replies] == [("b", 1), ("b", 1), ("b", 0)]
    finals = [each.parameters["triton_final_response"].bool_param for each in replies]
    assert finals == [False, False, True]


def test_a_slow_grpc_reader_slows_the_processor_and_a_departed_one_cancels_it(server, counts):
    body = json.dumps({"name": "grpc", "size": 20_000}).encode()
    tensor = {
        "name": "a",
        "datatype": "BYTES",
        "shape": [1],
        "contents": {"bytes_contents": [body]},
    }
    request = service_pb2.ModelInferRequest(model_name="ticker", inputs=[tensor])
    with grpc.insecure_channel(server.grpc_address) as channel:
        replies = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(
            iter([request])
        )
        assert not next(replies).error_message
        assert until_still(lambda: counts("grpc")) < 1000
        replies.cancel()
        wait_until(lambda: counts("grpc ended"))
    wait_until(lambda: server.metric("jitserve_bytes_in_flight") == 0)


def test_a_single_call_of_a_stream_is_refused_with_advice(triton):
    with pytest.raises(InferenceServerException, match="ModelStreamInfer"):
        triton.infer("multiples", inputs_for(triton.api, x=[1, 2]))
