"""Triton's gRPC service, through its own clients and through bare stubs."""

import asyncio
import subprocess
import threading

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.grpc.aio
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.api.server import COMMAND, eventually, wait_until
from tests.api.triton.calls import grpc_stream, inputs_for, strings
from tests.api.triton.models import Scale, scripted
from tests.programs import ENDLESS


@pytest.fixture
def client(server):
    with triton_grpc.InferenceServerClient(server.grpc_address) as connected:
        yield connected


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def status_of(call, *args, **options):
    with pytest.raises(InferenceServerException) as raised:
        call(*args, **options)
    return raised.value.status().removeprefix("StatusCode.")


def test_health_and_metadata(server, client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready(name) for name in ("classifier", "absent")] == [True, False]
    assert "binary_tensor_data" in client.get_server_metadata().extensions
    assert list(client.get_model_metadata("classifier").inputs[0].shape) == [-1, 3]
    assert list(client.get_model_metadata("all", "2").versions) == ["1", "2", "10"]
    assert status_of(client.get_model_metadata, "all", "3") == "NOT_FOUND"
    with grpc.insecure_channel(server.grpc_address) as channel:
        health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
        serving = health_pb2.HealthCheckResponse.SERVING
        assert health.Check(request).status == next(health.Watch(request)).status == serving


def test_every_call_of_the_service_is_there(server):
    service = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    with grpc.insecure_channel(server.grpc_address) as channel:
        for method in service.methods:
            call = channel.stream_stream(f"/{service.full_name}/{method.name}")(iter([]))
            assert call.code() != grpc.StatusCode.UNIMPLEMENTED, method.name


def test_shared_memory_traces_and_log_settings_are_shown_and_not_changed(client, triton):
    assert not client.get_system_shared_memory_status().regions
    assert triton.get_cuda_shared_memory_status() == []
    assert client.get_trace_settings("classifier").settings["trace_level"].value == ["OFF"]
    assert triton.get_trace_settings("classifier") == {"trace_level": ["OFF"]}
    logged = client.get_log_settings(as_json=True)["settings"]
    assert {name: [*each.values()] for name, each in logged.items()} == {
        name: [value] for name, value in triton.get_log_settings().items()
    }
    for each in (client, triton):
        each.unregister_system_shared_memory()
        each.unregister_cuda_shared_memory("any")
        each.update_trace_settings(settings={"trace_level": ["OFF"], "trace_rate": None})
        each.update_log_settings({"log_info": True})
        for call, arguments, cause in [
            (each.register_system_shared_memory, ("r", "/r", 8), "shared memory is not served"),
            (each.get_cuda_shared_memory_status, ("r",), "no shared memory region"),
            (each.get_trace_settings, ("absent",), "no module is named"),
            (each.update_trace_settings, (None, {"trace_level": ["TIMESTAMPS"]}), "OTEL_"),
            (each.update_log_settings, ({"log_verbose_level": 1},), "--log-level"),
        ]:
            with pytest.raises(InferenceServerException, match=cause):
                call(*arguments)


def test_every_configuration_fits_tritons_message(client):
    served = [each.name for each in client.get_model_repository_index().models if each.version]
    configs = {name: client.get_model_config(name).config for name in served}
    assert configs["classifier"].dynamic_batching.max_queue_delay_microseconds == 100
    assert configs["classifier"].model_warmup[0].inputs["input__0"].random_data
    assert configs["accumulate"].sequence_batching.state[0].initial_state[0].data_file == "hundred"
    assert not configs["classifier"].HasField("sequence_batching")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(2, 3), (0,), (3, 400_000)])
def test_tensors_make_the_round_trip(client, dtype, shape):
    x = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    result = client.infer("identity", inputs_for(x=x), request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("OUTPUT__0"), x, strict=True)
    assert (result.get_response().id, result.get_response().model_version) == ("mine", "1")


def test_strings_classes_versions_and_statistics(client):
    loud = client.infer("shout", inputs_for(words=strings("aå".encode(), b""))).as_numpy("loud")
    assert loud.tolist() == ["Aå".encode(), b""]
    assert (
        status_of(client.infer, "shout", inputs_for(words=strings(b"\xff"))) == "INVALID_ARGUMENT"
    )
    best = [triton_grpc.InferRequestedOutput("output__0", class_count=1)]
    result = client.infer("classifier", inputs_for(input__0=[[3, 1, 2]]), outputs=best)
    assert result.as_numpy("output__0").tolist() == [[b"6.000000:0:cat"]]
    [before] = client.get_inference_statistics("all", "2").model_stats
    assert client.infer("all", inputs_for(x=[1, 2]), "2").as_numpy("y").tolist() == [2, 4]
    [after] = client.get_inference_statistics("all", "2").model_stats
    assert after.inference_stats.success.count - before.inference_stats.success.count == 1


def typed(datatype="INT8", shape=(2,), raw=(), **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents or None}
    return service_pb2.ModelInferRequest(
        model_name="identity", inputs=[tensor], raw_input_contents=raw
    )


