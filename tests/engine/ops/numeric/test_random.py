import numpy as np
import pytest
import torch

from jitserve.engine import compile_source
from jitserve.engine.ops.dispatch import aten
from jitserve.engine.ops.numeric.random import manual_seed
from tests.oracle import assert_same, to_numpy

from ..structure.calls import T, assert_agrees, assert_both_refuse, call, each, rand


@each(
    call("rand", [3, 5]),
    call("rand", [5], dtype=7),
    call("rand", [5], dtype=5),
    call("randn", [5]),
    call("randn", [4, 8]),
    call("randn", [37], dtype=7),
    call("randn_like", rand(20, dtype=torch.complex64)),
    call("randint", -3, 9, [20]),
    call("randint", 2**40, [4]),
    call("randperm", 0),
    call("randperm", 500),
    call("bernoulli", torch.full([40], 0.3)),
    call("normal", rand(20), 2.0),
    call("uniform_", rand(7), -2.0, 3.0),
    call("multinomial", rand(3, 6).abs(), 8, True),
    call("multinomial", rand(3, 6).abs(), 2),
)
def test_a_seed_gives_torchs_numbers(case):
    name, args, _ = case
    manual_seed(11)
    torch.manual_seed(11)
    for _ in range(2):
        theirs = getattr(torch.ops.aten, name)(*args, **case[2])
        assert_same(getattr(aten, name)(*to_numpy(args), **case[2]), theirs)


def test_a_model_that_seeds_itself_leaves_the_process_generator_alone():
    module = compile_source("def f():\n    torch.manual_seed(3)\n    return torch.rand(4)\n")
    manual_seed(5)
    assert_same(module.get_method("f")(), torch.rand(4, generator=torch.manual_seed(3)))
    assert_same(aten.rand([4]), torch.rand(4, generator=torch.manual_seed(5)))


@each(
    call("dropout", rand(3), 0.5, False),
    call("dropout", rand(3), 0.0, True),
    call("dropout", rand(3), 1.0, True),
    call("feature_alpha_dropout", rand(2, 3), 0.5, False),
    call("rrelu", rand(5)),
)
def test_dropout_that_draws_nothing(case):
    assert_agrees(case)


@each(
    call("dropout", rand(3), 1.5, False),
    call("randint", 3, 3, [2]),
    call("bernoulli", T([1.5])),
    call("multinomial", T([0.0, 0.0]), 1),
    call("multinomial", T([1.0, 1.0]), 3),
)
def test_both_refuse(case):
    assert_both_refuse(case)


def test_dropout_scales_what_it_keeps():
    manual_seed(0)
    dropped = aten.dropout(np.ones(20_000, np.float32), 0.75, True)
    assert set(dropped.tolist()) == {0.0, 4.0}
    assert dropped.mean() == pytest.approx(1, abs=0.05)


def test_feature_dropout_drops_whole_channels():
    manual_seed(0)
    dropped = aten.feature_dropout(np.ones((4, 8, 5), np.float32), 0.5, True)
    assert set(dropped.sum(-1).ravel().tolist()) == {0.0, 10.0}


def test_alpha_dropout_keeps_mean_and_variance():
    manual_seed(0)
    dropped = aten.alpha_dropout(aten.randn([50_000]), 0.3, True)
    assert (dropped.mean(), dropped.var()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        ("torch._standard_gamma(x * 3)", 3, 3),
        ("torch._standard_gamma(x * 0.5)", 0.5, 0.5),
        ("torch.poisson(x * 4)", 4, 4),
        ("torch.binomial(x * 10, x * 0.2)", 2, 1.6),
        ("torch._sample_dirichlet(x)[:, 0]", 0.5, 1 / 12),
    ],
)
def test_distributions_have_their_moments(draw, mean, variance):
    module = compile_source(f"def forward(x):\n    torch.manual_seed(1)\n    return {draw}")
    samples = module(np.ones((40_000, 2), np.float32))
    assert samples.dtype == np.float32
    assert (samples.mean(), samples.var()) == pytest.approx((mean, variance), rel=0.04)
