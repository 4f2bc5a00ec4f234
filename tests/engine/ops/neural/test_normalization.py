import pytest
import torch

from .compare import both_forms, check, check_refused, float_dtypes, randn

shapes = pytest.mark.parametrize("shape", [(5, 4, 3), (2, 4, 3, 5), (0, 4, 3)])


def parameters(dtype=torch.float32):
    """A weight, a bias, a running mean and a running variance."""
    return list(randn(4, 4).abs().to(dtype))


@shapes
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_statistics_are_written_only_in_training(name, shape, training):
    if name == "batch_norm" or shape[0]:
        check(name, randn(*shape), *parameters(), training, 0.3, 1e-5, True)
    check(name, randn(*shape), None, None, None, None, True, 0.3, 1e-5, True)


@both_forms
@float_dtypes
def test_batch_norm_dtypes(dtype, decomposed):
    x = randn(3, 4, 2, dtype=dtype)
    for others in (dtype, torch.promote_types(dtype, torch.float32)):
        check("batch_norm", x, *parameters(others), False, 0.1, 1e-5, True, decomposed=decomposed)


@pytest.mark.parametrize("training", [False, True])
def test_native_batch_norm_returns_statistics(training):
    check("native_batch_norm", randn(6, 4), *parameters(), training, 0.1, 1e-5)
    check("_native_batch_norm_legit", randn(6, 4), *parameters(), training, 0.1, 1e-5)


def test_other_native_batch_norms():
    check("_native_batch_norm_legit", randn(6, 4), None, None, True, 0.1, 1e-5)
    check("_batch_norm_with_update", randn(6, 4), *parameters(), 0.1, 1e-5)


@both_forms
@float_dtypes
@pytest.mark.parametrize("shape", [[5], [3, 5], [2, 3, 5]])
def test_layer_and_rms_norm(shape, dtype, decomposed):
    x, weight = randn(2, 3, 5, dtype=dtype), randn(*shape, dtype=dtype)
    check("layer_norm", x, shape, weight, -weight, 1e-3, decomposed=decomposed)
    check("layer_norm", x, shape, decomposed=decomposed)
    check("rms_norm", x, shape, weight, decomposed=decomposed)


def test_native_layer_norm_returns_statistics():
    check("native_layer_norm", randn(2, 3, 5), [3, 5], None, None, 1e-5)
    check("native_layer_norm", randn(5), [5], randn(5), None, 1e-5)


def test_a_large_mean_does_not_swamp_the_variance():
    check("layer_norm", randn(4, 512) + 100, [512])


@shapes
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_group_norm(shape, groups):
    check("group_norm", randn(*shape), groups, *parameters()[:2])


def test_native_group_norm_returns_statistics():
    check("native_group_norm", randn(2, 4, 3), None, None, 2, 4, 3, 2, 1e-5)


@pytest.mark.parametrize(
    ("dim", "kept"), [(0, (4, 1, 1)), (1, (1, 3, 1)), (2, (1, 1, 5)), (-1, ())]
)
def test_weight_norm(dim, kept):
    check("_weight_norm", randn(4, 3, 5), randn(*kept), dim)


def test_refusals():
    check_refused("layer_norm", randn(2, 3), [4], match="normalized_shape")
    check_refused("layer_norm", randn(2, 3).long(), [3], match="not implemented")
    check_refused("layer_norm", randn(2, 3).double(), [3], randn(3), match="same dtype")
    check_refused("group_norm", randn(2, 4, 3), 3, match="divisible")
    check_refused("batch_norm", randn(2, 1), *parameters(), False, 0.1, 1e-5, True, match="size")
