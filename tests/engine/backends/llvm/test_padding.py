"""Products skip the tokens that a mask hides, but only where no answer can tell."""

import numpy as np
import pytest

from jitserve.engine.backends import backend_for
from jitserve.engine.backends.llvm.program.heads import Attend
from jitserve.engine.backends.llvm.program.views import Storage
from tests.engine.backends.llvm.kernels import assert_same_on_any_threads, heads_of, kernels_of
from tests.engine.groups import Calls, floats, ints, weights, with_value

LOWEST = float(np.finfo(np.float32).min)
PADDING = 0  # the token


def fused_attention(aten, query, key, value, mask):
    return aten.scaled_dot_product_attention(query, key, value, aten.ne(for_keys(aten, mask), 0))


def spelt_out(hiding=LOWEST, bias=None):
    def attention(aten, query, key, value, mask):
        scores = aten.div(aten.matmul(query, aten.transpose(key, 2, 3)), 4.0)
        scores = scores if bias is None else aten.add(scores, bias)
        added = aten.mul(aten.rsub(for_keys(aten, mask), 1.0), hiding)
        return aten.matmul(aten.softmax(aten.add(scores, added), -1), value)

    return attention


def filled(fill, bias=None):
    def attention(aten, query, key, value, mask):
        scores = aten.matmul(query, aten.transpose(key, 2, 3))
        scores = scores if bias is None else aten.add(scores, bias)
        scores = aten.masked_fill(scores, aten.eq(for_keys(aten, mask), 0), fill)
        return aten.matmul(aten.softmax(scores, -1), value)

    return attention


def for_keys(aten, mask):
    return aten.unsqueeze(aten.unsqueeze(mask, 1), 1)


def weighted(aten, states, mask):
    return aten.mul(states, aten.unsqueeze(mask, -1))


def summed(aten, states, mask):
    return aten.sum(weighted(aten, states, mask), [1])


def first_token(aten, states, mask):
    return aten.select(states, 1, 0)


def highest(aten, states, mask):
    return aten.amax(aten.masked_fill(states, aten.unsqueeze(aten.eq(mask, 0), -1), -9.0), [1])


