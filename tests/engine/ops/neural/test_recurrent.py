import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from jitserve.engine.errors import UnsupportedOperatorError
from tests.oracle import to_numpy

from .compare import both_forms, check, check_refused, randn, run

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
LENGTHS = torch.tensor([4, 2, 1])
kinds = pytest.mark.parametrize("kind", GATES)


def state(kind, *shape):
    return [randn(*shape), -randn(*shape)] if kind == "lstm" else randn(*shape)


def parameters(kind, **options):
    torch.manual_seed(0)
    module = {"lstm": nn.LSTM, "gru": nn.GRU}.get(kind, nn.RNN)(3, 5, **options)
    return [parameter.detach() for parameter in module.parameters()]


@kinds
@both_forms
@pytest.mark.parametrize("bias", [False, True])
def test_cells(kind, bias, decomposed):
    weights = parameters(kind, bias=bias)
    check(f"{kind}_cell", randn(2, 3), state(kind, 2, 5), *weights, decomposed=decomposed)


@kinds
@both_forms
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 2)])
@pytest.mark.parametrize(("bias", "batch_first"), [(True, False), (False, True)])
def test_sequences(kind, layers, directions, bias, batch_first, decomposed):
    weights = parameters(kind, num_layers=layers, bias=bias, bidirectional=directions == 2)
    hx = state(kind, layers * directions, 4 if batch_first else 2, 5)
    options = bias, layers, 0.5, False, directions == 2, batch_first
    check(kind, randn(4, 2, 3), hx, weights, *options, decomposed=decomposed)


@kinds
def test_packed_sequences(kind):
    packed = pack_padded_sequence(randn(4, 3, 3), LENGTHS)
    weights = parameters(kind, num_layers=2, bidirectional=True)
    check(kind, *packed[:2], state(kind, 4, 3, 5), weights, True, 2, 0.0, False, True)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_projections():
    weights, hx = parameters("lstm", num_layers=2, proj_size=2), [randn(2, 1, 2), randn(2, 1, 5)]
    check("lstm", randn(4, 1, 3), hx, weights, True, 2, 0.0, False, False, False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_keeps_the_dtype(dtype):
    x, hx, *weights = (t.to(dtype) for t in (randn(4, 2, 3), randn(1, 2, 5), *parameters("gru")))
    check("gru", x, hx, weights, True, 1, 0.0, False, False, False)


def test_long_sequences_are_not_unrolled():
    arguments = to_numpy((randn(99, 1, 3), randn(1, 1, 5), parameters("gru")))
    with pytest.raises(UnsupportedOperatorError, match="too many steps"):
        run("gru", *arguments, True, 1, 0.0, False, False, False, decomposed=True)


def test_the_state_is_not_broadcast():
    check_refused("gru_cell", randn(2, 3), randn(1, 5), *parameters("gru"), match="hidden size")


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(batch_first):
    x = randn(3, 5, 2) if batch_first else randn(5, 3, 2)
    packed = map(torch.from_numpy, check("_pack_padded_sequence", x, LENGTHS, batch_first))
    check("_pad_packed_sequence", *packed, batch_first, -1.0, 6)
    check_refused("_pack_padded_sequence", x, LENGTHS.flip(0), batch_first, match="sorted")
    check_refused("_pack_padded_sequence", x, LENGTHS - 1, batch_first, match="length")


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pad_sequence(batch_first, side):
    check("pad_sequence", [randn(2, 3), randn(4, 3), randn(0, 3)], batch_first, 7.0, side)
