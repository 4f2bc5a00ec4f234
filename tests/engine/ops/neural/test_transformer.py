import pytest
import torch
from torch import nn

from tests.oracle import assert_archive_follows_torch

from .compare import check, check_refused, randn

X = randn(3, 5, 8)
IS_PADDING = torch.arange(5) >= torch.tensor([[4], [2], [3]])
IS_FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)
MASKS = [(None, None), (IS_FUTURE, 0), (IS_PADDING, 1), (randn(3, 2, 5, 5) > 0, 2)]


@pytest.mark.parametrize(("mask", "mask_type"), MASKS)
@pytest.mark.parametrize(("need_weights", "average"), [(False, True), (True, True), (True, False)])
def test_multi_head_attention(mask, mask_type, need_weights, average):
    projections = randn(24, 8), randn(24), randn(8, 8), randn(8)
    options = mask, need_weights, average, mask_type
    check("_native_multi_head_attention", X, -X, X * 2, 8, 2, *projections, *options)


def encoder(**options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=not options).eval()


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_scripted_encoder_takes_the_fast_path(options):
    with_gap, with_nothing = IS_PADDING.clone(), IS_PADDING.clone()
    with_gap[0, 1], with_nothing[1] = True, True
    paddings = [(X, None, padding) for padding in (IS_PADDING, with_gap, with_nothing)]
    calls = [(X,), (X, IS_FUTURE), (X, IS_FUTURE, IS_PADDING), *paddings]
    assert_archive_follows_torch(torch.jit.script(encoder(**options)), *calls)


def test_nesting_needs_the_padding_at_the_end():
    check_refused("_nested_tensor_from_mask", X, IS_PADDING, match="left-aligned")
