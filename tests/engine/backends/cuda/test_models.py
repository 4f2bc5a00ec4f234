"""Whole models follow torch, in as few groups and kernels as they should."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import load
from jitserve.engine.backends.cuda import CudaBackend
from jitserve.engine.backends.cuda.kernels import fits_fused_kernel
from tests.engine import test_architectures as architectures
from tests.engine.backends.cuda.modules import (
    CALLS_TO_REPLAY,
    Encoder,
    Residual,
    assert_agrees,
    norm,
    on_device,
    report_of,
)
from tests.engine.test_hard_cases import CASES, assert_case_follows_torch
from tests.oracle import archive_of, to_numpy


def images(count=2):
    return torch.randn(count, 3, 16, 16)


def sentences(count=2, length=5):
    return torch.randint(1, 20, (count, length)) * (torch.arange(length) < length - 1)


MODELS = pytest.mark.parametrize(("build", "make"), [(Residual, images), (Encoder, sentences)])


@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name, accelerator):
    assert_case_follows_torch(name, [CudaBackend(accelerator)])


@MODELS
def test_any_batch_size_follows_torch(build, make, accelerator):
    method = on_device(model := build())
    for count in (1, 2, 3, 4, 5, 1):
        assert_agrees(method, model, make(count))
    report = report_of(method)
    assert report.unfused == []
    assert [group.backend for group in report.fusion_groups] == ["cuda"] * report.plans


@pytest.mark.parametrize("name", ["resnet", "distilbert", "gpt2"])
def test_a_traced_architecture_is_one_group(name, accelerator):
    network, make_inputs = getattr(architectures, name)()
    model = architectures.Logits(network, list(make_inputs())).eval()
    traced = torch.jit.trace(model, tuple(make_inputs().values()), check_trace=False)
    method = load(archive_of(traced), "cuda").get_method("forward")
    assert_agrees(method, model, *make_inputs().values())
    (group,) = report_of(method).fusion_groups
    assert "aten::_convolution" not in group.operators  # which would ignore the TF32 setting


def test_batch_norm_is_folded(host):
    assert_agrees(on_device(model := Residual()), model, images())
    assert host.last_capture["convolution"] == 2
    assert not any("batch_norm" in kernel for kernel in host.last_capture)


class SharedConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve, self.norm = nn.Conv2d(8, 8, 1), norm(8)

    def forward(self, x):
        h = self.convolve(x)
        return self.norm(h), h.relu(), torch.relu(self.convolve(x * 2) + x[:, :1])


def test_a_result_with_another_user_is_not_fused_away(accelerator):
    assert_agrees(on_device(model := SharedConvolution()), model, torch.randn(2, 8, 4, 4))


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_numpy_answers_where_a_fused_convolution_could_drop_nan(special, host):
    method, x = on_device(model := Residual()), images()
    assert_agrees(method, model, x)
    assert host.last_capture["isnan"] == 1
    (group,) = method.current_plan().find_all("prim::FusionGroup")
    x[0, 0, 3, 3] = special
    assert group.compiled(x.numpy()) is None
    assert np.isnan(method(x.numpy())[0]).all()


@pytest.mark.parametrize("window", [([1, 1], [0, 0], [1, 1]), ([2, 3], [1, 2], [2, 1])])
def test_the_fused_kernel_gets_only_exact_shapes(window):
    x, weight = torch.randn(2, 3, 9, 8), torch.randn(4, 3, 3, 2)
    result = torch.conv2d(x, weight, None, *window)
    assert fits_fused_kernel(x, weight, result, window)
    assert not fits_fused_kernel(x, weight, result[:1], window)
    assert not fits_fused_kernel(x[:, :2], weight, None, window)
    assert not fits_fused_kernel(x[:, :, :2], weight, None, window)


def test_projections_are_merged_and_the_mask_is_converted_once(host):
    assert_agrees(on_device(model := Encoder()), model, sentences())
    assert host.last_capture["addmm"] == len(model.layers)
    assert (host.last_capture["masked_fill_"], host.last_capture["where"]) == (1, 0)


@MODELS
def test_half_precision_is_close_and_keeps_dtypes(build, make, accelerator):
    method, x = on_device(model := build(), precision="float16"), make()
    expected = to_numpy(model(x))
    results = [method(x.numpy()) for _ in range(CALLS_TO_REPLAY)]
    assert results[-1].dtype == np.float32
    assert 1e-6 < np.abs(results[-1] - expected).max() < 1e-2


def recurrence(xs, w):
    h, seen = xs[0] * 0, []
    for t in range(xs.size(0)):
        h = torch.tanh(xs[t] + h @ w)
        seen.append(h @ w)
    return h @ w, torch.stack(seen)


def test_a_counted_loop_is_captured_whole(host):
    method, arguments = on_device(recurrence), (torch.randn(40, 2, 4), torch.eye(4) / 2)
    assert_agrees(method, recurrence, *arguments)
    assert len(report_of(method).fusion_groups) == 1
    assert host.last_capture["tanh"] == 40


def test_half_precision_in_a_loop(accelerator):
    method = on_device(recurrence, precision="float16")
    arguments = torch.randn(40, 2, 4), torch.eye(4) / 2
    results = [method(*to_numpy(arguments)) for _ in range(CALLS_TO_REPLAY)]
    for ours, theirs in zip(results[-1], to_numpy(recurrence(*arguments)), strict=True):
        assert ours.dtype == np.float32
        assert 1e-6 < np.abs(ours - theirs).max() < 1e-2
