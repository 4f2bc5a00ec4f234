"""Recurrent layers as whole loops. Single cells decompose."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from ...ir.conditions import conditions_in_force
from ...ir.objects import ScriptObject
from ...ir.refusal import require
from ...ir.sizes import require_same, require_shape, size_of
from ...ops.quantized.packed import unpack
from ..composites import sigmoid
from ..elementwise import maximum, tanh
from ..joins import concat
from ..loops import carry, finish_loop
from ..term import FLOATS, Term
from ..views import flipped, new_axis, pieces, selected, transpose
from .products import linear
from .quantized import dynamic_linear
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


class Layers(NamedTuple):
    """The products of one layer in one direction."""

    of_input: Callable[[Term], Term]
    of_state: Callable[[Term], Term]
    projection: Callable[[Term], Term] | None = None


def _float_layers(parameters: list[Term], has_biases: bool) -> Layers:
    biases = parameters[2:4] if has_biases else []
    matrices = [*parameters[:2], *parameters[2 + len(biases) :]]
    pairs = zip_longest(matrices, biases)
    return Layers(*(partial(linear, weight=matrix, bias=bias) for matrix, bias in pairs))


def _quantized_layers(parameters: list[ScriptObject], has_biases: bool) -> Layers:
    weights = unpack(parameters[0])
    layers = weights.w_ih, weights.w_hh
    return Layers(*(partial(dynamic_linear, each.layer, each.reduce_range) for each in layers))


def _one_direction(cell: Cell, x: Term, initial: list[Term], layers: Layers) -> list[Term]:
    """The last states, and then all outputs."""
    index = conditions_in_force().new_loop_index()
    from_input = selected(layers.of_input(x), 0, size_of(index))
    states = carry(index, initial)
    updated = cell(from_input, layers.of_state(states[0]), states)
    if layers.projection:
        updated[0] = layers.projection(updated[0])
    return finish_loop(index, x.shape[0], states, updated, updated[:1])


def recurrent(
    cell: Cell,
    layers_of: Callable[[Any, bool], Layers],
    x: Term,
    initial: Term | list[Term],
    parameters: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    *quantization_options: Any,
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
            *last, steps = _one_direction(cell, turn(x), states, layers_of(own, has_biases))
            outputs.append(turn(steps))
            last_states.append([new_axis(state, 0) for state in last])
        x = concat(outputs, 2)
    x = transpose(x, (1, 0, 2)) if batch_first else x
    return x, *(concat(states, 0) for states in zip(*last_states, strict=True))


def _quantized_step(cell: Cell, x: Term, state: Term | list[Term], *parameters: Any) -> Any:
    states = state if isinstance(state, list) else [state]
    for part in states:
        require_same(part.shape[0], x.shape[0])
    pairs = zip(parameters[:2], (x, states[0]), strict=True)
    from_input, from_state = (dynamic_linear(unpack(layer), True, given) for layer, given in pairs)
    updated = cell(from_input, from_state, states)
    return tuple(updated) if isinstance(state, list) else updated[0]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda x, h, _: [tanh(x + h)],
    "rnn_relu": lambda x, h, _: [maximum(0, x + h)],
}
for _name, _cell in _CELLS.items():
    lowers(_name)(partial(recurrent, _cell, _float_layers))
    lowers(f"quantized::quantized_{_name}_cell_dynamic")(partial(_quantized_step, _cell))
for _name in ("lstm", "gru"):
    lowers(f"quantized_{_name}")(partial(recurrent, _CELLS[_name], _quantized_layers))
