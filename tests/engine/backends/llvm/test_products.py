import numpy as np
import pytest

from tests.engine.groups import Script, floats, weights


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (1, 64, 10), (2, 5, 65), (3, 17, 130), (7, 33, 16), (16, 9, 1), (29, 130, 83)],
)
def test_linear(rows, depth, columns):
    constants = {"w": weights(columns, depth), "b": floats(columns)}
    Script("torch.linear(x, w, b).tanh()", constants, x=floats(rows, depth)).check()


def test_any_batch_size():
    constants = {"w": weights(70, 12), "v": weights(3, 70), "b": floats(70)}
    script = Script("torch.linear(torch.linear(x, w, b).relu(), v)", constants, x=floats(1, 4, 12))
    script.check(*([(1, rows, 12)] for rows in range(1, 15)), [(5, 3, 12)], [(1, 4, 11)])


def test_an_epilogue_shares_the_kernel_of_its_product():
    constants = {"w": weights(32, 32), "b": floats(32)}
    script = Script("torch.gelu(torch.linear(x, w, b)) + x", constants, x=floats(2, 4, 32))
    (kernel,) = script.check().backend.lowered[0].tasks
    assert kernel.head is not None
    assert len(kernel.stored) == 1


def test_layers_side_by_side_keep_their_own_epilogues():
    constants = {"w": weights(32, 32), "v": weights(32, 32, seed=1), "b": floats(32)}
    script = Script("torch.linear(x, w, b), torch.linear(x, v, b)", constants, x=floats(9, 32))
    assert [len(kernel.stored) for kernel in script.check().backend.lowered[0].tasks] == [1, 1]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((9,), (9, 20)),
        ((4, 9), (9,)),
        ((3, 1, 9), (3, 9, 32)),
        ((2, 1, 7, 9), (3, 9, 5)),
    ],
)
def test_matmul_of_two_inputs(left, right):
    Script("x @ y", x=floats(*left), y=floats(*right)).check()


def test_attention_at_any_length():
    body = "(x @ x.transpose(1, 2) * 0.25).softmax(-1) @ x"
    Script(body, x=floats(2, 9, 16)).check([(1, 1, 16)], [(3, 70, 5)])


def test_transposed_and_sliced_weights_in_float64():
    constants = {"w": floats(9, 40, dtype=np.float64), "b": floats(1, 13, dtype=np.float64)}
    Script(
        "torch.addmm(b, x.t(), w[2:, 1::3])", constants, x=floats(7, 8, dtype=np.float64)
    ).check()


def test_nan_and_inf_stay_in_their_rows():
    x = floats(8, 5)
    x[1, 2], x[6, 0] = np.nan, np.inf
    Script("x @ w", {"w": weights(5, 21)}, x=x).check()


@pytest.mark.parametrize(
    ("channels", "filters", "taps", "geometry"),
    [
        (1, 18, 8, "[4], [0], [1], 1"),
        (5, 33, 3, "[1], [1], [1], 1"),
        (4, 6, 3, "[2], [3], [2], 1"),
        (7, 1, 1, "[1], [0], [1], 1"),
        (9, 9, 5, "[1], [2], [1], 9"),
    ],
)
def test_convolution(channels, filters, taps, geometry):
    groups = int(geometry.split()[-1])
    constants = {"w": weights(filters, channels // groups, taps), "b": floats(filters)}
    script = Script(
        f"torch.conv1d(x, w, b, {geometry}).relu()", constants, x=floats(2, channels, 23)
    )
    script.check([(1, channels, 8)], [(3, channels, 50)], [(2, channels + 1, 23)])


def test_convolution_with_weights_that_are_an_input():
    Script("torch.conv1d(x, w)", x=floats(1, 3, 12), w=floats(4, 3, 5)).check()


def test_a_deep_product():
    Script("x @ w", {"w": weights(2, 9000).T}, x=floats(3, 9000)).check()


@pytest.mark.parametrize("size", [(16, 16), (13, 18)])
def test_winograd_leaves_what_is_not_finite_to_numpy(size):
    x = floats(1, 16, *size)
    script = Script("torch.conv2d(x, w, None, 1, 1)", {"w": weights(24, 16, 3, 3)}, x=x)
    compiled = script.check([(2, 16, 5, 21)], [(1, 16, 1, 1)])
    x[0, 3, 5, 5] = np.inf
    assert compiled.assert_agrees(x) is False


@pytest.mark.parametrize(("depth", "columns"), [(64, 3), (100, 70), (256, 128)])
def test_one_rectified_row_skips_its_zeros(depth, columns):
    x, w = floats(1, depth), weights(depth, columns)
    script = Script("x.relu() @ w", {"w": w}, x=x)
    compiled = script.check()
    for other in (abs(x), -abs(x), np.where(np.arange(depth) == depth - 1, np.nan, x)):
        compiled.assert_answers(other)


def test_a_zero_times_an_infinite_weight_is_nan():
    w = weights(64, 4)
    w[5, 1] = np.inf
    Script("x.relu() @ w", {"w": w}, x=-abs(floats(1, 64))).check()
