from pathlib import Path

import pytest
import torch
import tritonclient.grpc
import tritonclient.http
from torch import Tensor, nn

from tests.api.server import PATIENCE_SECONDS, ForkedServer
from tests.api.torchserve.archives import make_archive
from tests.api.triton.models import (
    ACCUMULATE,
    PAIR,
    SPIN,
    X_TO_Y,
    Accumulate,
    AddSub,
    Scale,
    Spin,
    tensors,
    write_model,
)
from tests.programs import BASICS, adding

ATTACHED = {
    "counts": "Counts",
    "ticker": "Ticker",
    "replies": "Replies",
    "sum": "Sum",
    "gated": "Gated",
    "length": "Length",
    "adder": "any_version",
    "adder:2": "second_version",
    "each": "per_instance",
    **dict.fromkeys(["archived", "saved"], "Extra"),
    "weights": "InPlace",
    "parse": "Parse",
    "meet": "Meet",
    "multiples": "Multiples",
}
TEXT = tensors("input", "TEXT", data_type="STRING", dims="[1]")


class Spoil(nn.Module):
    def forward(self, x: Tensor):
        return x.mul_(10)


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.tensor([1.0, 2.0]))

    def forward(self, x: Tensor):
        return self.weights, self.weights[:]


def step(model, inputs, outputs, version=-1):
    def entries(kind, mapping):
        return " ".join(f'{kind} {{ key: "{k}" value: "{v}" }}' for k, v in mapping.items())

    maps = f"{entries('input_map', inputs)} {entries('output_map', outputs)}"
    return f'{{ model_name: "{model}" model_version: {version} {maps} }}'


def ensemble(declared, *steps):
    return f'platform: "ensemble"\n{declared}ensemble_scheduling {{ step [{", ".join(steps)}] }}'


def chain(*models):
    names = ["x", *(f"t{number}" for number in range(len(models) - 1)), "y"]
    steps = (step(model, {"x": names[i]}, {"y": names[i + 1]}) for i, model in enumerate(models))
    return ensemble(X_TO_Y, *steps)


def write_repository(path):
    def write(name, config, module=None, files=None):
        write_model(path, name, config, {1: module} if module else {}, files)

    python = {"1/model.py": b"raise SystemExit('this is never run')"}
    batched = "max_batch_size: 8\n"
    labelled = 'output { name: "y" data_type: TYPE_FP32 dims: 2 label_filename: "labels.txt" }'
    write(
        "parse",
        f'backend: "python"\n{batched}{TEXT}{tensors("output", "NUMBERS")}',
        None,
        python | {"1/settings/factor.json": b"10"},
    )
    write("meet", X_TO_Y, None, python)
    write(
        "multiples",
        f'backend: "python"\n{X_TO_Y}model_transaction_policy {{ decoupled: true }}',
        None,
        python,
    )
    write("orphan", f'backend: "python"\n{X_TO_Y}', None, python)
    write(
        "score", batched + tensors("input", "x") + labelled, Scale(2.0), {"labels.txt": b"cat\ndog"}
    )
    write_model(path, "scale", X_TO_Y + "version_policy { all {} }", {1: Scale(2.0), 2: Scale(3.0)})
    write("spoil", X_TO_Y, Spoil())
    write("add_sub", tensors("input", "a", "b") + PAIR, AddSub())
    write("spin", SPIN, Spin())
    write("accumulate", ACCUMULATE % 600_000_000, Accumulate(), {"initial_state/hundred": bytes(4)})

    join = step("add_sub", {"a": "left", "b": "right"}, {"sum": "sum", "difference": "difference"})
    for name, left, right in (("diamond", "spoil", "scale"), ("parallel", "meet", "meet")):
        sides = step(left, {"x": "x"}, {"y": "left"}), step(right, {"x": "x"}, {"y": "right"}, 1)
        write(name, ensemble(tensors("input", "x") + PAIR, join, *sides))
    parsed = step("parse", {"TEXT": "TEXT"}, {"NUMBERS": "numbers"})
    scored = step("score", {"x": "numbers"}, {"y": "SCORES"})
    write("classify", ensemble(batched + TEXT + tensors("output", "SCORES"), parsed, scored))
    (path / "classify/3").mkdir()
    write("rows", batched + X_TO_Y, Scale(2.0))
    write("to_a_batch", chain("rows", "scale", "rows"))
    write("from_a_batch", batched + chain("scale"))
    sides = step("scale", {"x": "x"}, {"y": "sum"}), step("orphan", {"x": "x"}, {"y": "difference"})
    write("forked", ensemble(tensors("input", "x") + PAIR, *sides))
    write("weights", tensors("input", "x") + PAIR, Weights())
    given = step("weights", {"x": "x"}, {"sum": "t", "difference": "difference"})
    spoilt = step("spoil", {"x": "t"}, {"y": "sum"})
    write("aliased", ensemble(tensors("input", "x") + PAIR, given, spoilt))
    write("twice", chain("scale", "scale"))
    write("nested", chain("twice", "spoil"))
    write("streaming", chain("scale", "multiples", "spoil"))
    write("incomplete", chain("orphan"))
    write("endless", chain("endless"))
    spun = step("spin", {"steps": "steps"}, {"value": "value"})
    write("spinning", ensemble(SPIN.partition("dynamic")[0], spun))
    one = batched + tensors("input", "x", dims="[1]") + tensors("output", "y", dims="[1]")
    write("running_total", ensemble(one, step("accumulate", {"x": "x"}, {"total__0": "y"})))
    write("circular", ensemble(X_TO_Y, step("scale", {"x": "y"}, {"y": "y"})))
    write("unfed", ensemble(X_TO_Y, step("scale", {"x": "z"}, {"y": "y"})))


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("pipelines")
    write_repository(models := path / "models")
    make_archive(models, "archived", Scale(1.0), "mine.py", {"mine.py": "", "names.json": "[1]"})
    torch.jit.script(Scale(1.0)).save(models / "saved.pt", _extra_files={"names.json": "[2]"})
    flags = [f"--processor={key}={__package__}.processors:{name}" for key, name in ATTACHED.items()]
    root = Path(__file__).parents[3]
    with ForkedServer(path, models, "--grpc-port=0", *flags, cwd=root) as running:
        running.register("basics", BASICS)
        for name in ("counts", "ticker", "replies", "sum", "gated", "length", "adder", "each"):
            running.register(name, adding(1))
        running.register("adder", adding(2))
        yield running


@pytest.fixture(params=["http", "grpc"])
def triton(request, server):
    """Triton's own client, with its module as `api`."""
    if request.param == "http":
        api, address = tritonclient.http, f"127.0.0.1:{server.port}"
        client = api.InferenceServerClient(address, network_timeout=PATIENCE_SECONDS)
    else:
        api = tritonclient.grpc
        client = api.InferenceServerClient(server.grpc_address)
    client.api = api
    with client:
        yield client


@pytest.fixture
def counts(server):
    return lambda name: server.http.post("/predictions/counts").json().get(name, 0)
