import pytest
import torch

from .compare import check, check_refused, randn

alignments = pytest.mark.parametrize("align_corners", [False, True])
paddings = pytest.mark.parametrize("padding", [0, 1, 2], ids=["zeros", "border", "reflection"])


@alignments
@paddings
@pytest.mark.parametrize("mode", [0, 1, 2], ids=["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("size", [(4, 5), (1, 3)])
def test_images(size, mode, padding, align_corners):
    check("grid_sampler", randn(2, 3, *size), randn(2, 6, 7, 2) * 2, mode, padding, align_corners)


@alignments
@paddings
@pytest.mark.parametrize("mode", [0, 1], ids=["trilinear", "nearest"])
def test_volumes(mode, padding, align_corners):
    check("grid_sampler", randn(2, 2, 3, 4, 5), randn(2, 3, 2, 4, 3), mode, padding, align_corners)


@paddings
def test_a_cubic_filter_does_not_hide_a_point_that_is_not_finite(padding):
    grid = torch.tensor([[[[torch.nan, 0], [0.3, torch.inf], [0.1, 0.2]]]])
    check("grid_sampler", randn(1, 2, 4, 5), grid, 2, padding, False)


def test_points_outside_do_not_read_the_border():
    check("grid_sampler", torch.full((1, 1, 2, 2), torch.inf), randn(1, 2, 2, 2) + 9, 0, 0, False)


@alignments
@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 1, 3], [2, 1, 2, 3, 4]])
def test_affine_grid(size, align_corners):
    rank = len(size) - 2
    check("affine_grid_generator", randn(2, rank, rank + 1), size, align_corners)


def test_batches_must_agree():
    check_refused("grid_sampler", randn(2, 1, 3, 3), randn(1, 2, 2, 2), 0, 0, True, match="grid")


@pytest.mark.parametrize(("images", "channels", "side"), [(2, 3, 100), (40, 16, 12), (0, 9, 2)])
def test_many_points_and_many_channels(images, channels, side):
    check("grid_sampler", randn(images, channels, 6, 7), randn(images, side, side, 2), 0, 0, False)
