import pytest
import torch

from tests.oracle import assert_same, to_numpy

from .compare import check, check_refused, randn, run

TABLE = randn(6, 3)
IDS = torch.tensor([5, 2, 2, 0, 1, 4, 2])


@pytest.mark.parametrize("ids", [IDS, IDS[0], IDS[:0], IDS[:6].view(2, 3).int()])
def test_embedding(ids):
    check("embedding", TABLE, ids)


def test_embedding_refuses_what_a_subscript_accepts():
    check_refused("embedding", TABLE, torch.tensor([2, -1]), match="-1 is not among 0 to 5")
    check_refused("embedding", TABLE, torch.tensor([6]), match="out of range")
    check_refused("embedding", TABLE, torch.tensor([True]), match="int64 or int32")


def test_renorm_shortens_only_the_rows_in_use():
    ours, theirs = to_numpy(TABLE.clone()), TABLE.clone()
    run("embedding_renorm_", ours, to_numpy(IDS[:3]), 0.8, 2.0)
    assert_same(ours, torch.embedding_renorm_(theirs, IDS[:3], 0.8, 2.0))


@pytest.mark.parametrize(("mode", "weights"), [(0, None), (0, randn(7)), (1, None), (2, None)])
@pytest.mark.parametrize("padding_idx", [None, 2, -1])
@pytest.mark.parametrize("include_last", [False, True])
def test_bags(mode, weights, padding_idx, include_last):
    offsets = torch.tensor([0, 1, 3, 3, 7])
    arguments = TABLE, IDS, offsets, False, mode, False, weights, include_last, padding_idx
    expected = torch.ops.aten.embedding_bag(*arguments)[0]
    assert_same(run("embedding_bag", *to_numpy(arguments))[0], expected)


def test_the_maximum_of_a_bag_keeps_only_a_nan_that_comes_first():
    table = TABLE.index_fill(0, torch.tensor([2]), torch.nan)
    arguments = table, IDS, torch.tensor([0, 2, 4]), False, 2
    expected = torch.ops.aten.embedding_bag(*arguments)[0]
    assert_same(run("embedding_bag", *to_numpy(arguments))[0], expected)


def test_bags_need_offsets_from_zero():
    check_refused("embedding_bag", TABLE, IDS, torch.tensor([1, 3]), match="offsets")


def test_one_hot():
    check("one_hot", IDS)
    check("one_hot", IDS[0], 8)
    check_refused("one_hot", IDS, 3, match="out of range")
