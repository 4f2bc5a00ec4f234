"""Recurrent layers as whole loops. Single cells decompose."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir.conditions import conditions_in_force
from ...ir.refusal import require
from ...ir.sizes import require_shape, size_of
from ..composites import sigmoid
from ..elementwise import maximum, tanh
from ..joins import concat
from ..loops import carry, finish_loop
from ..term import FLOATS, Term
from ..views import flipped, new_axis, pieces, selected, transpose
from .products import linear
from .registry import lowers

# From what the input and the state add to the gates, and the old states, the new states.
Cell = Callable[[Term, Term, list[Term]], list[Term]]


def _gates(x: Term, count: int) -> list[Term]:
    return pieces(x, 1, [x.shape[1] // count] * count)


def _lstm(from_input: Term, from_state: Term, states: list[Term]) -> list[Term]:
    admit, keep, candidate, show = _gates(from_state + from_input, 4)
    memory = sigmoid(keep) * states[1] + sigmoid(admit) * tanh(candidate)
    return [sigmoid(show) * tanh(memory), memory]


def _gru(from_input: Term, from_state: Term, states: list[Term]) -> list[Term]:
    inputs, hidden = _gates(from_input, 3), _gates(from_state, 3)
    reset, keep = sigmoid(inputs[0] + hidden[0]), sigmoid(inputs[1] + hidden[1])
    candidate = tanh(inputs[2] + reset * hidden[2])
    return [(states[0] - candidate) * keep + candidate]


def _one_direction(
    cell: Cell, x: Term, initial: list[Term], parameters: list[Term], has_biases: bool
) -> list[Term]:
    """The last states, and then all outputs."""
    of_input, of_state, *rest = parameters
    input_bias, state_bias, *projection = rest if has_biases else [None, None, *rest]
    index = conditions_in_force().new_loop_index()
    from_input = selected(linear(x, of_input, input_bias), 0, size_of(index))
    states = carry(index, initial)
    updated = cell(from_input, linear(states[0], of_state, state_bias), states)
    for matrix in projection:
        assert matrix is not None
        updated[0] = linear(updated[0], matrix, None)
    return finish_loop(index, x.shape[0], states, updated, updated[:1])


def recurrent(
    cell: Cell,
    x: Term,
    initial: Term | list[Term],
    parameters: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Term, ...]:
    require(x.ndim == 3 and isinstance(has_biases, bool), "packed sequences have no lowering")
    require(x.dtype in FLOATS, "half precision rounds after each gate")
    require(not (train and dropout), "it draws random numbers")
    directions = 2 if bidirectional else 1
    cells, initial = layers * directions, initial if isinstance(initial, list) else [initial]
    x, each = transpose(x, (1, 0, 2)) if batch_first else x, len(parameters) // cells
    for state in initial:
        require_shape(state.shape[:2], (cells, x.shape[1]))
    last_states = []
    for layer in range(0, cells, directions):
        outputs = []
        for place in range(layer, layer + directions):
            turn = partial(flipped, axis=0) if place > layer else lambda steps: steps
            states = [selected(state, 0, place) for state in initial]
            own = parameters[place * each : (place + 1) * each]
            *last, steps = _one_direction(cell, turn(x), states, own, has_biases)
            outputs.append(turn(steps))
            last_states.append([new_axis(state, 0) for state in last])
        x = concat(outputs, 2)
    x = transpose(x, (1, 0, 2)) if batch_first else x
    return x, *(concat(states, 0) for states in zip(*last_states, strict=True))


lowers("lstm")(partial(recurrent, _lstm))
lowers("gru")(partial(recurrent, _gru))
lowers("rnn_tanh")(partial(recurrent, lambda x, h, _: [tanh(x + h)]))
lowers("rnn_relu")(partial(recurrent, lambda x, h, _: [maximum(0, x + h)]))
