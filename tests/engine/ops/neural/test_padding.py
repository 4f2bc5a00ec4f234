import pytest

from .compare import check, check_refused, randn


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("pad", [[0, 0], [2, 3], [-1, 2], [1, -2, 0, 3], [1, 2, 2, 1, -1, 1]])
@pytest.mark.parametrize("leading", [(2,), (2, 3)])
def test_modes(mode, pad, leading):
    check("pad", randn(*leading, *[5, 4, 6][: len(pad) // 2]), pad, mode)


def test_constant_takes_the_tensors_dtype():
    check("pad", randn(2, 3).long(), [1, 1, 2, 0], "constant", 2.7)
    check("pad", randn(3) > 0, [1, 1], "constant", 1.0)
    check("constant_pad_nd", randn(), [], 1)


def test_refusals():
    check_refused("pad", randn(1, 3), [3, 0], "reflect", match="less than")
    check_refused("pad", randn(1, 3), [4, 0], "circular", match="more than once")
    check_refused("pad", randn(3), [1, 1, 1, 1], match="does not fit")
    check_refused("pad", randn(3), [-4, 2], match="crops")
    check_refused("pad", randn(1, 3), [1, 1], "mirror", match="mirror")
