import numpy as np
import pytest
import torch

from tests.oracle import to_numpy

from .compare import both_forms, check, check_refused, float_dtypes, randn, run

NAME = "scaled_dot_product_attention"
QUERY, KEY, VALUE = randn(2, 4, 3, 8), randn(2, 4, 5, 8), randn(2, 4, 5, 6)
ALLOWED = torch.ones(3, 5, dtype=torch.bool).tril(-1)  # the first query may see no key
BIAS = randn(2, 1, 3, 5).masked_fill(~ALLOWED, -torch.inf)


@both_forms
@pytest.mark.parametrize("mask", [None, ALLOWED, BIAS], ids=["none", "flags", "bias"])
@pytest.mark.parametrize("scale", [None, 0.9])
def test_masks(mask, scale, decomposed):
    check(NAME, QUERY, KEY, VALUE, mask, scale=scale, decomposed=decomposed)


@both_forms
def test_the_lowest_float_masks_softly(decomposed):
    bias = torch.zeros(3, 5).masked_fill(~ALLOWED, torch.finfo(torch.float32).min)
    check(NAME, QUERY, KEY, VALUE, bias, decomposed=decomposed)


@both_forms
@float_dtypes
def test_causal(dtype, decomposed):
    operands = (x.to(dtype) for x in (QUERY, KEY, VALUE))
    check(NAME, *operands, is_causal=True, decomposed=decomposed)


@both_forms
def test_shared_heads(decomposed):
    check(NAME, QUERY, KEY[:, :2], VALUE[:, :2], enable_gqa=True, decomposed=decomposed)
    check(NAME, QUERY, KEY[:1, :1], VALUE[:1, :1], decomposed=decomposed)


def test_no_keys():
    check(NAME, QUERY, KEY[:, :, :0], VALUE[:, :, :0])


def test_dropout_drops_whole_weights():
    ones = np.ones((1, 400, 1), np.float32)
    assert set(run(NAME, ones, ones[:, :1], ones[:, :1], None, 0.5).ravel()) == {0, 2}


def test_refusals():
    check_refused(NAME, QUERY, KEY.double(), VALUE, match="same dtype")
    check_refused(NAME, QUERY, KEY, VALUE, ALLOWED.long(), match="attn_mask")


def test_nan_spreads_along_its_query_only():
    query = QUERY.clone()
    query[0, 0, 1, 2] = torch.nan
    is_nan = np.isnan(run(NAME, *to_numpy((query, KEY, VALUE))))
    assert is_nan[0, 0, 1].all()
    assert is_nan.sum() == VALUE.shape[-1]