def test_typed_contents_are_read(stub):
    assert stub.ModelInfer(typed(int_contents=[1, -1])).raw_output_contents == [b"\x01\xff"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (typed(int_contents=[1, 300]), "out of bounds"),
        (typed(int_contents=[1]), "cannot reshape"),
        (typed(shape=[-1], int_contents=[1]), "none below 0"),
        (typed("FP16"), "must be sent in raw"),
        (typed("FP128"), "FP128"),
        (typed(raw=[b"abc"]), "takes 2 bytes"),
        (typed(raw=[b"ab", b"cd"]), "2 raw contents"),
        (typed(raw=[b"ab"], int_contents=[1, 2]), "beside raw"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_names_its_fault(stub, message, cause):
    with pytest.raises(grpc.RpcError, match=cause) as raised:
        stub.ModelInfer(message)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_stream_keeps_a_sequences_order_and_outlives_an_error(server):
    with grpc_stream(server) as (client, next_reply):
        for x in (1, 2, -1, 3):
            flags = {"sequence_start": x == 1, "sequence_end": x == 3}
            client.async_stream_infer("accumulate", inputs_for(x=[[x]]), sequence_id=77, **flags)
        client.async_stream_infer("all", inputs_for(x=[1, 2]))
        first, second, error, last, other = (next_reply() for _ in range(5))
    assert [each.as_numpy("total__0").item() for each in (first, second, last)] == [101, 103, 106]
    assert "x is negative" in error.message()
    assert other.as_numpy("y").tolist() == [10, 20]


async def test_the_aio_client_infers_and_streams(server):
    async def requests():
        for x in range(20):
            yield {"model_name": "latest", "inputs": inputs_for(x=[x, 0])}

    async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:
        calls = [client.infer(**each) async for each in requests()]
        single = await asyncio.gather(*calls)
        streamed = [result async for result, _ in client.stream_infer(requests())]
    for results in (single, streamed):
        assert [result.as_numpy("y")[0] for result in results] == [*range(0, 200, 10)]


def test_a_deadline_or_a_cancel_stops_the_run(server, client):
    server.register(
        "endless", "def forward(n: int):\n    for i in range(n):\n        n -= i % 2\n    return n"
    )
    inputs = inputs_for(n=np.array([ENDLESS]))
    assert status_of(client.infer, "endless", inputs, client_timeout=0.3) == "DEADLINE_EXCEEDED"
    wait_until(lambda: server.metric("jitserve_running") == 0)
    call = client.async_infer("endless", inputs, lambda result, error: None)
    wait_until(lambda: server.metric("jitserve_running") == 1)
    call.cancel()
    wait_until(lambda: server.metric("jitserve_running") == 0)
    client.unload_model("endless")


def test_a_model_is_uploaded_and_unloaded(client):
    client.load_model("sent", config="{}", files={"file:1/model.pt": scripted(Scale(3.0))})
    assert client.infer("sent", inputs_for(x=[1])).as_numpy("OUTPUT__0").tolist() == [3]
    client.unload_model("sent")
    assert status_of(client.infer, "sent", inputs_for(x=[1])) == "NOT_FOUND"


def test_keys_limits_and_tls_hold_as_over_http(start_server, repository, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    keys = ["--inference-key=use", "--management-key=manage", f"--tls-cert={own}"]
    limits = ["--max-request-bytes=1000", "--stall-seconds=1"]
    server = start_server(repository / "identity", "--grpc-port=0", *keys, *limits)
    use, small = {"authorization": "Bearer use"}, inputs_for(x=[1])
    with triton_grpc.InferenceServerClient(server.grpc_address, False, True, trusted) as client:
        assert client.is_server_ready()
        assert status_of(client.infer, "identity", small) == "UNAUTHENTICATED"
        assert client.infer("identity", small, headers=use).as_numpy("OUTPUT__0") == 1
        large = inputs_for(x=[0] * 300)
        assert status_of(client.infer, "identity", large, headers=use) == "RESOURCE_EXHAUSTED"
        assert status_of(client.unload_model, "identity", headers=use) == "UNAUTHENTICATED"
        client.unload_model("identity", headers={"x-api-key": "manage"})
    credentials, never = grpc.ssl_channel_credentials(trusted.read_bytes()), threading.Event()
    with grpc.secure_channel(server.grpc_address, credentials) as channel:
        silent = channel.stream_unary("/inference.GRPCInferenceService/ServerLive")
        with pytest.raises(grpc.RpcError, match="stall_seconds=1"):
            silent(iter(never.wait, True))
        never.set()


def test_an_unread_reply_counts_until_its_peer_leaves(start_server):
    server, size = start_server("--grpc-port=0", "--stall-seconds=1"), 32 << 20
    server.register("identity", f"def forward(x: Tensor):\n    return x.expand({size})")
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        replies = stub.ModelStreamInfer(iter([typed(shape=[1], int_contents=[1])]))
        wait_until(lambda: '"code": "timeout"' in server.log)
        assert server.metric("jitserve_bytes_in_flight") >= size
        replies.cancel()
        wait_until(lambda: server.metric("jitserve_bytes_in_flight") == 0)
    assert not [entry for entry in server.log_entries if entry["level"] == "error"]


async def test_a_drain_finishes_accepted_calls(start_server, repository):
    server = start_server(repository / "spin", "--grpc-port=0", "--drain-seconds=2", forks=False)
    async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:
        endless = asyncio.create_task(client.infer("spin", inputs_for(steps=np.array([[ENDLESS]]))))
        await eventually(lambda: server.metric("jitserve_running"))
        server.process.terminate()
        while await client.is_server_ready():
            await asyncio.sleep(0.02)
        for call in (client.infer("spin", inputs_for(steps=np.array([[1]]))), endless):
            with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.* shut"):
                await call
    assert server.process.wait(10) == 0


def test_a_port_that_is_taken_stops_the_start(server, tmp_path):
    port = server.grpc_address.rpartition(":")[2]
    command = [*COMMAND, "serve", "--port=0", f"--grpc-port={port}"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "cannot listen for gRPC" in ended.stderr) == (1, True)
