"""What the tests of kernels share: a look at those that were chosen, and some layers."""

import numpy as np

from jitserve.engine import set_num_threads
from jitserve.engine.backends.llvm.schedule.kernels import kernels_in
from jitserve.engine.threads import get_num_threads
from tests.engine.groups import Calls, floats, weights


def kernels_of(fused):
    return [kernel for task in fused.backend.lowered[0].tasks for kernel in kernels_in(task)]


def heads_of(fused):
    return [type(kernel.head).__name__ for kernel in kernels_of(fused) if kernel.head]


def multiplying_heads_of(fused):
    return [head for head in heads_of(fused) if head != "Transposition"]


def convolve(aten, x, filters, stride=1, padding=1, groups=1, dilation=1):
    window = ([n] * (filters.ndim - 2) for n in (stride, padding, dilation))
    bias = floats(len(filters)).astype(filters.dtype)
    return aten.convolution(x, filters, bias, *window, False, [0], groups)


def two_convolutions(aten, x):
    inner = aten.relu(convolve(aten, x, weights(70, 19, 3, 3)))
    return aten.add(convolve(aten, inner, weights(19, 70, 3, 3)), x)


def assert_same_on_any_threads(function, *inputs):
    before, results = get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            set_num_threads(threads)
            results += Calls(function, *inputs).compile()(*inputs)
    finally:
        set_num_threads(before)
    assert all(np.array_equal(result, results[0]) for result in results)
