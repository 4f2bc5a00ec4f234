"""LSTM, GRU and tanh RNN layers."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import Tensor
from ..builder import OnnxBuilder, Operand
from ..sizes import require, same
from ..table import lowers
from ..tensors import concat, permute, reduce, require_dtype, reshape, slice_axis, swap_axes

# ONNX Runtime's gates are right to about 1e-7, which is too coarse for a result this small.
_FAINTEST_RESULT = 1e-2


@dataclass(frozen=True)
class _Cell:
    op: str
    gate_order: tuple[int, ...]  # torch's gates, in ONNX's order
    attributes: dict[str, Any]


def _stacked(gate_order: tuple[int, ...], directions: int, *parameters: Tensor) -> Tensor:
    """The parameters of each direction joined end to end, with their gates in ONNX's order."""
    gates = [
        np.split(parameter, len(gate_order))[i] for parameter in parameters for i in gate_order
    ]
    joined = np.concatenate(gates)
    return joined.reshape(directions, -1, *joined.shape[1:])


def _layer(
    cell: _Cell, x: Operand, states: list[Operand], parameters: list[list[Operand]]
) -> list[Operand]:
    """The outputs and last states of one layer, given its parameters for each direction."""
    onnx, directions = x.builder, len(parameters)
    (gates, inputs), (_, hidden) = parameters[0][0].shape, parameters[0][1].shape
    stack = partial(onnx.derive, _stacked, cell.gate_order, directions)
    from_input = stack(*(p[0] for p in parameters), shape=(directions, gates, inputs))
    from_state = stack(*(p[1] for p in parameters), shape=(directions, gates, hidden))
    biases = [bias for p in parameters for bias in p[2:]]
    bias = stack(*biases, shape=(directions, 2 * gates)) if biases else None

    steps, batch, width = x.shape
    same(width, inputs)
    for state in states:
        same(state.shape[1], batch)
        same(state.shape[2], hidden)
    direction = "bidirectional" if directions == 2 else "forward"
    options: dict[str, Any] = cell.attributes | {"hidden_size": hidden, "direction": direction}
    operands = (x, from_input, from_state, bias, None, *states)
    result = partial(onnx.emit, cell.op, *operands, **options)
    outputs = permute(result(shape=(steps, directions, batch, hidden)), [0, 2, 1, 3])
    last = [result(shape=(directions, batch, hidden), output=i + 1) for i in range(len(states))]
    return [reshape(outputs, (steps, batch, directions * hidden)), *last]


def recurrent(
    cell: _Cell,
    onnx: OnnxBuilder,
    x: Operand,
    initial: Operand | list[Operand],
    parameters: list[Operand],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Operand]:
    require_dtype(onnx.dtype)
    require(isinstance(parameters, list) and x.rank == 3, "packed sequences are not supported")
    require(not (train and dropout), "dropout is random")
    directions, each = 2 if bidirectional else 1, 4 if has_biases else 2
    require(len(parameters) == layers * directions * each, "projections are not supported")
    by_cell = [parameters[i : i + each] for i in range(0, len(parameters), each)]
    initial = initial if isinstance(initial, list) else [initial]
    for tensor in (x, *initial):
        onnx.decline_unless_finite(tensor)  # the gates clip, which would hide a NaN
    for state in initial:
        same(state.shape[0], len(by_cell))

    x = swap_axes(x, 0, 1) if batch_first else x
    last_states = []
    for first in range(0, len(by_cell), directions):
        states = [slice_axis(state, 0, first, first + directions) for state in initial]
        x, *last = _layer(cell, x, states, by_cell[first : first + directions])
        last_states.append(last)
    onnx.decline_unless(reduce("ReduceMax", x.apply("Abs"), range(3), False) > _FAINTEST_RESULT)
    x = swap_axes(x, 0, 1) if batch_first else x
    return [x, *(concat(state, 0) for state in zip(*last_states, strict=True))]


lowers("aten::lstm")(partial(recurrent, _Cell("LSTM", (0, 3, 1, 2), {})))
lowers("aten::gru")(partial(recurrent, _Cell("GRU", (1, 0, 2), {"linear_before_reset": 1})))
lowers("aten::rnn_tanh")(partial(recurrent, _Cell("RNN", (0,), {})))
