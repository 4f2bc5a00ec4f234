import numpy as np
import pytest
import torch

from jitserve.engine.errors import ExecutionError, LimitError
from jitserve.engine.ops.dispatch import aten

from .calls import T, assert_agrees, assert_both_refuse, call, each, rand

pytestmark = pytest.mark.filterwarnings("ignore:Setting the strides:DeprecationWarning")

CUBE, MATRIX, SCALAR, EMPTY = rand(2, 3, 4), rand(4, 6), rand(), rand(0, 3)
LAYOUTS = (MATRIX, MATRIX.t(), MATRIX[:, ::2], MATRIX[:, :4], MATRIX[:1].expand(3, 6))


@each(
    *(call("reshape", x, [-1]) for x in LAYOUTS),
    *(call(name, x) for x in LAYOUTS for name in ("flatten", "ravel", "contiguous", "t")),
    call("view", CUBE, [6, -1]),
    call("view", rand(1), []),
    call("view_as", CUBE, MATRIX),
    call("reshape", EMPTY, [3, 0, 5]),
    call("flatten", SCALAR),
    call("flatten", rand(2, 0, 3), 1),
    call("unflatten", CUBE, -1, [-1, 2]),
    call("unflatten", EMPTY, 1, [-1, 1]),
    call("contiguous", rand(2, 3, 4, 5), memory_format=2),
    call("permute", CUBE, [2, -3, 1]),
    call("transpose", SCALAR, 0, -1),
    call("swapaxes", CUBE, 0, -1),
    call("mT", CUBE),
    call("mH", rand(2, 3, dtype=torch.complex64)),
    call("numpy_T", CUBE),
    call("movedim", CUBE, [0, 1], [-1, 0]),
    call("squeeze", rand(1, 3, 1)),
    call("squeeze", rand(1, 3, 1), 1),
    call("squeeze", rand(1, 3, 1), [-1, 1]),
    call("squeeze", SCALAR, -1),
    call("unsqueeze", MATRIX.t(), -2),
    call("atleast_3d", [SCALAR, rand(2), MATRIX]),
    call("view_as_real", rand(3, 2, dtype=torch.complex64).t()),
    call("view_as_complex", rand(3, 2)),
)
def test_reshaping_aliases_exactly_when_torch_does(case):
    assert_agrees(case)


@each(
    call("slice", CUBE, -1, -50, 2**63 - 1, 3),
    call("slice", CUBE, 1, 2, 1),
    call("select", rand(3), 0, -1),
    call("narrow", CUBE, 2, -3, 2),
    call("narrow", CUBE, 2, T(4), 0),
    call("split", MATRIX, 4, 1),
    call("split", EMPTY, 2),
    call("split_with_sizes", MATRIX, [1, 0, 3]),
    call("chunk", MATRIX, 4, -1),
    call("chunk", EMPTY, 3),
    call("unbind", rand(3)),
    call("tensor_split", MATRIX, 4, 1),
    call("tensor_split", MATRIX, T([3, 1, 9])),
    call("hsplit", MATRIX, 3),
    call("dsplit", CUBE, [1]),
    call("expand", rand(3, 1), [2, -1, 4]),
    call("expand", MATRIX.t()[:, :1].bfloat16(), [6, 2]),
    call("expand_as", rand(1), EMPTY),
    call("broadcast_tensors", [rand(3, 1), rand(4)]),
    call("meshgrid", [rand(2), rand(3), SCALAR], indexing="xy"),
    call("unfold", MATRIX, 1, 3, 2),
    call("unfold", SCALAR, 0, 1, 1),
    call("diagonal", CUBE, -1, 2, 1),
    call("diagonal", MATRIX, 9),
)
def test_parts_and_broadcasts_are_views(case):
    assert_agrees(case)


@each(
    call("unsqueeze_", MATRIX, 1),
    call("unsqueeze_", MATRIX.t(), 0),
    call("squeeze_", rand(1, 3, 1)),
    call("t_", MATRIX),
    call("transpose_", CUBE, 0, 2),
    call("transpose_", rand(3, 3), 0, 1),
    call("resize_", MATRIX, [2, 12]),
    call("permute_copy", CUBE, [2, 0, 1]),
    call("squeeze_copy", rand(1, 3), [0]),
    call("unbind_copy", MATRIX),
    call("as_strided_copy", MATRIX, [2, 2], [1, 3], 5),
)
def test_in_place_and_copying_forms(case):
    assert_agrees(case)


@each(
    call("view", CUBE, [5, -1]),
    call("reshape", CUBE, [-2, 4]),
    call("reshape", EMPTY, [0, -1]),
    call("flatten", CUBE, 2, 1),
    call("unflatten", CUBE, 2, [3, -1]),
    call("permute", CUBE, [0, 1, 1]),
    call("t", CUBE),
    call("unsqueeze", CUBE, 4),
    call("squeeze", CUBE, 3),
    call("slice", CUBE, 0, 1, 0, -1),
    call("slice", SCALAR),
    call("select", CUBE, 0, 2),
    call("narrow", CUBE, 2, 3, 2),
    call("split_with_sizes", MATRIX, [1, 2]),
    call("chunk", MATRIX, 0),
    call("vsplit", MATRIX, 3),
    call("expand", MATRIX, [6]),
    call("expand", MATRIX, [1, 6]),
    call("expand", MATRIX, [-1, 4, 6]),
    call("unfold", MATRIX, 0, 5, 1),
    call("diagonal", MATRIX, 0, 1, -1),
    call("as_strided", MATRIX, [5, 6], [6, 1]),
    call("as_strided", MATRIX, [2], [-1], 3),
    call("as_strided", MATRIX, [2], [1], 23),
    call("as_strided", MATRIX, [3], [2**60]),
)
def test_refusals(case):
    assert_both_refuse(case)


def test_as_strided_reaches_the_whole_storage_and_no_further():
    row = np.arange(12.0).reshape(3, 4)[1]
    assert aten.as_strided(row, [2], [5]).tolist() == [4, 9]
    assert aten.as_strided(row, [2], [11], 0).tolist() == [0, 11]
    with pytest.raises(ExecutionError, match="out of bounds"):
        aten.as_strided(row, [2], [8])


@pytest.mark.parametrize(
    ("name", "args"), [("diagonal", ()), ("expand", ([1, 2, 2],)), ("as_strided", ([2], [3]))]
)
def test_a_view_is_writable_only_if_its_base_is(name, args):
    base = np.zeros((2, 2))
    getattr(aten, name)(base, *args)[...] = 1
    assert base[1, 1] == 1
    base.flags.writeable = False
    assert not getattr(aten, name)(base, *args).flags.writeable


def test_changing_a_views_shape_in_place_leaves_its_base_alone():
    base = np.arange(12).reshape(3, 4)
    view = aten.slice(base, 1, 0, 2)
    assert aten.t_(view) is view
    aten.unsqueeze_(aten.squeeze(base), 0)
    assert base.shape == (3, 4)
    np.testing.assert_array_equal(view, base[:, :2].T)
    assert np.shares_memory(view, base)


@pytest.mark.parametrize(
    ("name", "args"),
    [("expand", ([1000, 1000],)), ("repeat", ([10**6],)), ("tensor_split", (10**6,))],
)
def test_results_respect_the_allocation_limit(limits, name, args):
    limits(allocation_bytes=1 << 20)
    with pytest.raises(LimitError):
        getattr(aten, name)(np.zeros(1, np.float32), *args)
