import torch

from .calls import NAN, T, assert_agrees, assert_both_refuse, call, each, rand

CUBE, MATRIX, VECTOR = rand(2, 3, 4), rand(3, 4), rand(4)


@each(
    call("cat", [MATRIX, MATRIX[:1]]),
    call("cat", [MATRIX]),
    call("cat", [rand(0), MATRIX.t(), rand(4, 2, dtype=torch.int64)], -1),
    call("cat", [rand(0, dtype=torch.float64), VECTOR.bfloat16()]),
    call("stack", [rand(), rand(dtype=torch.int64)]),
    call("stack", [MATRIX, MATRIX], -2),
    call("hstack", [rand(), VECTOR]),
    call("vstack", [VECTOR, MATRIX]),
    call("dstack", [MATRIX, MATRIX]),
    call("column_stack", [rand(3), MATRIX]),
    call("_chunk_cat", [MATRIX, VECTOR], 0, 2),
    call("block_diag", [rand(), VECTOR, MATRIX]),
    call("cartesian_prod", [VECTOR, rand(2)]),
    call("combinations", VECTOR, 3, True),
    call("combinations", VECTOR, 5),
)
def test_joining(case):
    assert_agrees(case)


@each(
    call("repeat", MATRIX, [2, 1, 3]),
    call("repeat", MATRIX, [1, 1]),
    call("repeat", rand(), []),
    call("repeat", MATRIX, [0, 2]),
    call("tile", CUBE, [2]),
    call("repeat_interleave", MATRIX, 2),
    call("repeat_interleave", MATRIX, 1, -1),
    call("repeat_interleave", MATRIX, T([2, 0, 1]), 0),
    call("repeat_interleave", T([2, 0, 1])),
    call("flip", CUBE, [0, -1]),
    call("flip", CUBE, []),
    call("fliplr", MATRIX),
    call("roll", CUBE, [1, -6], [1, 2]),
    call("roll", MATRIX, [12]),
    call("rot90", CUBE, -1, [2, 0]),
    call("tril", CUBE * NAN, -1),
    call("triu", MATRIX > 0, 2**40),
    call("triu_", MATRIX, 1),
    call("diag", VECTOR, -2),
    call("diag", MATRIX, 1),
    call("diag_embed", MATRIX, 1, 2, 0),
    call("diagflat", MATRIX),
    call("fill_diagonal_", rand(7, 3), 2.5, True),
)
def test_rearranged_copies(case):
    assert_agrees(case)


@each(
    call("cat", []),
    call("cat", [rand(), rand()]),
    call("cat", [MATRIX, MATRIX.t()]),
    call("stack", [VECTOR, rand(0)]),
    call("repeat", MATRIX, [2]),
    call("repeat", VECTOR, [-1]),
    call("repeat_interleave", VECTOR, T([1, 2])),
    call("repeat_interleave", VECTOR, T([1, 2, -1, 0])),
    call("repeat_interleave", VECTOR, T([1, 2, 1, 0]), output_size=3),
    call("flip", MATRIX, [0, -2]),
    call("roll", MATRIX, [1, 2], [0]),
    call("tril", VECTOR),
    call("diag", CUBE),
)
def test_refusals(case):
    assert_both_refuse(case)
