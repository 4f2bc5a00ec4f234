import numpy as np
import pytest

from tests.engine.groups import LARGE, Script, floats

REDUCTIONS = ["sum([{}])", "mean([{}], keepdim=True)", "amax([{}])", "amin([{}])", "var([{}])"]
REDUCTIONS += ["max({})[0]", "min({}, keepdim=True)[1]", "argmax({})"]
NORMALISATIONS = ["softmax({})", "log_softmax({})", "logsumexp([{}])", "norm(2, [{}])"]


def over(dim, methods):
    return ", ".join(f"x.{method.format(dim)}" for method in methods)


@pytest.mark.parametrize("dim", [0, 1])
def test_special_values_in_every_position(dim):
    script = Script(over(dim, REDUCTIONS + NORMALISATIONS), x=floats(19, 19))
    compiled = script.check()
    for value in (np.nan, np.inf, -np.inf):
        compiled.assert_answers(np.where(np.eye(19), value, floats(19, 19)))
        compiled.assert_answers(np.full((19, 19), value, np.float32))


@pytest.mark.parametrize("dims", ["0", "1", "2", "0, 2", "-1, -2", "0, 1, 2"])
def test_any_axes_at_any_sizes(dims):
    script = Script(over(dims, ["mean([{}])", "amax([{}], keepdim=True)"]), x=floats(3, 5, 21))
    script.check([(2, 70, 3)], [(1, 1, 1)], [(9, 2, 131)])


@pytest.mark.parametrize("shape", [(1, 1), (1, 10), (50, 3), (4, 64), (2, 1001)])
def test_softmax_and_layer_norm(shape):
    constants = {"w": floats(shape[1]), "b": floats(shape[1], seed=1)}
    body = f"x.softmax(-1), torch.layer_norm(x + 3, [{shape[1]}], w, b)"
    Script(body, constants, x=floats(*shape)).check()


def test_layer_norm_over_two_axes_of_a_transposed_tensor():
    script = Script("torch.layer_norm(x.transpose(0, 2), [5, 6])", x=floats(6, 5, 4))
    script.check([(6, 5, 9)], [(6, 5, 1)], [(5, 6, 4)])


def test_whole_tensors():
    body = "x.sum(), x.mean(), x.max(), x.min(), x.std(), x.var(unbiased=False), x.norm(1)"
    Script(body, x=floats(7, 9, dtype=np.float64)).check()


def test_values_cross_several_reductions():
    body = """
        y = torch.tanh(x) * 2
        z = y - y.mean([1]).unsqueeze(1)
        scale = (z * z).sum([1], keepdim=True).sqrt().clamp(min=1e-3)
        return (z / scale + y).softmax(1), scale, z.amax([0])
    """
    Script(body, x=floats(5, 37)).check([(3, 4)], [(70, 100)])


def test_int64_and_bool():
    x = np.array([LARGE, LARGE[::-1]])
    Script("x.sum([1]), x.amax([1]), x.min(), x.argmin(1)", x=x).check()
    Script("(x > 0).sum([0]), (x > 7).any(1), (x != 7).all(0)", x=x).check()


@pytest.mark.parametrize("shape", [(400_000, 3), (100_000, 20), (2000, 500)])
def test_long_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    columns, total = Script("x.sum([0]), x.sum()", x=x).compile()(x)
    np.testing.assert_allclose(columns, shape[0] * x[0].astype(np.float64), rtol=1e-6)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=1e-6)


def test_variance_of_huge_values_does_not_overflow():
    x = floats(2, 9) * np.float32(1e25)
    (ours,) = Script("x.std([1])", x=x).compile()(x)
    np.testing.assert_allclose(ours, x.astype(np.float64).std(1, ddof=1), rtol=1e-6)
