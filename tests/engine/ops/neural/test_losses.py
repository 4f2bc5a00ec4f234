import pytest
import torch

from .compare import check, check_refused, randn

X, Y, Z = randn(3, 4, 5)
SIGNS, CHANCES = Y.sign(), Y.sigmoid()
LABELS, WEIGHTS = torch.tensor([4, 0, 2, 2]), randn(5).abs()
reductions = pytest.mark.parametrize("reduction", [0, 1, 2], ids=["none", "mean", "sum"])


@reductions
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("l1_loss", (X, Y), ()),
        ("mse_loss", (X, Y[0]), ()),
        ("huber_loss", (X, Y), (0.7,)),
        ("smooth_l1_loss", (X, Y), (0.7,)),
        ("smooth_l1_loss", (X, Y), (0.0,)),
        ("soft_margin_loss", (X, SIGNS), ()),
        ("hinge_embedding_loss", (X, SIGNS, 0.5), ()),
        ("margin_ranking_loss", (X, Z, SIGNS, 0.5), ()),
        ("cosine_embedding_loss", (X, Z, SIGNS[:, 0], -0.2), ()),
        ("triplet_margin_loss", (X, Y, Z, 1.0, 1.5, 1e-6, True), ()),
        ("kl_div", (X, Y.relu()), ()),
        ("poisson_nll_loss", (X, Y.abs() * 2, True, True, 1e-8), ()),
        ("poisson_nll_loss", (X.abs(), Y.relu(), False, True, 1e-8), ()),
        ("binary_cross_entropy", (X.clamp(0, 1), CHANCES, WEIGHTS), ()),
        ("binary_cross_entropy_with_logits", (X * 30, CHANCES, WEIGHTS, WEIGHTS), ()),
        ("nll_loss", (X, LABELS, WEIGHTS), (2,)),
        ("nll_loss_nd", (X[0], LABELS[0], None), ()),
        ("nll_loss_nd", (randn(1, 5, 4), LABELS[None], None), ()),
        ("cross_entropy_loss", (X, LABELS, WEIGHTS), (0, 0.2)),
        ("cross_entropy_loss", (X, CHANCES, WEIGHTS), (-100, 0.2)),
        ("multi_margin_loss", (X, LABELS, 2, 0.5, WEIGHTS), ()),
        ("multilabel_margin_loss", (X[:2], torch.tensor([[3, 0, -1, 1, 2], [-1] * 5])), ()),
    ],
)
def test_losses(name, before, after, reduction):
    check(name, *before, reduction, *after)


def test_labels_must_be_classes():
    check_refused("nll_loss", X, LABELS - 1, match="out of range")


@reductions
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc(reduction, zero_infinity):
    scores, steps, lengths = randn(6, 4, 5).log_softmax(2), [6, 3, 5, 4], [3, 3, 0, 1]
    padded = torch.tensor([[1, 2, 2], [3, 3, 4], [1, 1, 1], [4, 1, 1]])  # the second can't fit
    for targets in (padded, torch.tensor([1, 2, 2, 3, 3, 4, 4])):
        check("ctc_loss", scores, targets, steps, lengths, 0, reduction, zero_infinity)


@pytest.mark.parametrize("p", [0.0, 1.0, 2.0, 3.5, torch.inf])
def test_distances(p):
    check("pairwise_distance", X, Y[0], p)
    check("pdist", X, p)


@pytest.mark.parametrize("other", [Y, Y[:, :1], Y[0], Y * 0])
def test_cosine_similarity(other):
    check("cosine_similarity", X, other)
