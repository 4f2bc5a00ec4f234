from pathlib import Path

import torch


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
