import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from .compare import check, check_refused, float_dtypes, randn, ranks


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 3), st.booleans(), st.booleans())
def test_any_geometry(data, rank, ceil_mode, count_padding):
    def per_axis(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    x = randn(*data.draw(st.sampled_from([(2,), (1, 2)])), *per_axis(5, 8)).round()  # with ties
    kernel, stride, dilation = per_axis(1, 3), per_axis(1, 4), per_axis(1, 2)
    padding = [data.draw(st.integers(0, size // 2)) for size in kernel]
    check(f"max_pool{rank}d", x, kernel, stride, padding, dilation, ceil_mode)
    check(f"max_pool{rank}d_with_indices", x, kernel, stride, padding, dilation, ceil_mode)
    check(f"avg_pool{rank}d", x, kernel, stride, padding, ceil_mode, count_padding)


@ranks
@pytest.mark.parametrize("size", [1, 3, 4, 11])
def test_adaptive(rank, size):
    x = randn(2, 3, *[8, 5, 7][:rank])
    check(f"adaptive_avg_pool{rank}d", x, [size] * rank)
    check(f"adaptive_max_pool{rank}d", x.round(), [size] * rank)


@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
def test_special_values(special):
    x = randn(1, 1, 6, 6).where(randn(6, 6) > 0.5, special)
    check("max_pool2d", x, [3, 3], [2, 2], [1, 1])
    check("max_pool2d_with_indices", x, [3, 3], [2, 2], [1, 1])
    check("adaptive_max_pool2d", x, [4, 4])
    check("adaptive_avg_pool2d", x, [4, 4])


@float_dtypes
def test_keeps_the_dtype(dtype):
    x = randn(1, 2, 6, 6, dtype=dtype)
    for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d"):
        check(name, x, [2, 2])


def test_integers():
    x = (randn(1, 2, 5, 5) * 9).long()
    check("max_pool2d", x - 100, [3, 3], [1, 1], [1, 1])
    check("avg_pool2d", x, [2, 2])
    check("avg_pool2d", x, [2, 2], [1, 1], [1, 1], False, True, -3)


@pytest.mark.parametrize("rank", [2, 3])
def test_unpool(rank):
    pool = getattr(torch.ops.aten, f"max_pool{rank}d_with_indices")
    geometry = [[2] * 3, [0] * 3] if rank == 3 else []
    pooled = pool(randn(2, 2, *[4] * rank), [2] * rank)
    check(f"max_unpool{rank}d", *pooled, [4] * rank, *geometry)
    check_refused(f"max_unpool{rank}d", *pooled, [3] * rank, *geometry, match="invalid max index")


def test_refusals():
    check_refused("max_pool2d", randn(1, 4, 4), [2, 2], [1, 1], [2, 2], match="at most half")
    check_refused("max_pool2d", randn(1, 2, 2), [3, 3], match="can't be greater")
    check_refused("avg_pool2d", randn(4, 4), [2, 2], match="3D or 4D")
    check_refused("adaptive_avg_pool2d", randn(1, 1, 0, 4), [2, 2], match="non-empty")
