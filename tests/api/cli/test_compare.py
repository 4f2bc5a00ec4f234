import math
import sys

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.api.cli.differences import differences
from tests.api.torchserve.archives import make_archive
from tests.engine.frontend.exports import exported

QUICK = "--seconds", 0


@pytest.mark.parametrize("name", ["traced.pt", "exported.pt2"])
def test_a_model_is_compared_on_its_own_example(jitserve, tmp_path, name):
    model, x = nn.Sequential(nn.Linear(6, 3), nn.Softmax(1)).eval(), torch.randn(2, 6)
    torch.jit.trace(model, x).save("traced.pt")
    (tmp_path / "exported.pt2").write_bytes(exported(model, x))
    report = jitserve.json("compare", name, *QUICK)
    (output,) = report["outputs"]
    assert (output["type"], report["agrees"]) == ("float32[2, 3]", True)
    assert output["compiled_difference"] < 1e-6
    assert report["speed_ratio"] > 0
    assert "The answers agree" in jitserve("compare", name, *QUICK).stdout
    result = jitserve.json("run", name)["stack"][0]
    assert result["shape"] == [2, 3]
    if name == "exported.pt2":  # A trace keeps no elements.
        np.testing.assert_allclose(result["data"], model(x).detach(), atol=1e-6)
    assert jitserve.json("bench", name, "-n", 2)["runs"] == 2


def test_state_and_draws_keep_step(jitserve, tmp_path):
    assert jitserve.json("compare", "counter.pt", "-m", "append", 3, *QUICK)["agrees"]
    (tmp_path / "noise.py").write_text("def forward(x):\n    return x + torch.rand_like(x)\n")
    assert jitserve.json("compare", "noise.py", "ones:5", *QUICK)["agrees"]


def test_a_model_may_take_gradients(jitserve, tmp_path):
    body = "return torch.autograd.grad([x.requires_grad_().sin().sum()], [x])[0]"
    (tmp_path / "slope.py").write_text(f"def forward(x):\n    {body}\n")
    assert jitserve.json("compare", "slope.py", "random:5", *QUICK)["agrees"]
    assert torch.is_grad_enabled()


def test_values_beside_tensors_agree(jitserve, tmp_path):
    (tmp_path / "facts.py").write_text("def f(x):\n    return x.device, x.dtype, x.shape, {1: x}\n")
    assert jitserve.json("compare", "facts.py", "ones:2", *QUICK)["agrees"]


def test_it_says_whether_compiled_code_answered(jitserve):
    assert jitserve.json("compare", "mlp.pt", *QUICK)["group_runs"] == 3
    shown = jitserve("compare", "tools.py", "-m", "identity", "ones:2", *QUICK).stdout
    assert "No compiled group answered" in shown


def test_a_mar_is_in_eval_mode_as_when_it_is_served(jitserve, tmp_path):
    archive = make_archive(tmp_path, "packed", nn.Dropout(1.0).train())
    assert jitserve.json("run", archive, "ones:2")["stack"][0]["data"] == [1, 1]
    assert jitserve.json("compare", archive, "ones:2", *QUICK)["agrees"]
    assert jitserve.json("inspect", archive)["warnings"] == []


def test_other_answers_exit_with_1(jitserve, tmp_path):
    (tmp_path / "own.py").write_text("def f(x):\n    return x, torch._standard_gamma(x)\n")
    shown = jitserve("compare", "own.py", "ones:50", *QUICK, code=1).stdout
    assert ["DIFFERS" in line for line in shown.splitlines()[2:4]] == [False, True]
    jitserve("compare", "own.py", "ones:50", "--tolerance", 100, *QUICK)


def test_without_torch_the_cause_is_named(jitserve, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "torch is needed" in jitserve("compare", "mlp.pt", "ones:1x4", code=2).stderr


@pytest.mark.parametrize(
    ("found", "expected", "difference"),
    [
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 3]), 2),
        (np.float32([np.nan]), np.float32([1]), math.inf),
        (np.float32([1]), np.float64([1]), math.inf),
        (np.int64([2**60 + 1]), np.int64([2**60]), 1),
        (np.uint8([0]), np.uint8([3]), 3),
        ([1, 2], [1, 2, 3], math.inf),
        ("a", "b", math.inf),
        (None, None, 0),
    ],
)
def test_differences(found, expected, difference):
    assert differences(found, expected, None)["output"]["difference"] == difference
