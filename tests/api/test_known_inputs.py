"""What a file records of its inputs reaches every description, and the decoding of bare lists."""

import json
from functools import partial

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from jitserve.api.cli import app
from tests.api.server import error_of
from tests.engine.frontend.exports import exported
from tests.oracle import archive_of

IDS, WEIGHTS = torch.tensor([[1, 2, 3], [4, 5, 6]]), torch.ones(2, 3, dtype=torch.float64)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4).double()

    def forward(self, ids, weights):
        return (weights.unsqueeze(1) @ self.table(ids)).squeeze(1)


class Keyed(Bag):
    def forward(self, batch: dict[str, torch.Tensor]):
        return self.table(batch["ids"]).sum(1) + batch["extra"].mean()


@pytest.fixture(scope="module")
def served(server):
    rows = {0: torch.export.Dim("rows", max=64)}
    server.register("bag_traced", archive_of(torch.jit.trace(Bag(), (IDS, WEIGHTS))))
    server.register("bag_exported", exported(Bag(), IDS, WEIGHTS, dynamic=[rows, rows]))
    server.register("bag_keyed", archive_of(torch.jit.script(Keyed())))
    return server


@pytest.mark.parametrize(("name", "rows"), [("bag_traced", 2), ("bag_exported", -1)])
def test_descriptions_give_dtypes_and_shapes(served, name, rows):
    inputs = served.http.get(f"/v1/modules/{name}/methods/forward").json()["inputs"]
    assert [(x["path"], x["dtype"], x["shape"], x["example_shape"]) for x in inputs] == [
        ("ids", "int64", [rows, 3], [2, 3]),
        ("weights", "float64", [rows, 3], [2, 3]),
    ]
    triton = served.http.get(f"/v2/models/{name}").json()["inputs"]
    assert [(x["datatype"], x["shape"]) for x in triton] == [("INT64", [-1, 3]), ("FP64", [-1, 3])]


@pytest.mark.parametrize("name", ["bag_traced", "bag_exported"])
def test_the_server_warms_up_on_the_example_and_reads_lists_by_it(served, name):
    assert served.http.get(f"/v1/modules/{name}/methods/forward/debug-state").json()["plans"]
    assert served.run(name, "forward", [[1, 2, 3]], [[1, 0, 2]])["dtype"] == "float64"


def test_an_exports_ranges_are_published_and_enforced(served):
    document = served.http.get("/v1/modules/bag_exported/openapi.json").json()
    body = document["paths"]["/methods/forward/run"]["post"]["requestBody"]["content"]
    ids = body["application/json"]["schema"]["properties"]["kwargs"]["properties"]["ids"]
    rows, width = ids["properties"]["shape"]["prefixItems"]
    assert (ids["properties"]["dtype"]["const"], rows["maximum"], width["const"]) == (
        "int64",
        64,
        3,
    )
    (output,) = served.http.get("/v2/models/bag_exported").json()["outputs"]
    assert (output["datatype"], output["shape"]) == ("FP64", [-1, 4])
    refusal = served.post("bag_exported", "forward", [[1, 2, 3]] * 65, [[1, 0, 2]] * 65)
    assert error_of(refusal, 422)["path"] == "ids"


def test_an_export_answers_triton_and_torchserve(served):
    tensors = [("ids", "INT64", [1, 2, 3]), ("weights", "FP64", [1, 0, 2])]
    inputs = [{"name": n, "datatype": t, "shape": [1, 3], "data": d} for n, t, d in tensors]
    expected = served.run("bag_exported", "forward", [[1, 2, 3]], [[1, 0, 2]])["data"]
    reply = served.http.post("/v2/models/bag_exported/infer", json={"inputs": inputs}).json()
    assert reply["outputs"][0]["data"] == pytest.approx(expected[0])
    served.register("halves", exported(nn.Softmax(1), torch.ones(1, 2)))
    assert served.http.post("/predictions/halves", json=[[1, 1]]).json() == [[0.5, 0.5]]


def test_each_item_of_a_dict_has_its_own_dtype(served):
    assert served.run("bag_keyed", "forward", {"ids": [[1, 2]], "extra": [1, 2]})["shape"] == [1, 4]
    triton = served.http.get("/v2/models/bag_keyed").json()["inputs"]
    assert {x["name"]: x["datatype"] for x in triton} == {"ids": "INT64", "extra": "FP32"}


def bench_on(server, *words):
    return CliRunner().invoke(app, ["bench", *words, "--url", server.url, "--json"])


def test_answered_calls_reveal_a_scripted_models_inputs(server):
    def offered():
        inputs = server.http.get("/v1/modules/revealed/methods/forward").json()["inputs"]
        return {
            x["path"]: (x["source"], x["dtype"], x["shape"], x["example_shape"]) for x in inputs
        }

    server.register("revealed", "def forward(ids, scale):\n    return ids.flip(2) * scale")
    assert bench_on(server, "revealed").exit_code == 2
    scale = {"dtype": "float64", "data": [2.0]}
    for length in (2, 3):
        server.run("revealed", "forward", [[[1] * length] * 5], kwargs={"scale": scale})
    assert server.post("revealed", "forward", [1.5], [1.5]).status_code == 422
    assert offered() == {
        "ids": ("call", "int64", [1, 5, -1], [1, 5, 3]),
        "scale": ("call", "float64", [1], [1]),
    }
    triton = server.http.get("/v2/models/revealed").json()["inputs"]
    assert [(x["datatype"], x["shape"]) for x in triton] == [("INT64", [-1, 5, -1]), ("FP64", [1])]
    assert bench_on(server, "revealed", "-n", "2").exit_code == 0
    assert server.run("revealed", "forward", [[[1]]], [2.0])["dtype"] == "float32"


def test_bench_loads_a_server(served):
    bench = partial(bench_on, served)
    served.register("bag_uncalled", archive_of(torch.jit.script(Keyed())))
    report = json.loads(bench("bag_traced", "-n", "40", "-c", "4").stdout)
    assert (report["runs"], report["concurrency"], report["errors"]) == (40, 4, {})
    assert bench("bag_exported", "[[1, 2, 3]]", "weights=[[1, 1, 1]]", "-n", "2").exit_code == 0
    assert bench("bag_uncalled").exit_code == bench("absent").exit_code == 2
    assert bench("bag_traced", "[[99]]", "[[1]]").exit_code == 1
