"""What only a real GPU can show. The other tests that take `accelerator` run on it too."""

import gc

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import DeviceError, set_fusion_strategy
from tests.engine.backends.cuda.modules import CALLS_TO_REPLAY, assert_agrees, on_device
from tests.oracle import assert_same

pytestmark = pytest.mark.usefixtures("card")


def test_products_follow_torch_under_each_tf32_setting(matmul_settings):
    method, x = on_device(model := nn.Linear(512, 512)), torch.randn(256, 512)
    for setting in ("ieee", "tf32", "ieee"):
        matmul_settings.fp32_precision = setting
        results = [method(x.numpy()) for _ in range(CALLS_TO_REPLAY)]
        assert_same(results[-1], model.cuda()(x.cuda()).cpu())


def test_a_capture_outlives_the_others():
    model, x = nn.Linear(4096, 64), torch.randn(8, 4096)
    methods = [on_device(model) for _ in range(3)]
    for method in methods:
        assert_agrees(method, model, x)
    del methods[::2], method
    gc.collect()
    assert_agrees(methods[0], model, x)
    torch.cuda.empty_cache()
    assert_agrees(methods[0], model, x)


def test_a_fused_convolution_ignores_what_its_memory_held():
    model, x = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU()), torch.randn(1, 64, 32, 32)
    method, poison = on_device(model), on_device(nn.Tanh())
    for _ in range(CALLS_TO_REPLAY):
        poison(np.full(x.shape, np.nan, np.float32))
    assert_agrees(method, model, x)


def outer_sum(x):
    return (x[:, None] * x[None]).sum()


def test_a_call_too_large_for_the_card_fails_alone():
    set_fusion_strategy([("DYNAMIC", 1)])
    method = on_device(outer_sum)
    assert_agrees(method, outer_sum, torch.rand(4))
    with pytest.raises(DeviceError, match="out of memory"):
        method(np.ones(1 << 20, np.float32))
    assert_agrees(method, outer_sum, torch.rand(4))