def encoder(attend=fused_attention, pool=summed, table=None, width=64):
    """Two layers of three products each."""
    table = floats(9, width) if table is None else table

    def heads(aten, x):
        return aten.transpose(aten.unflatten(x, 2, [4, width // 4]), 1, 2)

    def model(aten, tokens, mask):
        x = aten.embedding(table, tokens)
        for seed in (0, 3):
            query, key = (aten.linear(x, weights(width, width, seed=seed + n)) for n in (0, 1))
            mixed = attend(aten, heads(aten, query), heads(aten, key), heads(aten, x), mask)
            mixed = aten.flatten(aten.transpose(mixed, 1, 2), 2, 3)
            mixed = aten.linear(mixed, weights(width, width, seed=seed + 2), floats(width))
            x = aten.layer_norm(aten.add(x, aten.gelu(mixed)), [width])
        return pool(aten, x, mask)

    return model


def batch(*lengths, longest=None):
    mask = np.arange(longest or max(lengths)) < np.array(lengths)[:, None]
    return ints(*mask.shape, low=1, high=9) * mask, mask.astype(np.float32)


def skipping_products(fused):
    heads = (kernel.head for kernel in kernels_of(fused))
    return sum(type(head).__name__ == "Product" and len(head.reads) == 3 for head in heads)


@pytest.mark.parametrize(
    ("attend", "pool", "skipping"),
    [
        (fused_attention, summed, 6),
        (fused_attention, highest, 6),
        (fused_attention, first_token, 4),  # The last layer's others have one row anyway.
        (spelt_out(), summed, 6),
        (filled(LOWEST), summed, 6),
        (spelt_out(bias=floats(4, 1, 1)), summed, 6),
    ],
)
def test_padding_is_skipped_wherever_it_lies(attend, pool, skipping):
    fused = Calls(encoder(attend, pool), *batch(7, 3, 5)).compile(dynamic=True)
    assert skipping_products(fused) == skipping
    tokens, mask = batch(50, 50, 50, 50)
    gaps = ints(*mask.shape, high=2).astype(np.float32)
    for inputs in (batch(7, 3, 5), batch(110, 0, 0, 9), batch(0, 0, longest=4), (tokens, gaps)):
        fused.assert_answers(*inputs)
    fused.assert_answers(tokens, mask)


@pytest.mark.parametrize("attend", [fused_attention, spelt_out()])
def test_attention_stops_at_the_last_key_that_counts(attend):
    tokens, mask = batch(150, 1, 70, 33)
    mask[2, :40] = 0
    fused = Calls(encoder(attend), tokens, mask).check()
    heads = [kernel.head for kernel in kernels_of(fused) if isinstance(kernel.head, Attend)]
    assert [head.reads[4].buffer.storage for head in heads] == [Storage.SCRATCH] * 2


def test_a_padded_query_stays_finite_although_the_first_key_is_hidden():
    def attend(aten, query, key, value, mask):
        scores = aten.add(
            aten.matmul(query, aten.transpose(key, 2, 3)), aten.log(for_keys(aten, mask))
        )
        return aten.matmul(aten.softmax(scores, -1), value)

    tokens, mask = batch(9, 9)
    mask[1, :5] = 0
    assert skipping_products(Calls(encoder(attend), tokens, mask).check()) == 6


def test_a_mask_that_follows_from_a_product_steers_none():
    def attend(aten, query, key, value, mask):
        learnt = aten.matmul(key, aten.transpose(query, 2, 3))
        return spelt_out(bias=learnt)(aten, query, key, value, mask)

    assert skipping_products(Calls(encoder(attend), *batch(6, 2)).check()) == 0


def test_scores_that_are_filled_with_a_moderate_number_hide_no_key():
    fused = Calls(encoder(filled(-3.0)), *batch(6, 2)).check()
    assert skipping_products(fused) == 0


def test_filled_scores_forget_what_was_added_to_them():
    future = np.triu(np.full((6, 6), LOWEST, np.float32), 1)
    fused = Calls(encoder(filled(LOWEST, future), first_token), *batch(6, 0)).check()
    assert skipping_products(fused) == 0


def test_a_number_may_be_all_that_is_added_to_the_scores():
    def attend(aten, query, key, value, mask):
        scores = aten.add(aten.matmul(query, aten.transpose(key, 2, 3)), 1e-6)
        return aten.matmul(aten.softmax(scores, -1), value)

    assert skipping_products(Calls(encoder(attend), *batch(6, 2)).check()) == 2


def test_a_blind_query_is_declined_although_no_product_reads_its_flags():
    def model(aten, tokens, mask):
        x = aten.unsqueeze(aten.embedding(weights(9, 4096), tokens), 1)
        mixed = aten.squeeze(filled(-np.inf)(aten, x, x, x, mask), 1)
        return summed(aten, aten.linear(mixed, weights(1, 4096)), mask)

    assert Calls(model, *batch(7, 3)).check().assert_agrees(*batch(7, 0)) is False


@pytest.mark.parametrize("attend", [spelt_out(), filled(LOWEST)])
def test_a_query_whose_keys_are_all_hidden_weighs_them_alike(attend):
    fused = Calls(encoder(attend, first_token), *batch(6, 0)).check()
    assert skipping_products(fused) == 4


def test_a_mask_that_only_lowers_scores_hides_no_key():
    fused = Calls(encoder(spelt_out(hiding=-3.0)), *batch(6, 2)).check()
    assert skipping_products(fused) == 6


@pytest.mark.parametrize("pool", [lambda aten, states, mask: states, weighted])
def test_padded_states_that_are_returned_are_computed(pool):
    """Even times zero, which keeps their signs."""
    inputs = batch(6, 2)
    fused = Calls(encoder(pool=pool), *inputs).check()
    assert np.array_equal(np.signbit(fused(*inputs)), np.signbit(fused.expected(*inputs)))
    assert skipping_products(fused) == 2  # only the keys


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
def test_padding_that_may_not_be_finite_is_computed(value):
    table = with_value(floats(9, 64), value, at=PADDING)
    fused = Calls(encoder(table=table), *batch(6, 6)).check()
    assert skipping_products(fused) == 0


def test_floats_from_the_caller_may_not_be_finite():
    def model(aten, x, mask):
        attended = aten.scaled_dot_product_attention(x, x, x)
        return summed(aten, aten.linear(attended, weights(64, 64)), mask)

    assert skipping_products(Calls(model, floats(2, 6, 64), batch(6, 2)[1]).check()) == 0


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_mask_that_gives_a_padded_query_nan_is_declined(value):
    def model(aten, tokens, mask, added):
        def attend(aten, query, key, value, mask):
            scores = aten.add(aten.matmul(query, aten.transpose(key, 2, 3)), added)
            return aten.matmul(aten.softmax(scores, -1), value)

        return encoder(attend)(aten, tokens, mask)

    tokens, mask = batch(4, longest=6)
    added = np.tile(np.where(mask == 0, LOWEST, 0).astype(np.float32), (6, 1))
    fused = Calls(model, tokens, mask, added).check()
    added[-1] = value
    assert fused.assert_agrees(tokens, mask, added) is False
    assert np.isnan(fused.run(tokens, mask, added)).all()


def test_attention_adds_a_bias_and_a_mask_in_one_kernel():
    def model(aten, x, mask):
        return spelt_out(-1e4, bias=floats(2, 19, 19))(aten, x, x, x, mask)

    fused = Calls(model, floats(3, 2, 19, 8), batch(19, 4, 11)[1]).check()
    assert [head for head in heads_of(fused) if head != "Transposition"] == ["Attend"]


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.03), ("bfloat16", 0.01)])
def test_a_lower_precision_skips_padding_too(precision, error):
    inputs = batch(9, 2)
    fused = Calls(encoder(width=256), *inputs).compile(backend=backend_for("cpu", precision))
    (ours,), (expected,) = fused(*inputs), fused.expected(*inputs)
    assert 1e-4 < np.abs(ours - expected).max() / np.abs(expected).max() < error
    assert skipping_products(fused) == 6


def test_skipping_does_not_depend_on_the_number_of_threads():
    assert_same_on_any_threads(encoder(), *batch(90, 0, 7, 61))
