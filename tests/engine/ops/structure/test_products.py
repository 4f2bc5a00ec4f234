import numpy as np
import pytest
import torch

from jitserve.engine.errors import LimitError
from jitserve.engine.ops.dispatch import aten

from .calls import NAN, T, assert_agrees, assert_both_refuse, call, each, rand

A, B, U, V = rand(3, 4), rand(4, 5), rand(3), rand(4)
AS, BS = rand(2, 3, 4), rand(2, 4, 5)
DTYPES = (torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.int64, torch.uint8)


@each(
    *(call("matmul", a, b) for a in (V, A, AS, AS[:, None]) for b in (V, B, BS)),
    *(call("matmul", rand(2, 3, 9, dtype=t), rand(9, 2, dtype=t)) for t in DTYPES),
    *(call("linear", rand(3, 9, dtype=t), rand(2, 9, dtype=t), rand(2, dtype=t)) for t in DTYPES),
    call("matmul", rand(2, 3, 0), rand(0, 2)),
    call("matmul", T([[2**40 + 1]]), T([[2**20 + 1]])),
    call("matmul", torch.ones(1, 5000).half(), torch.ones(5000, 1).half()),
    call("linear", AS, B.t(), rand(5)),
    call("linear", V, V),
    call("mm", A, B),
    call("bmm", AS, BS),
    call("mv", A, V),
    call("dot", V, V),
    call("vdot", rand(3, dtype=torch.complex64), rand(3, dtype=torch.complex64) + 1),
    call("addmm", rand(5), A, B),
    call("addmm", T(NAN), A, B, beta=0, alpha=2),
    call("addmm_", rand(3, 5), A, B, beta=0.5),
    call("addmv", U, A, V, alpha=-1),
    call("baddbmm", rand(3, 1), AS, BS, beta=2, alpha=0.5),
    call("addbmm", rand(5), AS, BS),
    call("addr", A, U, V, beta=3),
    call("outer", U, rand(4, dtype=torch.int64)),
    call("inner", AS, A),
    call("linalg_vecdot", AS, V),
    call("bilinear", AS, rand(2, 3, 5), BS, rand(2)),
    call("linalg_multi_dot", [U, A, B]),
    call("kron", A, BS),
    call("cross", A, A.flip(1)),
    call("linalg_cross", A.t(), U[None]),
    call("trace", rand(3, 4, dtype=torch.int32)),
)
def test_products(case):
    assert_agrees(case)


@each(
    call("einsum", "bik,bkj->bij", [AS, BS]),
    call("einsum", "...ik, kj", [AS, B]),
    call("einsum", "bA,Ac", [A, B]),
    call("einsum", "ij->ji", [A]),
    call("einsum", "ii", [rand(3, 3)]),
    call("einsum", "ij->j", [rand(3, 3, dtype=torch.uint8)]),
    call("einsum", "iji->ji", [rand(3, 2, 3)]),
    call("einsum", "i,j->ji", [U, V]),
    call("einsum", "ij,ij->", [A, A[:1]]),
    call("einsum", "...i,...i->...", [AS, A[:1]]),
    call("einsum", "...i->i", [AS]),
    call("einsum", "i,ij,bjk->kb", [U, A, BS]),
    call("einsum", "i,ij,jk,k", [U, A, B, B[0]]),
    call("einsum", "ij,jk,k", [A, B, B[0]], path=[2, 1, 0, 1]),
    call("einsum", ",i", [rand(), U]),
    call("einsum", "ij,jk", [rand(2, 0), rand(0, 3)]),
    call("tensordot", AS, BS, [0, -1], [0, 1]),
    call("tensordot", U, V, [], []),
)
def test_contractions(case):
    assert_agrees(case)


@each(
    *(call("cdist", AS, rand(5, 4), p) for p in (0.0, 0.5, 1.0, 2.0, float("inf"))),
    call("cdist", rand(30, 4), A),
    call("cdist", rand(2, 0), rand(3, 0)),
)
def test_distances(case):
    assert_agrees(case)


@each(
    call("matmul", A, A),
    call("matmul", A, B.double()),
    call("matmul", rand(), rand()),
    call("matmul", A > 0, B > 0),
    call("linear", A.long(), A),
    call("linear", A, A, U.double()),
    call("mm", AS, B),
    call("bmm", AS, BS[:1]),
    call("addmm", rand(2, 3, 5), A, B),
    call("dot", U, V),
    call("cross", B, B),
    call("einsum", "ij,jk->ik", [A, A]),
    call("einsum", "ij->ik", [A]),
    call("einsum", "ijk", [A]),
    call("einsum", "ii", [A]),
    call("einsum", "i$", [A]),
    call("cdist", A, B),
)
def test_refusals(case):
    assert_both_refuse(case)


def test_a_product_respects_the_allocation_limit(limits):
    limits(allocation_bytes=1 << 20)
    column = np.zeros((5000, 1), np.float32)
    with pytest.raises(LimitError):
        aten.matmul(column, column.T)
