import numpy as np
import pytest
import torch

from jitserve.engine.errors import ExecutionError, LimitError
from jitserve.engine.ops.dispatch import aten

from .calls import NAN, T, assert_agrees, assert_both_refuse, call, each, rand

CUBE, MATRIX, VECTOR = rand(3, 4, 5), rand(3, 4), rand(4)
PICKS = T([[2, 0, 2], [1, 1, 0]])
NO_PICKS = T([], dtype=torch.int64)
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


@each(
    call("index", CUBE, [None, T([-1, 0])]),
    call("index", CUBE, [PICKS, None, T([4, -5, 0], dtype=torch.int32)]),
    call("index", CUBE, [MATRIX > 0]),
    call("index", CUBE, [None, VECTOR > 9]),
    call("index", MATRIX, [T([1, 0, 1], dtype=torch.uint8)]),
    call("index", MATRIX, [T(1)]),
    call("index", MATRIX, [T(1), T(2)]),
    call("_unsafe_masked_index", VECTOR, T([True, False]), [T([1, 9])], 7),
    call("index_select", CUBE, -1, T([4, 4, 0])),
    call("index_select", MATRIX.t(), 1, T(2)),
    call("index_select", rand(), 0, T([0])),
    call("index_select", MATRIX, 0, NO_PICKS),
    call("gather", MATRIX, 1, PICKS),
    call("gather", MATRIX.t(), 0, PICKS),
    call("gather", VECTOR, 0, T(3)),
    call("take", MATRIX.t(), T([[-1, 2]])),
    call("take", MATRIX, T(5)),
    call("take_along_dim", MATRIX, T([[3, 0]]), 1),
    call("take_along_dim", MATRIX, PICKS),
    call("masked_select", MATRIX, VECTOR > 0),
    call("nonzero", MATRIX > 0),
    call("nonzero", T(NAN)),
    call("nonzero_numpy", MATRIX > 0),
    call("nonzero_static", VECTOR > 0, size=5),
)
def test_reading(case):
    assert_agrees(case)


@each(
    call("index_put_", MATRIX, [None, T([-1, 0])], rand(2)),
    call("index_put_", MATRIX, [MATRIX > 0], T(3)),
    call("index_put", MATRIX, [PICKS, T([1])], rand(3), True),
    call("index_put", MATRIX, [VECTOR[:3] > 0], VECTOR, True),
    call("_unsafe_masked_index_put_accumulate", VECTOR, T([True, False]), [T([1, 9])], rand(2)),
    call("scatter", MATRIX, 1, T([[3, 0], [1, 2]]), CUBE[0]),
    call("scatter_", MATRIX.t(), 0, PICKS, 7),
    call("scatter", MATRIX, 1, PICKS, 2.0, reduce="multiply"),
    call("scatter", rand(), 0, T(0), T(2.0)),
    call("scatter_add", MATRIX, 1, PICKS, MATRIX),
    *(
        call("scatter_reduce", x, 1, PICKS, x - 3, reduce, include_self=include_self)
        for x in (MATRIX, rand(3, 4, dtype=torch.int64))
        for reduce in REDUCTIONS
        for include_self in (True, False)
    ),
    call("scatter_reduce", VECTOR, 0, T([1, 1]), T([NAN, 9.0]), "amax"),
    call("index_add", MATRIX, 0, T([2, 2]), rand(2, 4), alpha=2),
    call("index_reduce", MATRIX, 1, T([0, 0]), rand(3, 2), "mean", include_self=False),
    call("index_copy_", CUBE, 1, T([3, 1]), rand(3, 2, 5)),
    call("index_fill", MATRIX, 1, T([-1]), 5),
    call("put", MATRIX.t(), T([1, 1, -1]), rand(3), True),
    call("masked_scatter", MATRIX, VECTOR > 0, CUBE),
    call("select_scatter", MATRIX, VECTOR, 0, -1),
    call("slice_scatter", MATRIX, rand(3, 2), 1, 0, 4, 2),
    call("diagonal_scatter", MATRIX, rand(3), 1),
    call("as_strided_scatter", MATRIX, rand(2), [2], [5], 1),
)
def test_writing(case):
    assert_agrees(case)


@each(
    call("index", MATRIX, [T([-4])]),
    call("index", MATRIX, [T([0.0])]),
    call("index", MATRIX, [VECTOR > 0]),
    call("index", MATRIX, [T([0, 1]), T([0, 1, 2])]),
    call("index", VECTOR, [T([0]), T([0])]),
    call("index_select", MATRIX, 0, T([-1])),
    call("index_select", MATRIX, 0, PICKS),
    call("gather", MATRIX, 1, T([[-1]])),
    call("gather", MATRIX, 1, T([[4]])),
    call("gather", MATRIX, 1, T([0])),
    call("gather", MATRIX[:1], 1, PICKS),
    call("take", MATRIX, T([12])),
    call("masked_select", MATRIX, MATRIX),
    call("index_put", MATRIX, [T([0])], VECTOR.double()),
    call("index_put", MATRIX, [T([3])], VECTOR),
    call("scatter", MATRIX, 1, T([[-1]]), 1),
    call("scatter", MATRIX, 1, PICKS, rand(1, 3)),
    call("scatter_add", MATRIX, 1, PICKS, MATRIX.double()),
    call("scatter_reduce", MATRIX, 1, PICKS, MATRIX, "median"),
    call("index_add", MATRIX, 0, T([0, 1]), MATRIX),
    call("index_copy", VECTOR, 0, T([-1]), rand(1)),
    call("masked_scatter", MATRIX, MATRIX > -9, VECTOR),
    call("slice_scatter", MATRIX, VECTOR),
)
def test_refusals(case):
    assert_both_refuse(case)


def test_indexed_assignment_refuses_a_read_only_array():
    with pytest.raises(ExecutionError, match="read-only"):
        aten.index_put_(np.frombuffer(bytes(16)), [np.array([0])], np.ones(1))


def test_broadcast_indices_respect_the_allocation_limit(limits):
    limits(allocation_bytes=1 << 20)
    zeros = np.zeros(1000, np.int64)
    with pytest.raises(LimitError):
        aten.index(np.zeros((1, 1)), [zeros, zeros[:, None]])
