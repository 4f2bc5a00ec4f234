import pytest
import torch

from .compare import check, check_refused, randn


@pytest.mark.parametrize("factor", [1, 2, 3])
@pytest.mark.parametrize("leading", [(), (2,), (2, 1)])
def test_pixel_shuffles(leading, factor):
    check("pixel_shuffle", randn(*leading, 36, 2, 3), factor)
    check("pixel_unshuffle", randn(*leading, 2, 6, 12), factor)


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_channel_shuffle(groups):
    check("channel_shuffle", randn(2, 6, 3, 2), groups)


def test_shuffles_need_divisible_sizes():
    check_refused("pixel_shuffle", randn(1, 6, 2, 2), 2, match="shape")


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "window",
    [
        ([1, 1], [1, 1], [0, 0], [1, 1]),
        ([2, 3], [2, 1], [1, 2], [1, 3]),
        ([5, 5], [1, 1], [0, 0], [1, 1]),
    ],
)
def test_unfold_and_fold(batch, window):
    columns = check("im2col", randn(*batch, 2, 6, 7), *window)
    check("col2im", torch.from_numpy(columns), [6, 7], *window)
    check_refused("col2im", torch.from_numpy(columns), [9, 9], *window, match="blocks")
