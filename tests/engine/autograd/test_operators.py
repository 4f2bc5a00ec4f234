"""First and second derivatives of operators, on PyTorch's own samples."""

import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from jitserve.engine import set_num_profiled_runs
from tests.oracle import assert_same, cloned, to_numpy

from .programs import backward_groups, loaded
from .samples import samples_of

OPS = {op.full_name.replace("nn.functional.", "F."): op for op in op_db}
# Between them they use every primitive that has a rule of its own.
COMPILED = """
    F.conv2d F.scaled_dot_product_attention F.avg_pool1d F.layer_norm F.pad.reflect cumprod prod
    index_put scatter_reduce.amax matmul
"""
OTHERS = """
    abs acos addr asin asinh atan2 cat clamp cosh cumsum diag_embed diagonal div.no_rounding_mode
    einsum erf erfinv expand expm1 flip fmod gather index_add index_copy kthvalue lerp linalg.det
    linalg.inv linalg.matrix_power linalg.slogdet linalg.solve log1p log_softmax logsumexp
    masked_scatter masked_select max.reduction_with_dim median minimum narrow nansum pow rsqrt
    scatter_reduce.prod sinh softmax sort split_with_sizes std tan topk unfold where
    F.conv_transpose2d F.cross_entropy F.embedding F.gelu F.group_norm F.interpolate.bilinear
    F.max_pool2d F.nll_loss F.pad.constant F.prelu F.selu
"""


def runnable_samples(name, dtype, count):
    with warnings.catch_warnings(action="ignore"):  # the tracer's
        samples = list(samples_of(OPS[name], dtype, count))
    assert samples
    return samples


@pytest.mark.parametrize("name", COMPILED.split() + OTHERS.split())
def test_the_tape_gives_torchs_derivatives(name):
    set_num_profiled_runs(2)
    for archive, calls in runnable_samples(name, torch.float64, 2):
        forward = loaded(archive)
        for arguments, expected in calls:
            assert_same(forward(*to_numpy(cloned(arguments))), expected)


@pytest.mark.parametrize("name", COMPILED.split())
def test_compiled_gradients_agree_too(name):
    [(archive, [(arguments, expected), *_])] = runnable_samples(name, torch.float32, 1)
    forward = loaded(archive)
    for _ in range(3):
        assert_same(forward(*to_numpy(cloned(arguments))), expected)
    assert backward_groups(forward.get_executor().report())
