"""Views, joins and padding, in dynamic groups so that their size arithmetic is tested too."""

import pytest

from tests.engine.groups import Script, floats

OTHER_SHAPES = [(3, 9, 8)], [(5, 7, 20)]


@pytest.mark.parametrize(
    "expression",
    [
        "x.reshape(-1, x.size(2)), x.transpose(0, 1).reshape(x.size(1), -1), x.flatten(1)",
        "x.permute(2, 0, 1).unsqueeze(1).squeeze(1), x[0].t(), x.flip([0, 2])",
        "x[:, 1:-1, ::3], x[-1, :, -3:], x[:, -50:50], x.narrow(2, -4, 3)",
        "x[:, :1].expand(2, -1, 4, -1), x.unfold(2, 3, 2), x.repeat(2, 1, 1, 3)",
        "torch.cat([x, x[:, :2] * 2, x], 1), torch.stack([x, -x], 3)",
        "torch.constant_pad_nd(x, [2, -1, 0, 3], 1.5), torch.constant_pad_nd(x, [-1, -2])",
        "torch.reflection_pad1d(x, [3, 2]), torch.replication_pad2d(x, [0, 4, 2, -1])",
    ],
)
def test_agrees_with_the_kernels(expression):
    script = Script(expression, x=floats(2, 6, 10))
    script.check()
    script.check(*OTHER_SHAPES)


def test_pieces():
    body = """
        a, b, c = (x + 1).chunk(3, 2)
        d, e = x.split([1, x.size(1) - 1], 1)
        f, g = x[:2].unbind(0)
        return a * 2, b, c, d + e, f - g
    """
    Script(body, x=floats(2, 6, 10)).check(*OTHER_SHAPES, [(2, 6, 2)], [(1, 6, 10)])


@pytest.mark.parametrize(
    "rest",
    [
        "torch.cat([y, y * y])[x.size(0):].softmax(1)",
        "torch.cat([y, y * x.cumsum(0).cumsum(1)])[x.size(0):] * 2",
    ],
)
def test_a_kernel_reads_one_part_of_a_concatenation_and_makes_another(rest):
    Script(f"y = x + 1\nreturn {rest}", x=floats(6, 40)).check([(7, 50)])


def test_a_convolution_of_constants_that_is_too_large_to_keep_is_padded():
    constants = {"row": floats(600), "w": floats(16, 1, 3, 3)}
    body = "torch.conv2d(row.expand(1, 1, 600, 600), w, None, [1, 1], [1, 1]) + x"
    Script(body, constants, x=floats(1)).check()


def test_cat_promotes():
    Script("torch.cat([x, x > 0, x.double()])", x=floats(3, 2)).check()


def test_an_index_that_is_an_input():
    script = Script("x[i] * 2", x=floats(5, 9), i=1)
    compiled = script.compile(dynamic=True, depth=2)
    for index in (1, 0, 4, 5, -1, -5, -6, 2**62, -(2**63)):
        compiled.assert_answers(floats(5, 9), index)


def test_sizes_that_the_kernels_refuse():
    body = "x.reshape(4, -1), torch.reflection_pad1d(x, [2, 0]), torch.cat([x, y])"
    Script(body, x=floats(2, 6), y=floats(1, 6)).check(
        [(4, 3), (2, 3)], [(3, 3), (1, 3)], [(2, 2), (1, 2)], [(2, 6), (1, 5)]
    )


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ("torch.max_pool2d(x, [n, n], [1, 1], [1, 1])", 1),
        ("torch.avg_pool2d(x, [2, 2], [2, 2], [0, 0], False, True, n)", 0),
    ],
)
def test_options_of_pooling_that_the_kernels_refuse(body, refused):
    x = floats(1, 2, 6, 6)
    compiled = Script(body, x=x, n=3).compile(dynamic=True)
    assert compiled.assert_agrees(x, 2)
    assert compiled.assert_agrees(x, refused) is None
