"""Resizing with wide filters and of bytes, and `grid_sample`, compiled and against torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.engine.groups import Calls, floats
from tests.engine.prims.rules import assert_lowers
from tests.oracle import assert_same

FILTERS = {
    "upsample_bilinear2d": ("bilinear", False),
    "upsample_bicubic2d": ("bicubic", False),
    "_upsample_bilinear2d_aa": ("bilinear", True),
    "_upsample_bicubic2d_aa": ("bicubic", True),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("upsample_bicubic2d", ([13, 5], True)),
        ("_upsample_bilinear2d_aa", (None, False, [0.5, 1.3])),
    ],
)
def test_floats(name, options):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, *options), floats(2, 3, 9, 8))


@pytest.mark.parametrize("name", FILTERS)
def test_one_group_gives_torchs_bytes_for_pictures_of_many_sizes(name):
    draw, (mode, antialias) = np.random.default_rng(0), FILTERS[name]
    sizes = [(50, 131), (51, 132), (97, 333), (72, 80), (48, 120), (240, 1000)]
    pictures = [draw.choice(np.uint8([0, 255, 7, 128]), (1, 3, *size)) for size in sizes]
    program = Calls(lambda aten, x: getattr(aten, name)(x, [24, 40], False), pictures[0])
    static, dynamic = program.compile(), program.compile(dynamic=True)
    for fused, x in [(static, pictures[0]), *((dynamic, x) for x in pictures)]:
        expected = F.interpolate(torch.from_numpy(x), (24, 40), mode=mode, antialias=antialias)
        np.testing.assert_array_equal(*fused(x), expected.numpy())


@pytest.mark.parametrize(
    ("mode", "padding", "shape"),
    [(2, 0, (9, 8)), (2, 1, (9, 8)), (2, 2, (1, 3)), (0, 2, (3, 4, 5))],
)
def test_grid_sample_far_beyond_the_edges(mode, padding, shape):
    x, grid = floats(2, 3, *shape), 2 * floats(2, *[6] * len(shape), len(shape))
    corners = len(shape) == 2
    program = Calls(lambda aten, *xs: aten.grid_sampler(*xs, mode, padding, corners), x, grid)
    expected = torch.grid_sampler(*map(torch.from_numpy, (x, grid)), mode, padding, corners)
    assert_same(program.compile()(x, grid), [expected])
