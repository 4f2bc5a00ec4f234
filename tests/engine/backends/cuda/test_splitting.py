"""A large float32 layer runs on bfloat16 pieces, and loses nothing by it."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.engine.backends.cuda.modules import (
    CALLS_TO_REPLAY,
    assert_agrees,
    assert_answered,
    on_device,
)
from tests.engine.groups import SPECIAL

WIDTH = 512


def layer(weight):
    linear = nn.Linear(WIDTH, WIDTH, bias=False)
    linear.weight.data = weight
    return linear


def replayed(model, x):
    method = on_device(model)
    *_, result = (method(x.numpy()) for _ in range(CALLS_TO_REPLAY))
    assert_answered(method, CALLS_TO_REPLAY - 1)
    return result


def is_split(host):
    return any(weight.dtype == torch.bfloat16 for weight in host.weights.values())


@pytest.mark.parametrize(
    ("rows", "setting", "options", "expected"),
    [
        (WIDTH, "ieee", {}, True),
        (8, "ieee", {}, False),
        (WIDTH, "tf32", {}, False),
        (WIDTH, "ieee", {"precision": "float16"}, False),
    ],
)
def test_which_layers_are_split(rows, setting, options, expected, host, matmul_settings):
    matmul_settings.fp32_precision = setting
    method = on_device(layer(torch.eye(WIDTH)), **options)
    for _ in range(CALLS_TO_REPLAY):
        method(np.ones((rows, WIDTH), np.float32))
    assert is_split(host) == expected


def test_an_activation_and_the_next_split_share_a_kernel(host):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), layer(torch.eye(WIDTH)))
    assert_agrees(on_device(model), model, torch.randn(2, WIDTH // 2, WIDTH))
    assert host.last_capture == {"formula": 2, "mm": 2}


def test_every_bit_of_both_factors_counts(accelerator):
    values = torch.randn(WIDTH, WIDTH) * 10.0 ** torch.randint(-25, 37, (WIDTH, WIDTH))
    values[0, 0] = torch.finfo(torch.float32).min
    np.testing.assert_array_equal(replayed(layer(torch.eye(WIDTH)), values), values)
    np.testing.assert_array_equal(replayed(layer(values), torch.eye(WIDTH)), values.T)


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_sums_are_about_as_close_as_those_of_float32(draw, accelerator):
    x, weight = draw(2, WIDTH, WIDTH)
    exact = (x.double() @ weight.double().T).numpy()
    assert np.linalg.norm(replayed(layer(weight), x) - exact) < 2e-6 * np.linalg.norm(exact)


def test_infinities_and_nan_go_where_torch_s_do(accelerator):
    x, weight = torch.randn(2, WIDTH, WIDTH)
    x[: len(SPECIAL), 3], weight[:8, 3] = torch.tensor(SPECIAL), torch.arange(8) - 3
    weight[9, 5], x[:4, 5] = torch.inf, torch.arange(4)
    assert_agrees(method := on_device(model := layer(weight)), model, x)
    assert_answered(method)
