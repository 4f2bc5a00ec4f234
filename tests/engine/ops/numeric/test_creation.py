import itertools

import numpy as np
import pytest
import torch

from jitserve.engine.errors import LimitError
from jitserve.engine.ir.dtypes import code_of_dtype
from jitserve.engine.ops.dispatch import aten
from tests.oracle import assert_same, to_numpy

from ..structure.calls import T, assert_agrees, assert_both_refuse, call, each, rand
from .values import DTYPES, NAN, awkward


@each(
    call("zeros", [2, 0]),
    call("ones", [2], dtype=11),
    call("full", [2], 7),
    call("full", [], 0.5),
    call("full", [2], -1, dtype=0),
    call("full", [], -1e9, dtype=5),
    call("scalar_tensor", -1e9, dtype=5),
    call("full_like", T([1, 2]), 2.7),
    call("ones_like", rand(2, 3).t(), dtype=5),
    call("new_zeros", T([1]), [2, 2]),
    call("new_full", rand(1), [2], 3),
    call("eye", 2, 3),
    call("arange", 5),
    call("arange", 1, 2, 0.1),
    call("arange", 5, -4, -3, dtype=6),
    call("arange", -0.9, 2.1, 2.0, dtype=4),
    call("arange", 2**60, 2**60 + 3),
    call("linspace", 0, 1, 7),
    call("linspace", T(-2.0), 5, 1),
    call("linspace", 0, 10, 4, dtype=4),
    call("logspace", -1, 2, 4, 2.0),
    call("tril_indices", 3, 4, -1),
    call("triu_indices", 3, 4, 1),
    call("hann_window", 8),
    call("hamming_window", 7, False, 0.6),
    call("blackman_window", 1),
    call("bartlett_window", 6, False),
    call("kaiser_window", 9, True, 5.0),
    call("to", rand(3), 6),
    call("to", rand(3), 6, False, True),
    call("type_as", rand(3), T([1])),
    call("detach", rand(3)),
    call("clone", rand(1, 3).expand(2, 3)),
    call("copy_", T([[1, 2], [3, 4]]), T([0.5, -1.5])),
    call("fill_", rand(2, 3)[:, 1], T(4)),
    call("zero_", T([NAN])),
    call("item", T([[3]])),
    call("item", T(0.5).bfloat16()),
    call("Int", T(-2.7)),
    call("Float", T([3])),
    call("Bool", T(NAN)),
    call("size", rand(2, 3), -1),
    call("stride", rand(2, 3).t()),
    call("is_contiguous", rand(2, 3).t()),
    call("result_type", T([1], dtype=torch.int8), T(1.0).double()),
)
def test_agrees(case):
    assert_agrees(case)


@each(
    call("zeros", [-1]),
    call("full", [2], 300, dtype=1),
    call("arange", 0, 5, 0),
    call("arange", 5, 0),
    call("linspace", 0, 1, -1),
    call("copy_", rand(3), rand(1, 3)),
    call("copy_", rand(1).expand(3), rand(3)),
    call("item", rand(2)),
    call("Int", T(NAN)),
    call("IntImplicit", T(1.0)),
    call("Bool", rand(0)),
    call("size", T(1.0), 0),
)
def test_both_refuse(case):
    assert_both_refuse(case)


@pytest.mark.filterwarnings("ignore:Casting complex values:UserWarning")
def test_casts_between_all_dtypes():
    for source, target in itertools.product(DTYPES, repeat=2):
        tensor = awkward(source)[:9]
        expected = tensor.to(target)
        assert_same(aten.to(to_numpy(tensor), code_of_dtype(to_numpy(expected).dtype)), expected)


def test_copies_keep_or_take_a_memory_format():
    image = rand(2, 3, 4, 5)
    channels_last = aten.clone(image.numpy(), memory_format=2)
    expected = list(image.contiguous(memory_format=torch.channels_last).stride())
    assert aten.stride(channels_last) == aten.stride(aten.zeros_like(channels_last)) == expected
    assert aten.is_contiguous(aten.clone(channels_last, memory_format=0))


def test_empty_tensors_show_no_earlier_contents():
    np.full(64, 7.0, np.float32)
    assert not aten.empty([64]).any()


@pytest.mark.parametrize(
    ("name", "args"),
    [("zeros", ([1000],)), ("arange", (1000,)), ("linspace", (0, 1, 1000)), ("rand", ([1000],))],
)
def test_allocations_are_limited(limits, name, args):
    limits(allocation_bytes=1000)
    with pytest.raises(LimitError):
        getattr(aten, name)(*args)
