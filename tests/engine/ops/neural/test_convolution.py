import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jitserve.engine.errors import LimitError
from jitserve.engine.ops.neural import convolution
from tests.oracle import to_numpy

from .compare import check, check_refused, float_dtypes, randn, ranks, run


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_any_geometry(data, rank, groups, transposed):
    def per_axis(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    batch, inputs, outputs = (data.draw(st.integers(1, 2)) for _ in range(3))
    kernel, stride, dilation = per_axis(1, 3), per_axis(1, 3), per_axis(1, 2)
    extra = [data.draw(st.integers(0, step - 1)) * transposed for step in stride]
    x, bias = randn(batch, groups * inputs, *per_axis(5, 7)), randn(groups * outputs)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    geometry = stride, per_axis(0, 2), dilation, transposed, extra, groups
    check("convolution", x, randn(*channels, *kernel), bias, *geometry)


@ranks
@pytest.mark.parametrize("batch", [(), (0,), (2,)])
@pytest.mark.parametrize("padding", ["same", "valid", [1]])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_named_forms(rank, batch, padding):
    x, weight = randn(*batch, 2, *[6] * rank), randn(2, 2, *[4, 3, 2][:rank])
    check(f"conv{rank}d", x, weight, None, [1], padding)
    check(f"conv_transpose{rank}d", x, weight, randn(2), [2], [1], [1])


@pytest.mark.parametrize("flags", [3, 4])
def test_traced_forms(flags):
    geometry = [1, 1], [1, 0], [1, 1], False, [0, 0], 1
    check("_convolution", randn(1, 2, 4, 4), randn(3, 2, 3, 3), None, *geometry, *[False] * flags)


def test_time_batch_channel_form():
    check("conv_tbc", randn(7, 2, 3), randn(3, 3, 4), randn(4), 1)


def test_long_transposed_kernel():
    check("conv_transpose1d", randn(2, 3, 4), randn(3, 1, 64), None, [16])


@float_dtypes
def test_keeps_the_dtype(dtype):
    check("conv2d", randn(1, 3, 5, 5, dtype=dtype), randn(2, 3, 3, 3, dtype=dtype))


def test_large_integers_stay_exact():
    check("conv1d", torch.tensor([[[2**60 + 1, 2, 3]]]), torch.tensor([[[1, -1]]]))


@pytest.mark.parametrize("tile", [1, 300, 2000])
def test_tiles_cover_the_output(monkeypatch, tile):
    monkeypatch.setattr(convolution, "_TILE_ELEMENTS", tile)
    check("conv2d", randn(5, 2, 7, 6), randn(4, 2, 3, 3), randn(4), [1], [1])


def test_channels_last_stays_so():
    result = check("conv2d", randn(2, 5, 5, 3).permute(0, 3, 1, 2), randn(4, 3, 3, 3))
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((randn(1, 4, 5, 5), randn(2, 3, 3, 3)), "to have 3 channels"),
        ((randn(1, 3, 2, 2), randn(2, 3, 3, 3)), "can't be greater"),
        ((randn(1, 3, 5, 5).double(), randn(2, 3, 3, 3)), "same dtype"),
        ((randn(1, 3, 5, 5), randn(2, 3, 3, 3), randn(3)), "bias"),
        ((randn(1, 3, 5, 5), randn(2, 3, 3, 3), None, [0]), "stride"),
        ((randn(1, 3, 5, 5), randn(2, 3, 3, 3), None, [2], "same"), "strided"),
        ((randn(5, 5), randn(2, 3, 3, 3)), "3D or 4D"),
    ],
)
def test_refusals(arguments, message):
    check_refused("conv2d", *arguments, match=message)


def test_huge_padding_meets_the_limit():
    with pytest.raises(LimitError):
        run("conv2d", *to_numpy((randn(1, 1, 1, 1), randn(1, 1, 1, 1))), None, [1], [10**6])
