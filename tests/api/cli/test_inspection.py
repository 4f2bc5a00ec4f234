from importlib import metadata
from pathlib import Path

import torch

from tests.api.torchserve.archives import make_archive
from tests.engine.frontend.exports import exported
from tests.programs import mlp


def test_methods_weights_and_state_are_shown(jitserve):
    report = jitserve.json("inspect", "counter.pt", "--check")
    assert {method["name"] for method in report["methods"]} == {"forward", "append", "accumulate"}
    assert sorted(report["state"]) == ["count", "total"]
    assert report["weights"] == [
        {"name": "total", "dtype": "float32", "shape": [1], "elements": 1, "bytes": 4}
    ]
    shown = jitserve("inspect", "counter.pt").stdout
    assert "append(int digit) -> int  [stateful]" in shown
    assert "Unsupported operators\n  none" in shown


def test_the_graph_is_shown_on_request_with_its_calls_inlined(jitserve):
    assert "aten::linear" not in jitserve("inspect", "mlp.pt").stdout
    assert jitserve("inspect", "mlp.pt", "--graph").stdout.count("aten::linear") == 2
    (method,) = jitserve.json("inspect", "tools.py", "--graph", "-m", "scale")["methods"]
    assert "aten::mul" in method["graph"]


def test_a_long_list_of_weights_is_cut_short(jitserve):
    layers = [torch.nn.Linear(2, 2) for _ in range(10)]
    torch.jit.script(torch.nn.Sequential(*layers)).save(
        "deep.pt", _extra_files={"notes.txt": "abc"}
    )
    shown = jitserve("inspect", "deep.pt").stdout
    assert "Weights: 60 elements, 240 bytes" in shown
    assert "and 8 more" in shown
    assert "notes.txt, 3 bytes" in shown
    assert "9.bias" in jitserve("inspect", "deep.pt", "--weights").stdout


def test_an_unsupported_operator_fails_only_the_check(jitserve):
    @torch.library.custom_op("cli_test::mystery", mutates_args=())
    def mystery(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.ops.cli_test.mystery(x)

    torch.jit.script(Model()).save("custom.pt")
    assert jitserve.json("inspect", "custom.pt")["unsupported_operators"] == ["cli_test::mystery"]
    assert "cli_test::mystery" in jitserve("inspect", "custom.pt", "--check", code=1).stdout


def test_source_that_does_not_compile_names_its_line(jitserve):
    Path("broken.py").write_text("def f(x: int):\n    return x + missing\n")
    assert "return x + missing" in jitserve("inspect", "broken.py", code=1).stderr


def test_inputs_are_shown_with_their_source(jitserve):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1)).eval()
    torch.jit.script(model).save("scripted.pt")
    torch.jit.trace(model, torch.ones(1, 3, 5, 5)).save("traced.pt")
    assert "input: float32[?, 3, ?, ?], going by" in jitserve("inspect", "scripted.pt").stdout
    assert "input: float32[1, 3, 5, 5], as traced" in jitserve("inspect", "traced.pt").stdout
    torch.jit.freeze(torch.jit.load("traced.pt")).save("frozen.pt")  # which drops the example
    assert "input: float32[?, 3, ?, ?], going by" in jitserve("inspect", "frozen.pt").stdout
    refused = jitserve("run", "scripted.pt", "null", code=2)
    assert "seems to be float32[?, 3, ?, ?]" in refused.stderr
    guessed = jitserve("run", "scripted.pt")
    assert "input=random:1x3x224x224:float32" in guessed.stderr
    assert guessed.stdout.startswith("float32[1, 4, 224, 224]")
    assert "has no example" in jitserve("run", "tools.py", "-m", "identity", code=2).stderr


def test_it_takes_whatever_serve_takes(jitserve):
    Path("store/triton/3").mkdir(parents=True)
    Path("store/triton/3/model.pt2").write_bytes(exported(torch.nn.ReLU(), torch.ones(2)))
    make_archive(Path("store").resolve(), "packed", mlp())
    Path("store/broken.pt").write_bytes(b"nonsense")
    broken, packed, triton = jitserve.json("inspect", "store", code=1)["models"]
    assert "error" in broken
    assert packed["weights"] == jitserve.json("inspect", "mlp.pt")["weights"]
    assert triton["methods"][0]["inputs"][0]["shape"] == [2]
    assert jitserve.json("run", "store/triton")["stack"][0]["data"] == [1, 1]
    Path("store/triton/config.pbtxt").write_text('backend: "pytorch" instance_group { count: 2 }')
    assert (
        "instance_group has no effect"
        in jitserve("inspect", "store/triton", "--check", code=1).stdout
    )
    assert "several models" in jitserve("run", "store", code=2).stderr
    assert len(jitserve.json("inspect", "mlp.pt", "store/triton")["models"]) == 2


def test_damaged_weights_fail_the_check(jitserve):
    data, weight = Path("mlp.pt").read_bytes(), next(torch.jit.load("mlp.pt").parameters())
    stored = weight.detach().numpy().tobytes()
    Path("damaged.pt").write_bytes(data.replace(stored, stored[::-1]))
    assert "checksum is wrong" in jitserve("inspect", "damaged.pt", "--check", code=1).stdout


def test_the_version(jitserve):
    assert jitserve("--version").stdout == f"jitserve {metadata.version('jitserve')}\n"
