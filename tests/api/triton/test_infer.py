import asyncio
import json
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
import torch
from tritonclient.http import InferenceServerException, InferRequestedOutput, aio

from tests.api.server import error_of, eventually
from tests.api.triton.models import inputs_of
from tests.oracle import archive_of
from tests.programs import ENDLESS

LENGTH = "Inference-Header-Content-Length"


def entry(name="x", datatype="FP32", shape=(2,), **fields):
    return {"name": name, "datatype": datatype, "shape": shape, **fields}


def test_the_server_and_a_model_describe_themselves(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    assert triton.is_model_ready("classifier") and not triton.is_model_ready("classifier", "2")
    assert triton.get_model_metadata("classifier") == {
        "name": "classifier",
        "versions": ["1"],
        "platform": "pytorch_libtorch",
        "inputs": [{"name": "input__0", "datatype": "FP32", "shape": [-1, 3]}],
        "outputs": [{"name": "output__0", "datatype": "FP32", "shape": [-1, 3]}],
    }
    config = triton.get_model_config("classifier", "1")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [3])
    assert config["parameters"] == {"INFERENCE_MODE": {"string_value": "true"}}
    assert "dynamic_batching" in config and "sequence_batching" not in config


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        ("by_name", ("a", "b"), ("sum", "difference")),
        ("by_key", ("a", "b"), ("sum", "difference")),
        ("by_order", ("left", "right"), ("sum", "difference")),
        ("by_position", ("x__0", "y__1"), ("plus__0", "minus__1")),
    ],
)
def test_binding_rules_ignore_the_order_of_the_request(triton, model, inputs, outputs):
    result = triton.infer(model, inputs_of(**{inputs[1]: [1, 2], inputs[0]: [10, 20]}))
    assert [result.as_numpy(name).tolist() for name in outputs] == [[11, 22], [9, 18]]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "array",
    [
        np.array([[True], [False]]),
        np.array([0, 255], np.uint8),
        np.array([-(2**31)], np.int32),
        np.array([2**53 + 1], np.int64),
        np.array([0.1, np.nan, -np.inf], np.float32),
        np.array(0.1),
        np.linspace(0, 1, 40_000, dtype=np.float32).reshape(2, -1),
        np.zeros((0, 3), np.float32),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_tensors_come_back_exactly(triton, array, binary):
    outputs = [InferRequestedOutput("OUTPUT__0", binary)]
    result = triton.infer("identity", inputs_of(binary, x=array), outputs=outputs)
    np.testing.assert_array_equal(result.as_numpy("OUTPUT__0"), array, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_travels_raw(triton, dtype):
    result = triton.infer("identity", inputs_of(x=np.array([1.5, -3], dtype)))
    assert result.as_numpy("OUTPUT__0").tolist() == [1.5, -3]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_raw_and_json_tensors_mix_in_one_message(triton, compression):
    result = triton.infer(
        "by_name",
        inputs_of(False, a=[1, 2]) + inputs_of(b=[3, 5]),
        outputs=[InferRequestedOutput("difference", False), InferRequestedOutput("sum")],
        request_id="r-1",
        request_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "r-1"
    assert result.get_output("difference")["data"] == [-2, -3]
    assert result.as_numpy("sum").tolist() == [4, 7]


@pytest.mark.parametrize("binary", [True, False])
def test_strings(triton, binary):
    result = triton.infer("shout", inputs_of(binary, words=np.array(["hé", "", "b"], object)))
    assert [word.decode() for word in result.as_numpy("loud")] == ["Hé", "", "B"]


def test_reshape_carries_variable_sizes_both_ways(triton):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    y = triton.infer("reshaped", inputs_of(x=x)).as_numpy("y")
    np.testing.assert_array_equal(y, x.reshape(2, 3, 1, 4), strict=True)


def test_classification_uses_the_labels(triton):
    outputs = [InferRequestedOutput("output__0", class_count=5)]
    result = triton.infer("classifier", inputs_of(input__0=[[1, 3, 2], [0, 0, 4]]), outputs=outputs)
    assert [[item.decode() for item in row] for row in result.as_numpy("output__0")] == [
        ["6.000000:1", "4.000000:2:åsna", "2.000000:0:cat"],
        ["8.000000:2:åsna", "0.000000:0:cat", "0.000000:1"],
    ]
    outputs = [InferRequestedOutput("output__0", class_count=1)]
    result = triton.infer("identity", inputs_of(x=np.array([1, 7], np.uint8)), outputs=outputs)
    assert result.as_numpy("output__0").tolist() == [b"7:1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_may_be_written_by_hand_on_windows(server, encoding):
    body = json.dumps({"id": None, "inputs": [entry(datatype="float", data=[1, 2])]}, indent=1)
    response = server.http.post("/v2/models/latest/infer", content=body.encode(encoding))
    assert response.json()["outputs"] == [entry("y", shape=[2], data=[10, 20])]


def test_a_body_may_be_the_only_input_and_nothing_else(server):
    body = np.float32([1, 2, 3]).tobytes()
    response = server.http.post("/v2/models/classifier/infer", content=body, headers={LENGTH: "0"})
    assert response.content[int(response.headers[LENGTH]) :] == np.float32([2, 4, 6]).tobytes()


def test_a_model_without_a_configuration_follows_its_signature(triton):
    metadata = triton.get_model_metadata("summarize")
    assert [each["name"] for each in metadata["inputs"]] == ["x", "scale", "mask"]
    assert [each["name"] for each in metadata["outputs"]] == ["total", "count"]
    result = triton.infer("summarize", inputs_of(mask=[0, 1], x=[[1, 2]]))
    assert (result.as_numpy("total").tolist(), result.as_numpy("count").tolist()) == ([2], [2])
    result = triton.infer("summarize", inputs_of(INPUT__1=[10], INPUT__0=[[1, 2]]))
    assert result.as_numpy("total").tolist() == [30]
    with pytest.raises(InferenceServerException, match="'maks' is no argument"):
        triton.infer("summarize", inputs_of(x=[1], maks=[1]))


class Pair(torch.nn.Module):
    def forward(self, pair):
        return pair[0] - pair[1]


def test_a_traced_tuple_is_described_as_it_is_sent(server, triton):
    example = (torch.ones(3).long(), torch.ones(3).long())
    server.register("pair", archive_of(torch.jit.trace(Pair(), (example,))))
    assert triton.get_model_metadata("pair")["inputs"] == [entry("pair", "INT64", [-1, 3])]
    stacked = inputs_of(pair=np.array([[5, 6, 7], [1, 1, 2]]))
    assert triton.infer("pair", stacked).as_numpy("OUTPUT__0").tolist() == [4, 5, 5]


@pytest.mark.parametrize(
    ("model", "body", "cause"),
    [
        ("latest", {}, "missing required field `inputs`"),
        ("latest", {"inputs": []}, "input 'x' is missing"),
        ("latest", {"inputs": [entry(data=[1])]}, "holds 2 elements, not 1"),
        ("latest", {"inputs": [entry(data=[1, None])]}, "holds null"),
        ("latest", {"inputs": [entry(data=[1, 2])] * 2}, "given twice"),
        ("latest", {"inputs": [entry()]}, "needs data or binary_data_size"),
        ("latest", {"inputs": [entry(datatype="INT32", data=[1, 2])]}, "says FP32"),
        ("latest", {"inputs": [entry(datatype="UINT64", data=[1, 2])]}, "'UINT64' is none of"),
        ("latest", {"inputs": [entry(shape=[1, 2], data=[1, 2])]}, "says shape [2]"),
        ("latest", {"inputs": [entry(data=[1, 2]), entry("z", data=[1, 2])]}, "no input 'z'"),
        ("latest", {"inputs": [entry(data=[1, 2])], "outputs": [{"name": "z"}]}, "no output 'z'"),
        ("latest", {"inputs": [entry(parameters={"binary_data_size": 8})]}, "8 bytes, not 0"),
        ("classifier", {"inputs": [entry("input__0", shape=[9, 3], data=[0] * 27)]}, "1 to 8"),
        ("shout", {"inputs": [entry("words", "BYTES", data=["a", 1])]}, "other than strings"),
        ("identity", {"inputs": [entry(shape=[2**62, 2**62, 0], data=[])]}, "input 'x'"),
        ("identity", {"inputs": [entry(datatype="BYTES", data=["a", "b"])]}, "Tensor"),
    ],
)
def test_a_bad_request_names_its_cause(server, model, body, cause):
    assert cause in error_of(server.http.post(f"/v2/models/{model}/infer", json=body), 400)


@pytest.mark.parametrize(
    ("length", "raw", "cause"),
    [
        ("999", b"", "must be from 0 to"),
        ("-1", b"", "must be from 0 to"),
        (None, b"\x09\x00\x00\x00ab", "lengths do not add up"),
        (None, b"\x02\x00\x00\x00\xff\xff", "can't decode"),
        (None, b"\x02\x00\x00\x00abc", "1 bytes more"),
    ],
)
def test_bad_raw_bytes_name_their_cause(server, length, raw, cause):
    words = entry("words", "BYTES", [1], parameters={"binary_data_size": 6})
    head = json.dumps({"inputs": [words]}).encode()
    headers = {LENGTH: length or str(len(head))}
    response = server.http.post("/v2/models/shout/infer", content=head + raw, headers=headers)
    assert cause in error_of(response, 400)


def test_unknown_things_are_404_in_tritons_format(server):
    for path in ("/v2/models/absent", "/v2/models/all/versions/x/config", "/v2/cudasharedmemory"):
        assert isinstance(error_of(server.http.get(path), 404), str)


def test_statistics_count_rows_and_failures(server, triton):
    def counts():
        [stats] = triton.get_inference_statistics("reshaped")["model_stats"]
        outcomes = (stats["inference_stats"][name]["count"] for name in ("success", "fail"))
        return np.array([stats["inference_count"], stats["execution_count"], *outcomes])

    before = counts()
    triton.infer("reshaped", inputs_of(x=np.zeros((3, 1, 4), np.float32)))
    with pytest.raises(InferenceServerException):
        triton.infer("reshaped", inputs_of(x=[1]))
    assert (counts() - before).tolist() == [3, 1, 1, 1]
    assert server.metric("jitserve_requests_total", module="reshaped") == counts()[2:].sum()
    assert "all" in [each["name"] for each in triton.get_inference_statistics()["model_stats"]]


async def test_a_busy_model_bounds_its_queue_and_batches_what_waits(server):
    def waiting():
        return server.metric("jitserve_queue_requests", module="spin")

    async with aio.InferenceServerClient(f"127.0.0.1:{server.port}") as client:

        def spin(steps, **options):
            inputs = inputs_of(steps=np.array([[steps]]))
            return asyncio.create_task(client.infer("spin", inputs, **options))

        endless = spin(ENDLESS)
        await eventually(lambda: server.metric("jitserve_running"))
        with pytest.raises(InferenceServerException, match="in the queue"):
            await spin(0, timeout=1000)
        calls = [spin(-number) for number in range(6)]
        await eventually(lambda: waiting() == 6)
        with pytest.raises(InferenceServerException, match=r"503.*max_queue_size"):
            await spin(0)
        endless.cancel()  # Leaving stops the run.
        with suppress(asyncio.CancelledError):
            await endless
        values = [result.as_numpy("value").item() for result in await asyncio.gather(*calls)]
        [stats] = (await client.get_inference_statistics("spin"))["model_stats"]
    assert values == [0, -1, -2, -3, -4, -5]
    assert (stats["inference_count"], stats["execution_count"]) == (6, 2)
