from itertools import product

import torch

from .calls import NAN, T, assert_agrees, assert_both_refuse, call, each, rand

MATRIX, TIES = rand(4, 7), rand(4, 7, dtype=torch.int64)
GAPS = T([[2.0, NAN, -1.0, NAN, 5.0], [3.0, 1.0, 4.0, 0.0, 2.0]])
EDGES = T([-1.0, 0.0, 0.0, 2.0])
BOTH = (False, True)


@each(
    *(
        call("sort", x, 0, descending)
        for x in (TIES, TIES > 2, GAPS.t(), GAPS.t().bfloat16(), rand(), rand(0, 2))
        for descending in BOTH
    ),
    call("sort", TIES, stable=True, descending=True),
    call("argsort", T([-(2**63), 2**63 - 1, 0]), -1, True),
    call("msort", MATRIX),
    *(call("topk", x, 3, -1, largest) for x in (MATRIX, rand(2, 500)) for largest in BOTH),
    *(
        call("topk", torch.cat([GAPS[:, :3], rand(2, 500)], 1).t(), 4, 0, largest)
        for largest in BOTH
    ),
    call("topk", rand(0, 300), 2),
    call("topk", rand(3, 300), 300),
    call("topk", T([1.0, NAN, 3.0]), 2),
    call("topk", MATRIX, 0, 0),
    call("topk", rand(), 1),
    call("kthvalue", MATRIX, 2, 0, True),
    call("median", TIES, 0),
    call("median", GAPS, 1),
    call("median", MATRIX),
    call("median", rand(0)),
    call("nanmedian", GAPS, 1, True),
    call("nanmedian", GAPS),
    call("mode", TIES),
    call("mode", rand(), 0, True),
    *(
        call(name, GAPS, T([0.0, 0.3, 0.625, 1.0]), 1, interpolation=interpolation)
        for name in ("quantile", "nanquantile")
        for interpolation in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    call("quantile", MATRIX, 0.4, None, True),
    call("quantile", MATRIX, 0.4),
)
def test_order_statistics(case):
    assert_agrees(case)


@each(
    *(call("_unique2", TIES, True, *wanted) for wanted in product(BOTH, BOTH)),
    *(call("unique_consecutive", TIES, *wanted) for wanted in product(BOTH, BOTH)),
    *(call("unique_consecutive", TIES[0], *wanted, 0) for wanted in product(BOTH, BOTH)),
    call("_unique2", GAPS),
    call("_unique2", rand(0, 2), True, True, True),
    call("_unique", TIES > 2, True, True),
    call("unique_dim", TIES[:2] // 3 - 1, 1, True, True, True),
    call("unique_consecutive", TIES[:2] // 3, True, True, -1),
    *(call("searchsorted", EDGES, GAPS, right=right) for right in BOTH),
    call("searchsorted", TIES.sort().values, TIES[:, :2], side="right", out_int32=True),
    call("searchsorted", MATRIX, MATRIX, sorter=MATRIX.argsort()),
    call("searchsorted", rand(0), 1.5),
    call("bucketize", TIES, EDGES),
    call("isin", TIES, T([1.0, 2.5]), invert=True),
    call("isin", 3, TIES),
    call("isin", GAPS, GAPS),
)
def test_searching(case):
    assert_agrees(case)


@each(
    call("bincount", TIES[0], None, 9),
    call("bincount", TIES[0], MATRIX[0]),
    call("bincount", TIES[0, :0]),
    call("histc", MATRIX, 5),
    call("histc", GAPS, 3, 0, 4),
    call("histc", torch.ones(3), 4),
    call("histogram", MATRIX, 4, weight=MATRIX.abs(), density=True),
    call("histogram", TIES.float(), T([0.0, 1.0, 3.0])),
    call("histogram", MATRIX, T([-1.0, 1.0, 0.0, 2.0])),
    call("histogramdd", rand(20, 2), [2, 3], [-1.0, 1.0, -2.0, 2.0]),
)
def test_histograms(case):
    assert_agrees(case)


@each(
    call("sort", MATRIX, 2),
    call("sort", rand(2, dtype=torch.complex64)),
    call("topk", MATRIX, 8),
    call("kthvalue", MATRIX, 0),
    call("median", rand(2, 0), 1),
    call("quantile", MATRIX, 1.5),
    call("quantile", TIES, 0.5),
    call("searchsorted", MATRIX, EDGES),
    call("searchsorted", EDGES, EDGES, right=True, side="left"),
    call("bincount", T([-1])),
    call("histc", GAPS),
    call("histogram", MATRIX, 0),
)
def test_refusals(case):
    assert_both_refuse(case)
