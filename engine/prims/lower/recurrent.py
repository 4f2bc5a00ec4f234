"""Recurrent layers as whole loops. Single cells decompose."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from ...ir.conditions import conditions_in_force
from ...ir.dtypes import INT64
from ...ir.objects import ScriptObject
from ...ir.refusal import require
from ...ir.sizes import Size, require_same, require_shape, size_of
from ...ops.quantized.packed import unpack
from ..composites import sigmoid
from ..elementwise import checked, convert, equal, maximum, select, tanh, widen
from ..indexing import Scatter, take
from ..joins import concat
from ..loops import carry, finish_loop
from ..reductions import Scan, highest
from ..sources import iota
from ..term import Term, add
from ..views import flipped, full, new_axis, pieces, reshape, selected, sliced, transpose
from .products import linear
from .quantized import dynamic_linear
from .registry import lowers

# From what the input and the state add to the gates, and the old states, the new states.
Cell = Callable[[Term, Term, list[Term]], list[Term]]

_MOST_PADDED = 6  # places for each packed row; past that NumPy, which pads nothing, is faster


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
    parameters = list(map(widen, parameters))
    biases = parameters[2:4] if has_biases else []
    matrices = [*parameters[:2], *parameters[2 + len(biases) :]]
    pairs = zip_longest(matrices, biases)
    return Layers(*(partial(linear, weight=matrix, bias=bias) for matrix, bias in pairs))


def _quantized_layers(parameters: list[ScriptObject], has_biases: bool) -> Layers:
    weights = unpack(parameters[0])
    layers = weights.w_ih, weights.w_hh
    return Layers(*(partial(dynamic_linear, each.layer, each.reduce_range) for each in layers))


class Form(Protocol):
    """How a tensor holds a batch of sequences."""

    steps: Size
    batch: Size

    def at(self, x: Term, step: Size) -> Term:
        """A row for each sequence."""

    def where_present(self, step: Size, x: Term, otherwise: Term | int) -> Term:
        """The rows of `x` whose sequences have this step, and `otherwise` for the rest."""

    def collected(self, outputs: Term) -> Term:
        """[steps, batch, width] in this form."""


class Padded:
    """Sequences of one length, as [steps, batch, width]."""

    def __init__(self, x: Term) -> None:
        self.steps, self.batch = x.shape[:2]

    def at(self, x: Term, step: Size) -> Term:
        return selected(x, 0, step)

    def where_present(self, step: Size, x: Term, otherwise: Term | int) -> Term:
        return x

    def collected(self, outputs: Term) -> Term:
        return outputs


class Packed:
    """The rows of each step, one step after another. It runs as if it were padded."""

    def __init__(self, rows: Term, batch_sizes: Term, batch: Size) -> None:
        self.steps, self.batch, count = batch_sizes.shape[0], batch, rows.shape[0]
        require(self.steps * batch <= _MOST_PADDED * count, "its sequences differ much in length")
        ends = Scan(add, 0)(batch_sizes)
        earlier = take(batch_sizes, 0, maximum(0, iota(self.steps) - 1))
        is_sorted = (batch_sizes >= 1) & (batch_sizes <= earlier)
        fits = equal(selected(batch_sizes, 0, 0), batch) & equal(highest(ends, [0]), count)
        sizes = checked(batch_sizes, is_sorted & fits, "the batch sizes do not fit the rows")
        self._is_present = iota(batch) < new_axis(sizes, 1)
        places = new_axis(ends - sizes, 1) + iota(batch)
        self._rows = select(self._is_present, places, 0)
        numbers = reshape(iota(self.steps * batch), places.shape)
        spare = select(self._is_present, places, count)  # The absent all go to one more row.
        inverse = Scatter(None)(full([count + 1], 0, INT64), numbers, spare)
        self._places = sliced(inverse, 0, 0, count)

    def at(self, x: Term, step: Size) -> Term:
        """Masked, or a NaN would pass between sequences in a gradient."""
        return self.where_present(step, take(x, 0, selected(self._rows, 0, step)), 0)

    def where_present(self, step: Size, x: Term, otherwise: Term | int) -> Term:
        return select(new_axis(selected(self._is_present, 0, step), 1), x, otherwise)

    def collected(self, outputs: Term) -> Term:
        return take(reshape(outputs, (self.steps * self.batch, outputs.shape[2])), 0, self._places)


def _one_direction(
    cell: Cell, form: Form, x: Term, initial: list[Term], layers: Layers, is_backward: bool
) -> list[Term]:
    """The last states, and then all outputs."""
    index = conditions_in_force().new_loop_index()
    step = form.steps - 1 - size_of(index) if is_backward else size_of(index)
    states = carry(index, initial)
    # Zeros keep an absent sequence out of the range by which a state is quantized.
    from_state = layers.of_state(form.where_present(step, states[0], 0))
    updated = cell(form.at(layers.of_input(x), step), from_state, states)
    if layers.projection:
        updated[0] = layers.projection(updated[0])
    updated = [form.where_present(step, *pair) for pair in zip(updated, states, strict=True)]
    *last, outputs = finish_loop(index, form.steps, states, updated, updated[:1])
    return [*last, form.collected(flipped(outputs, 0) if is_backward else outputs)]


def _network(
    cell: Cell,
    layers_of: Callable[[Any, bool], Layers],
    form: Form,
    x: Term,
    initial: list[Term],
    parameters: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> list[Term]:
    """Half precision is rounded only at the end, as by the kernel."""
    require(not (train and dropout), "it draws random numbers")
    directions = 2 if bidirectional else 1
    cells = layers * directions
    each, last_states = len(parameters) // cells, []
    dtype, x = x.dtype, widen(x)
    for state in initial:
        require_shape(state.shape[:2], (cells, form.batch))
    for layer in range(0, cells, directions):
        outputs = []
        for place in range(layer, layer + directions):
            states = [widen(selected(state, 0, place)) for state in initial]
            own = layers_of(parameters[place * each : (place + 1) * each], has_biases)
            *last, steps = _one_direction(cell, form, x, states, own, place > layer)
            outputs.append(steps)
            last_states.append([new_axis(state, 0) for state in last])
        x = concat(outputs, x.ndim - 1)
    finals = (concat(states, 0) for states in zip(*last_states, strict=True))
    return [convert(result, dtype) for result in (x, *finals)]


def recurrent(
    cell: Cell, layers_of: Callable[[Any, bool], Layers], x: Term, *arguments: Any
) -> tuple[Term, ...]:
    """Options of quantization may follow those that are read here."""
    run = partial(_network, cell, layers_of)
    if x.ndim == 2:
        batch_sizes, state, *options = arguments[:8]
        initial = _listed(state)
        return tuple(run(Packed(x, batch_sizes, initial[0].shape[1]), x, initial, *options))
    state, *options, batch_first = arguments[:8]
    order = (1, 0, 2) if batch_first else (0, 1, 2)
    x = transpose(x, order)
    outputs, *last = run(Padded(x), x, _listed(state), *options)
    return transpose(outputs, order), *last


def _listed(state: Term | list[Term]) -> list[Term]:
    return state if isinstance(state, list) else [state]


def _quantized_step(cell: Cell, x: Term, state: Term | list[Term], *parameters: Any) -> Any:
    states = _listed(state)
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
