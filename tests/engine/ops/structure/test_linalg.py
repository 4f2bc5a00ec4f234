import numpy as np
import pytest
import torch

from jitserve.engine.ops.dispatch import aten
from tests.oracle import assert_same

from .calls import NAN, T, assert_agrees, assert_both_refuse, call, each, rand

SINGULAR = T([[1.0, 2.0], [2.0, 4.0]])
INF = float("inf")


def calls_for(dtype):
    square, tall, sides = (rand(*shape, dtype=dtype) for shape in ((2, 3, 3), (2, 5, 3), (3, 2)))
    definite = tall.mH @ tall
    packed, pivots = torch.linalg.lu_factor(square)
    reflectors, scales = torch.geqrf(tall)
    of_one_square = (
        "linalg_inv linalg_inv_ex linalg_det linalg_slogdet logdet linalg_matrix_exp linalg_cond "
        "linalg_eigvalsh linalg_lu_factor"
    )
    of_any_shape = "linalg_svdvals linalg_pinv linalg_matrix_rank linalg_qr geqrf linalg_lu"
    return [
        *(call(name, square) for name in of_one_square.split()),
        *(call(name, a) for name in of_any_shape.split() for a in (tall, tall.mT, tall[:0])),
        *(call("linalg_matrix_norm", tall, order) for order in ("fro", "nuc", 1, -2, -INF)),
        *(call("linalg_matrix_power", square, n) for n in (0, 1, 5, -2)),
        *(call("linalg_lstsq", tall, tall.flip(1), driver=d) for d in ("gels", "gelsy", "gelsd")),
        call("linalg_solve", square, sides),
        call("linalg_solve", square, sides.t()),
        call("linalg_solve", square, tall, left=False),
        call("linalg_solve_triangular", square, tall, upper=True, left=False, unitriangular=True),
        call("triangular_solve", sides, square, False, True),
        call("linalg_lu_solve", packed, pivots, tall, left=False),
        call("lu_solve", sides, packed, pivots),
        call("lu_unpack", packed, pivots),
        call("linalg_cholesky", definite, upper=True),
        call("cholesky_solve", sides, torch.linalg.cholesky(definite)),
        call("cholesky_inverse", torch.linalg.cholesky(definite)),
        call("linalg_householder_product", reflectors, scales),
        call("ormqr", reflectors, scales, tall.mT, False),
        call("linalg_pinv", definite, hermitian=True),
        call("linalg_norm", tall, 1, [2, 0], True),
        call("linalg_norm", tall),
        call("linalg_cond", square, "fro"),
        call("linalg_tensorinv", rand(4, 2, 2, dtype=dtype), 1),
        call("linalg_tensorsolve", rand(2, 4, 2, dtype=dtype), rand(4, dtype=dtype), [0, 2]),
        call("linalg_vander", sides, N=3),
    ]


@each(*calls_for(torch.float32), *calls_for(torch.complex128))
def test_operators_with_one_right_answer(case):
    assert_agrees(case)


@each(
    call("linalg_det", SINGULAR),
    call("linalg_slogdet", SINGULAR),
    call("linalg_matrix_rank", SINGULAR),
    call("linalg_matrix_rank", rand(3, 3), 1.0),
    call("linalg_pinv", SINGULAR),
    call("linalg_lu_factor_ex", SINGULAR),
    call("linalg_cond", SINGULAR, 1),
    call("linalg_matrix_exp", T([[0.0, 40.0], [-40.0, 0.0]]).double()),
    call("svd", rand(4, 2), True, False),
    call("vander", T([2, 3]), 3),
)
def test_degenerate_matrices(case):
    assert_agrees(case)


def test_info_names_the_matrix_that_failed_and_the_others_are_right():
    batch = torch.stack([SINGULAR, torch.eye(2) * 4])
    for name in ("linalg_inv_ex", "linalg_cholesky_ex"):
        with np.errstate(all="ignore"):
            result, info = getattr(aten, name)(batch.numpy())
        expected, expected_info = getattr(torch.ops.aten, name)(batch)
        assert_same((result[1], info), (expected[1], expected_info))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_vectors_of_arbitrary_phase_rebuild_the_matrix(dtype):
    a = rand(2, 3, 3, dtype=dtype).numpy()
    u, values, vh = aten.linalg_svd(a)
    assert_same(u * values[:, None] @ vh, a)
    values, vectors = aten.linalg_eig(a)
    assert_same(vectors * values[:, None], a @ vectors)
    hermitian = a + a.conj().mT
    values, vectors = aten.linalg_eigh(hermitian, "U")
    assert_same(vectors * values[:, None] @ vectors.conj().mT, hermitian)


@each(
    call("linalg_inv", SINGULAR),
    call("linalg_inv", rand(2, 3)),
    call("linalg_det", SINGULAR.long()),
    call("linalg_solve", SINGULAR, rand(2)),
    call("linalg_solve", rand(2, 2), rand(3)),
    call("linalg_cholesky", -SINGULAR),
    call("linalg_svd", SINGULAR * NAN),
    call("linalg_matrix_norm", SINGULAR, 3),
    call("linalg_norm", rand(2, 2, 2), 2),
    call("linalg_qr", SINGULAR, "raw"),
)
def test_refusals(case):
    assert_both_refuse(case)
