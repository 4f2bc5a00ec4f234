import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from .compare import check, check_refused, float_dtypes, randn

IMAGE_FILTERS = [
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
    "_upsample_lanczos2d_aa",
]
RANKS = {
    **dict.fromkeys(IMAGE_FILTERS, 2),
    "upsample_linear1d": 1,
    "upsample_trilinear3d": 3,
    **{f"upsample_nearest{rank}d": rank for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": rank for rank in (1, 2, 3)},
}


@pytest.mark.parametrize("name", RANKS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_any_size_or_factor(name, data):
    def per_axis(values):
        return data.draw(st.lists(values, min_size=RANKS[name], max_size=RANKS[name]))

    x = randn(2, 2, *per_axis(st.integers(5, 14)))
    alignment = [] if "nearest" in name else [data.draw(st.booleans())]
    smallest = 2 if name.endswith("_aa") else 1  # torch's antialiasing is wrong for one column
    check(name, x, per_axis(st.integers(smallest, 25)), *alignment, None)
    check(
        name, x, None, *alignment, per_axis(st.sampled_from([0.4, 0.6, 1.0, 1.05, 1.7, 2.0, 2.1]))
    )


@pytest.mark.parametrize("name", IMAGE_FILTERS)
@pytest.mark.parametrize("size", [[4, 5], [9, 30], [20, 13], [2, 2]])
def test_bytes_round_as_in_torch(name, size):
    check(name, (randn(1, 3, 9, 13) * 90 + 128).clamp(0, 255).to(torch.uint8), size, False, None)


@float_dtypes
def test_keeps_the_dtype(dtype):
    check("upsample_bilinear2d", randn(1, 2, 3, 4, dtype=dtype), [5, 7], False)
    check("upsample_nearest2d", randn(1, 2, 3, 4, dtype=dtype), [5, 7])


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize(("size", "factor"), [(7, None), ([3, 8], None), (None, [1.7, 2.0])])
@pytest.mark.parametrize("recompute", [None, False])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_old_interpolate(mode, size, factor, recompute):
    check("__interpolate", randn(1, 2, 4, 5), size, factor, mode, None, recompute)


@pytest.mark.parametrize("name", ["__upsample", "__upsample_nearest", "__upsample_bilinear"])
def test_old_upsample(name):
    check(name, randn(1, 2, 4, 5), [3, 8], None)
    check(name, randn(1, 2, 4, 5), 6, None)


def test_refusals():
    check_refused("upsample_nearest2d", randn(1, 4, 4), [2, 2], match="4D")
    check_refused("upsample_nearest2d", randn(1, 1, 4, 4), [0, 2], match="can't interpolate")
    check_refused("upsample_nearest2d", randn(1, 1, 4, 4), [2, 2], [1.0, 1.0], match="exactly one")


@pytest.mark.parametrize("name", IMAGE_FILTERS)
@pytest.mark.parametrize("size", [[37, 50], [150, 131]])
def test_large_images(name, size):
    image = randn(2, 3, 90, 120)
    check(name, image, size, False)
    if name.endswith("_aa"):
        check(name, (image.sigmoid() * 255).byte(), size, False)


def test_a_nan_in_a_large_image_stays_local():
    image = randn(1, 3, 90, 120).clone()
    image[0, 1, 40, 40] = torch.nan
    check("upsample_bilinear2d", image, [180, 240], False)
