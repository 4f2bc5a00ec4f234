"""Whole models follow torch, in as few groups and kernels as they should."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import load
from jitserve.engine.backends.cuda import CudaBackend
from tests.engine import test_architectures as architectures
from tests.engine.backends.cuda.modules import (
    CALLS_TO_REPLAY,
    Encoder,
    Residual,
    assert_agrees,
    assert_answered,
    norm,
    on_device,
    report_of,
)
from tests.engine.test_hard_cases import CASES, assert_case_follows_torch
from tests.oracle import archive_of, assert_same, to_numpy


def images(count=2):
    return torch.randn(count, 3, 16, 16)


def sentences(count=2, length=5):
    return torch.randint(1, 20, (count, length)) * (torch.arange(length) < length - 1)


MODELS = pytest.mark.parametrize(("build", "make"), [(Residual, images), (Encoder, sentences)])


@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name, accelerator):
    assert_case_follows_torch(name, CudaBackend(accelerator))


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
    assert (group.runs, group.declines) == (CALLS_TO_REPLAY - 1, 0)


def test_batch_norm_is_folded(host):
    assert_agrees(on_device(model := Residual()), model, images())
    assert host.last_capture["convolution"] == 2
    assert host.last_capture["formula"] == 2  # the stem's bias with its ReLU, and the head's bias
    assert not {"constant_pad_nd", "amax"} & host.last_capture.keys()


def test_a_capped_relu_shares_a_kernel_with_its_bias(host):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU6())
    assert_agrees(on_device(model), model, 9 * torch.randn(2, 8, 4, 4))
    assert host.last_capture == {"convolution": 1, "formula": 1}


class Shifted(nn.Conv2d):
    def __init__(self, shift):
        super().__init__(8, 8, 1, bias=False)
        self.register_buffer("shift", shift)

    def forward(self, x):
        return self._conv_forward(x, self.weight, None) + self.shift


@pytest.mark.parametrize("shift", [torch.full((4, 4), 4097.0), torch.full((8, 1, 1), 1e5)])
def test_half_precision_leaves_what_is_no_small_bias_in_float32(shift, accelerator):
    method = on_device(model := Shifted(shift), precision="float16")
    x = torch.randn(2, 8, 4, 4)
    *_, result = (method(x.numpy()) for _ in range(CALLS_TO_REPLAY))
    assert np.abs(result - to_numpy(model(x))).max() < 0.02
    assert_answered(method)


def sum_of_sums(x, a, b):
    return torch.relu(x + (a + b))


def test_a_relu_of_sums_that_are_no_convolution_s(accelerator):
    method = on_device(sum_of_sums)
    assert_agrees(method, sum_of_sums, torch.randn(2, 3, 4, 5), *torch.randn(2, 5))
    assert_answered(method)


def test_the_caller_s_autocast_changes_nothing(accelerator):
    method = on_device(model := nn.Sequential(nn.Linear(8, 8), nn.Tanh()))
    expected = model(x := torch.randn(4, 8))
    with torch.autocast(accelerator.device.type):
        for _ in range(CALLS_TO_REPLAY):
            assert_same(method(x.numpy()), expected)
    assert_answered(method, CALLS_TO_REPLAY - 1)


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
    assert host.last_capture["sum"] == 1
    x[0, 0, 3, 3] = special
    assert np.isnan(method(x.numpy())[0]).all()
    (group,) = report_of(method).fusion_groups
    assert group.last_decline == "the input of a fused convolution is not finite"


def test_projections_are_merged_and_the_mask_is_converted_once(host):
    assert_agrees(on_device(model := Encoder()), model, sentences())
    assert host.last_capture["mm"] == len(model.layers)
    assert host.last_capture["formula"] == 1 + 2 * len(model.layers)  # a bias and a residual each


@MODELS
def test_half_precision_is_close_and_keeps_dtypes(build, make, accelerator):
    method, x = on_device(model := build(), precision="float16"), make()
    expected = to_numpy(model(x))
    results = [method(x.numpy()) for _ in range(CALLS_TO_REPLAY)]
    assert results[-1].dtype == np.float32
    assert 1e-6 < np.abs(results[-1] - expected).max() < 1e-2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision_is_not_widened(dtype, host):
    layers = nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU()
    model = nn.Sequential(*layers).to(dtype)
    assert_agrees(on_device(model), model, torch.randn(4, 8).to(dtype))
    assert (host.last_capture["addmm"], host.last_capture.total()) == (2, len(layers))


def test_a_recurrent_layer_is_one_group(accelerator):
    model = nn.Sequential(nn.LSTM(4, 6, 2, bidirectional=True)).eval()
    traced = torch.jit.trace(model, torch.randn(5, 2, 4))
    method = load(archive_of(traced), "cuda").get_method("forward")
    for steps in (5, 3, 7, 9):
        assert_agrees(method, model, torch.randn(steps, 2, 4))
    assert_answered(method, 3 * CALLS_TO_REPLAY)
    assert report_of(method).unfused == []


def doubled(x):
    return x * 2


def test_a_result_is_laid_out_as_its_input(accelerator):
    method, x = on_device(doubled), torch.randn(2, 3, 4)
    for given in (x.permute(2, 0, 1), x.permute(2, 0, 1).contiguous()):
        assert_agrees(method, doubled, given)
        assert method(given.numpy()).strides == doubled(given).numpy().strides
    assert_answered(method, CALLS_TO_REPLAY)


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
    assert host.last_capture["formula"] == 1 + 40


def test_half_precision_in_a_loop(accelerator):
    method = on_device(recurrence, precision="float16")
    arguments = torch.randn(40, 2, 4), torch.eye(4) / 2
    results = [method(*to_numpy(arguments)) for _ in range(CALLS_TO_REPLAY)]
    for ours, theirs in zip(results[-1], to_numpy(recurrence(*arguments)), strict=True):
        assert ours.dtype == np.float32
        assert 1e-6 < np.abs(ours - theirs).max() < 1e-2
