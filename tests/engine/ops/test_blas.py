"""Products of a matrix with its own transpose. `make test-aarch64` runs these too."""

import numpy as np
import pytest

from jitserve.engine.ops.blas import apart
from jitserve.engine.ops.dispatch import aten
from jitserve.engine.prims.products import matmul

ROWS, DEPTH = 12, 8
ZEROS = np.zeros((ROWS, ROWS), np.float32)

GRAM_MATRICES = {
    "mm": lambda x: aten.mm(x, x.T),
    "bmm": lambda x: aten.bmm(x[None], x.T[None]),
    "batched rows": lambda x: aten.matmul(x.reshape(3, 4, DEPTH), x.T),
    "linear": lambda x: aten.linear(x, x, None),
    "addmm": lambda x: aten.addmm(ZEROS, x, x.T),
    "einsum": lambda x: aten.einsum("ik,jk->ij", [x, x]),
    "primitive": lambda x: matmul.evaluate(x, x.T),
    "convolution": lambda x: aten.conv1d((t := x.T.copy())[None], t.T[..., None]),
    "transposed convolution": lambda x: aten.conv_transpose1d(x.T[None], x.T[..., None]),
    "cell": lambda x: aten.rnn_relu_cell(x, ZEROS, x, ZEROS, None, None),
}


@pytest.mark.parametrize("name", GRAM_MATRICES)
def test_a_result_owes_nothing_to_the_memory_that_it_reuses(name):
    x = np.random.default_rng(0).integers(0, 9, (ROWS, DEPTH))
    factor, expected = x.astype(np.float32), x @ x.T
    freed = [np.full((ROWS, ROWS), np.nan, np.float32) for _ in range(16)]
    del freed  # NumPy hands small blocks out again.
    np.testing.assert_array_equal(GRAM_MATRICES[name](factor).reshape(ROWS, ROWS), expected)


def test_only_the_smaller_of_two_overlapping_factors_is_copied():
    table = np.ones((ROWS, DEPTH), np.float32)
    query, keys = apart(table[:1], table.T)
    assert not np.shares_memory(query, table)
    assert keys.base is table
    assert apart(ZEROS, table)[0] is ZEROS


def test_a_repeated_matrix_is_copied_once():
    batch = np.broadcast_to(np.arange(6, dtype=np.float32).reshape(3, 1, 1, 2), (3, 1000, 1, 2))
    copy, _ = apart(batch, batch.mT)
    assert not np.shares_memory(copy, batch)
    assert copy.base.size == 6
    np.testing.assert_array_equal(copy, batch)
