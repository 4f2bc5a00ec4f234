import asyncio
from contextlib import suppress

import numpy as np
import pytest
import tritonclient.grpc.aio
from tritonclient.utils import InferenceServerException

from tests.api.server import error_of, eventually
from tests.api.triton.calls import grpc_stream, inputs_for, strings
from tests.programs import ENDLESS


def reasons(server):
    return {
        each["name"]: each["reason"] for each in server.http.post("/v2/repository/index").json()
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("diamond", {"sum": [12, 24], "difference": [8, 16]}),  # One side writes to its input.
        ("parallel", {"sum": [4, 6], "difference": [0, 0]}),  # Each side waits for the other.
        ("nested", {"y": [90, 180]}),
        ("aliased", {"sum": [10, 20], "difference": [1, 2]}),  # A step writes to another's weights.
    ],
)
def test_steps_pass_their_tensors_on(triton, name, expected):
    result = triton.infer(name, inputs_for(triton.api, x=[1, 2]))
    assert {output: result.as_numpy(output).tolist() for output in expected} == expected


def test_one_row_passes_between_models_with_and_without_a_batch_axis(triton):
    def answer(name, x):
        return triton.infer(name, inputs_for(triton.api, x=x)).as_numpy("y").tolist()

    assert answer("to_a_batch", [1, 2]) == [12, 24]
    assert answer("from_a_batch", [[1, 2]]) == [[3, 6]]
    with pytest.raises(InferenceServerException, match=r"says shape \[2\]"):
        answer("from_a_batch", [[1, 2], [3, 4]])


def test_only_the_steps_behind_the_wanted_outputs_run(triton):
    inputs, wanted = inputs_for(triton.api, x=[1, 2]), [triton.api.InferRequestedOutput("sum")]
    assert triton.infer("forked", inputs, outputs=wanted).as_numpy("sum").tolist() == [3, 6]
    with pytest.raises(InferenceServerException, match="orphan"):
        triton.infer("forked", inputs)


def test_a_processor_stands_in_for_a_python_step(server, triton):
    inputs = inputs_for(triton.api, TEXT=strings([b"1 2"], [b"4 3"]))
    assert triton.infer("classify", inputs).as_numpy("SCORES").tolist() == [[20, 40], [80, 60]]
    best = [triton.api.InferRequestedOutput("SCORES", class_count=1)]
    labelled = triton.infer("classify", inputs, "3", best).as_numpy("SCORES")
    assert labelled.tolist() == [[b"40.000000:1:dog"], [b"80.000000:0:cat"]]
    with pytest.raises(InferenceServerException, match="holds no numbers"):
        triton.infer("classify", inputs_for(triton.api, TEXT=strings([b"one two"])))
    for module in ("classify", "parse"):
        calls = {"module": module, "method": "forward"}
        failed = server.metric("jitserve_requests_total", outcome="invalid_request", **calls)
        assert server.metric("jitserve_requests_total", outcome="ok", **calls) == 2 * failed > 0


def test_an_ensemble_describes_and_checks_itself(server, triton):
    assert triton.is_model_ready("classify")
    assert server.http.get("/v2/models/classify").json()["platform"] == "ensemble"
    config = triton.get_model_config(
        "twice", **{"as_json": True} if triton.api is tritonclient.grpc else {}
    )
    assert len(config.get("config", config)["ensemble_scheduling"]["step"]) == 2
    with pytest.raises(InferenceServerException, match=r"says shape \[2\]"):
        triton.infer("twice", inputs_for(triton.api, x=[1, 2, 3]))
    assert "is an ensemble" in error_of(server.post("twice", "forward"), 422)["message"]


def test_what_cannot_run_says_why(server, triton):
    found = reasons(server)
    assert "wait for each other" in found["circular"]
    assert "gives the tensor 'z'" in found["unfed"]
    assert "--processor" in found["orphan"]
    assert found["incomplete"] == "it needs the model orphan"
    for name, cause in (("incomplete", "no module is named 'orphan'"), ("endless", "itself")):
        assert not triton.is_model_ready(name)
        with pytest.raises(InferenceServerException, match=cause):
            triton.infer(name, inputs_for(triton.api, x=[1, 2]))


def test_a_sequence_reaches_the_step_that_keeps_it(triton):
    def add(x, **flags):
        inputs = inputs_for(triton.api, x=[[x]])
        return triton.infer("running_total", inputs, sequence_id=7, **flags).as_numpy("y").item()

    assert [add(1, sequence_start=True), add(2), add(3, sequence_end=True)] == [1, 3, 6]


def test_the_steps_after_a_stream_run_for_each_item(server):
    with grpc_stream(server) as (client, next_reply):
        client.async_stream_infer("streaming", inputs_for(x=[1, 2]))
        items = [next_reply().as_numpy("y").tolist() for _ in range(3)]
    assert items == [[30, 60], [60, 120], [90, 180]]


async def test_a_step_batches_and_stops_when_its_caller_leaves(server):
    async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:

        def spin(steps):
            inputs = inputs_for(steps=np.array([[steps]]))
            return asyncio.create_task(client.infer("spinning", inputs))

        endless = spin(ENDLESS)
        await eventually(lambda: server.metric("jitserve_running"))
        calls = [spin(-number) for number in range(5)]
        await eventually(lambda: server.metric("jitserve_queue_requests", module="spin") == 5)
        endless.cancel()
        with suppress(asyncio.CancelledError):
            await endless
        results = await asyncio.gather(*calls)
    assert [result.as_numpy("value").item() for result in results] == [0, -1, -2, -3, -4]
    assert server.metric("jitserve_batch_size_count", module="spin") == 2


def test_an_ensemble_is_loaded_and_unloaded_with_its_steps(server, triton):
    triton.unload_model("classify", unload_dependents=True)
    assert [reasons(server)[name] for name in ("classify", "parse", "score")] == ["unloaded"] * 3
    triton.load_model("classify")
    result = triton.infer("classify", inputs_for(triton.api, TEXT=strings([b"1 1"])))
    assert result.as_numpy("SCORES").tolist() == [[20, 20]]
