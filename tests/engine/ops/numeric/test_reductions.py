import numpy as np
import pytest
import torch

from jitserve.engine.ops.dispatch import aten

from ..structure.calls import T, assert_agrees, assert_both_refuse, call, each, rand
from .values import DTYPES, INF, NAN, assert_same_outcome, awkward, each_name

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom:UserWarning")


@each_name("sum mean prod max min argmax argmin amax amin all any var std count_nonzero aminmax")
def test_over_everything(name):
    for dtype in DTYPES:
        assert_same_outcome(name, rand(3, 4, dtype=dtype))
        assert_same_outcome(name, awkward(dtype))
    assert_same_outcome(name, T(2.0))
    assert_same_outcome(name, rand(0, 3))


@each_name("prod max min argmax argmin all any cumsum cumprod cummax cummin softmax log_softmax")
@pytest.mark.parametrize("dim", [0, -1, 2])
def test_along_one_dim(name, dim):
    for dtype in DTYPES:
        assert_same_outcome(name, awkward(dtype).reshape(3, 4), dim)
    assert_same_outcome(name, T(2.0), dim)


@each_name("sum mean nansum nanmean amax amin logsumexp var std var_mean std_mean")
@pytest.mark.parametrize("dims", [[0], [-1, 0], [1, 1]])
def test_along_several_dims(name, dims):
    holes = rand(2, 3, 4).masked_fill(rand(2, 3, 4) > 1.5, NAN)
    for tensor in (holes, holes.half(), rand(2, 3, 4, dtype=torch.int32), rand(2, 0, 4)):
        assert_same_outcome(name, tensor, dims)
        assert_same_outcome(name, tensor, dims, keepdim=True)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 0.5, -1, INF, -INF])
def test_vector_norms(order):
    for dtype in (torch.float32, torch.float16, torch.complex64, torch.int64):
        assert_same_outcome("linalg_vector_norm", rand(3, 4, dtype=dtype), order, [1], True)
        assert_same_outcome("norm", rand(3, 4, dtype=dtype), order)
    assert_same_outcome("linalg_vector_norm", rand(0, 2), order, [0])


@each(
    call("sum", T([2**53 + 1, 2, 2**62, 2**62])),
    call("sum", T([1.6, 1.6]), dtype=4),
    call("sum", rand(2, 3), []),
    call("any", rand(2, 3, dtype=torch.bool), []),
    call("var", rand(3, 4), [0], correction=2),
    call("var", rand(50) + 1e4),
    call("logsumexp", T([[-INF, -INF], [INF, 0.0], [120.0, 95.0]]), [1]),
    call("logcumsumexp", T([-INF, 1.0, 200.0]), 0),
    call("softmax", T([[-INF, -INF], [0.0, -INF]]), 1),
    call("_safe_softmax", T([[-INF, -INF], [0.0, -INF]]), 1),
    call("softmax", T([1, 2]), 0, 7),
    call("cummax", T([1, 3, 3, 2]), 0),
    call("renorm", rand(3, 4), 2, 0, 1.5),
    call("dist", rand(3, 4), rand(4), 3),
    call("sum_to_size", rand(2, 3, 4), [3, 1]),
    call("diff", rand(3, 5), 2, 1, rand(3, 1)),
    call("diff", T([True, True, False])),
    call("gradient", rand(4, 5), spacing=0.5, edge_order=2),
    call("gradient", T([1, 4, 9]), spacing=[T([0.0, 1.0, 3.0])]),
    call("trapezoid", rand(3, 4), rand(3), dim=0),
    call("cumulative_trapezoid", T([1, 4, 9]), dx=2),
    call("cov", rand(3, 4), fweights=T([1, 2, 0, 3]), aweights=rand(4).abs()),
    call("corrcoef", rand(3, 5)),
    call("segment_reduce", rand(5, 2), "mean", lengths=T([2, 0, 3])),
    call("segment_reduce", rand(2, 4), "max", offsets=T([[0, 1, 4], [0, 3, 4]]), axis=1),
)
def test_agrees(case):
    assert_agrees(case)


@each(
    call("max", rand(0, 3), 0),
    call("argmax", rand(2, 0), 1),
    call("sum_to_size", rand(2, 3), [2]),
    call("cov", rand(2, 3), fweights=T([1, -1, 1])),
    call("segment_reduce", rand(3), "sum", lengths=T([2, 2])),
)
def test_both_refuse(case):
    assert_both_refuse(case)


@pytest.mark.parametrize("order", ["C", "F"])
def test_long_sums_do_not_drift_along_either_axis(order):
    tall = np.full((500_000, 2), 0.1, np.float32, order)
    for tensor, dim in ((tall, 0), (tall.T, 1)):
        np.testing.assert_allclose(aten.sum(tensor, [dim]), 50_000, rtol=1e-6)
        np.testing.assert_allclose(aten.mean(tensor, [dim]), 0.1, rtol=1e-6)
        np.testing.assert_allclose(aten.cumsum(tensor, dim).max(), 50_000, rtol=1e-6)
