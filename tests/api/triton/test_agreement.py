"""Configurations whose meaning follows from what Triton does with them."""

import asyncio

import numpy as np
import pytest
import tritonclient.http.aio
from torch import Tensor, nn
from tritonclient.http import InferenceServerClient

from tests.api.server import ForkedServer, eventually
from tests.api.triton.models import (
    SPIN,
    X_TO_Y,
    Counter,
    Identity,
    Scale,
    Spin,
    inputs_of,
    tensors,
    write_model,
)
from tests.programs import ENDLESS

KINDS = {
    "BATCH_ELEMENT_COUNT": [6],
    "BATCH_ACCUMULATED_ELEMENT_COUNT": [6],
    "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": [0, 6],
    "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": [0] * 6,
    "BATCH_ITEM_SHAPE": [[3], [3]],
    "BATCH_ITEM_SHAPE_FLATTEN": [3, 3],
}
RAGGED = """
max_batch_size: 4
dynamic_batching {}
input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }
batch_input { kind: %s target_name: "about" data_type: TYPE_INT32 source_input: "x" }
output { name: "flat" data_type: TYPE_FP32 dims: -1 }
output { name: "scattered" data_type: TYPE_FP32 dims: -1 }
output { name: "told" data_type: TYPE_INT32 dims: -1 }
batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "scattered" source_input: "x" }
"""
RELABELLED = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [1] %s }
output { name: "y" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
"""
WARMED = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [-1, -1] reshape { shape: [-1, 1, -1] } }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 1, -1] }
model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 dims: [2, 3] zero_data: true } } }
"""
UNSET = 'default_model_filename: ""\nsequence_batching { max_sequence_idle_microseconds: 0 }\n'
LEVELS = "dynamic_batching { priority_levels: 3 default_priority_level: 3 }"


class Ragged(nn.Module):
    def forward(self, x: Tensor, about: Tensor):
        return x, x, about


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("agreement")
    models = path / "models"
    for kind in KINDS:
        write_model(models, kind, RAGGED % kind, {1: Ragged()})
    write_model(models, "column", RELABELLED % "", {1: Identity()})
    write_model(models, "vector", RELABELLED % "reshape { shape: [] }", {1: Identity()})
    write_model(models, "warmed", WARMED, {1: Identity()})
    write_model(
        models, "zero", X_TO_Y + "version_policy { all {} }", {0: Scale(5.0), 1: Scale(6.0)}
    )
    write_model(models, "only_zero", None, {0: Scale(7.0)})
    write_model(
        models,
        "unset",
        tensors("input", "x", dims="1") + tensors("output", "y", dims="1") + UNSET,
        {1: Counter()},
    )
    write_model(
        models, "levels", SPIN.replace("8", "1").partition("dynamic")[0] + LEVELS, {1: Spin()}
    )
    with ForkedServer(path, models) as running:
        yield running


@pytest.fixture
def triton(server):
    with InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


@pytest.mark.parametrize("name", ["column", "vector"])
def test_an_outputs_reshape_only_relabels(triton, name):
    assert triton.infer(name, inputs_of(x=[[1], [2]])).as_numpy("y").tolist() == [[1], [2]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_ragged_input_is_flat_and_batch_input_describes_it(triton, kind):
    x = [[1, 2, 3], [4, 5, 6]]
    result = triton.infer(kind, inputs_of(x=x))
    found = [result.as_numpy(name).tolist() for name in ("flat", "scattered", "told")]
    assert found == [[1, 2, 3, 4, 5, 6], x, KINDS[kind]]


def test_a_warm_up_may_have_two_variable_axes(server, triton):
    assert server.http.get("/v1/modules/warmed").json()["warnings"] == []
    assert triton.infer("warmed", inputs_of(x=[[[1, 2]]])).as_numpy("y").shape == (1, 1, 1, 2)


def test_version_zero_is_served(server, triton):
    def answers():
        asked = (("zero", "0"), ("zero", ""), ("only_zero", ""))
        with InferenceServerClient(f"127.0.0.1:{server.port}") as client:
            results = [client.infer(name, inputs_of(x=[1, 1]), version) for name, version in asked]
        return [
            result.as_numpy(result.get_response()["outputs"][0]["name"])[0] for result in results
        ]

    assert answers() == [5, 6, 7]
    server.crash_and_restart()
    assert answers() == [5, 6, 7]
    assert server.run("zero", "forward", [1.0], version=0)["data"] == [5]


def test_empty_and_zero_settings_are_the_defaults(triton):
    config = triton.get_model_config("unset")
    assert config["default_model_filename"] == "model.pt"
    assert config["sequence_batching"]["max_sequence_idle_microseconds"] == 1_000_000


def test_null_parameters_are_none(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2], "parameters": None}
    request = {
        "inputs": [tensor],
        "outputs": [{"name": "y", "parameters": None}],
        "parameters": None,
    }
    reply = server.http.post("/v2/models/zero/infer", json=request).json()
    assert reply["outputs"][0]["data"] == [6, 12]


async def test_priorities_order_the_queue_and_a_timeout_needs_leave_to_override(server):
    def waiting():
        return server.metric("jitserve_queue_requests", module="levels")

    async with tritonclient.http.aio.InferenceServerClient(f"127.0.0.1:{server.port}") as client:

        def spin(steps, **options):
            inputs = inputs_of(steps=np.array([[steps]]))
            return asyncio.create_task(client.infer("levels", inputs, **options))

        first = spin(ENDLESS)
        await eventually(lambda: server.metric("jitserve_running"))
        ordinary = spin(ENDLESS)
        await eventually(lambda: waiting() == 1)
        urgent = spin(0, priority=2, timeout=1)
        await eventually(lambda: waiting() == 2)
        first.cancel()
        assert (await asyncio.wait_for(urgent, 60)).as_numpy("value") == 0
        ordinary.cancel()
