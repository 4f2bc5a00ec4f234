"""One time step of each kind of recurrent network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..blas import multiplied
from ..checks import check_same_dtype, widened
from ..dispatch import Aten, EagerNamespace
from ..registry import op
from .arrays import check_floating, check_rank_among

State = list[Any]  # the hidden state, then an LSTM's cell state


class Weights(NamedTuple):
    """Of one layer in one direction: `i` is the input, `h` the state and `r` its projection."""

    w_ih: Any
    w_hh: Any
    b_ih: Any = None
    b_hh: Any = None
    w_hr: Any = None


class StepKernels(EagerNamespace):
    """`aten` with bare NumPy for what a step calls, since a sequence makes many tiny calls.

    That is safe because all operands are matrices of one checked, full-precision dtype.
    """

    add, sub, mul, tanh = np.add, np.subtract, np.multiply, np.tanh

    def __init__(self) -> None:
        super().__init__("aten")

    def linear(self, x: Tensor, weight: Any, bias: Tensor | None) -> Any:
        product = multiplied(x, weight.T)
        return product if bias is None else product + bias

    def sigmoid(self, x: Tensor) -> Any:
        return 1 / (1 + np.exp(-x))

    def chunk(self, x: Tensor, chunks: int, dim: int) -> Any:
        return x.reshape(len(x), chunks, x.shape[dim] // chunks).swapaxes(0, 1)


STEP_KERNELS = StepKernels()


def _lstm(aten: Aten, from_input: Any, from_state: Any, state: State) -> State:
    enter, forget, candidate, leave = aten.chunk(aten.add(from_input, from_state), 4, 1)
    kept = aten.mul(aten.sigmoid(forget), state[1])
    cell = aten.add(kept, aten.mul(aten.sigmoid(enter), aten.tanh(candidate)))
    return [aten.mul(aten.sigmoid(leave), aten.tanh(cell)), cell]


def _gru(aten: Aten, from_input: Any, from_state: Any, state: State) -> State:
    input_reset, input_update, input_new = aten.chunk(from_input, 3, 1)
    state_reset, state_update, state_new = aten.chunk(from_state, 3, 1)
    reset = aten.sigmoid(aten.add(input_reset, state_reset))
    update = aten.sigmoid(aten.add(input_update, state_update))
    new = aten.tanh(aten.add(input_new, aten.mul(reset, state_new)))
    return [aten.add(new, aten.mul(update, aten.sub(state[0], new)))]


def _rnn_tanh(aten: Aten, from_input: Any, from_state: Any, state: State) -> State:
    return [aten.tanh(aten.add(from_input, from_state))]


def _rnn_relu(aten: Aten, from_input: Any, from_state: Any, state: State) -> State:
    return [aten.relu(aten.add(from_input, from_state))]


@dataclass(frozen=True)
class Cell:
    name: str
    combine: Callable[[Aten, Any, Any, State], State]
    states: int = 1

    @property
    def hx_type(self) -> str:
        return "Tensor" if self.states == 1 else "Tensor[]"

    def result_types(self, extra: int = 0) -> str:
        return f"({', '.join(['Tensor'] * (self.states + extra))})"

    def state_of(self, hx: Any) -> State:
        state = list(hx) if isinstance(hx, list) else [hx]
        if len(state) != self.states:
            raise ExecutionError(f"{self.name} expects {self.states} hidden states")
        return state

    def step(self, aten: Aten, from_input: Any, state: State, weights: Weights) -> State:
        """`from_input` is already multiplied, which a sequence does for all steps at once."""
        from_state = aten.linear(state[0], weights.w_hh, weights.b_hh)
        state = self.combine(aten, from_input, from_state, state)
        if weights.w_hr is not None:
            state[0] = aten.linear(state[0], weights.w_hr, None)
        return state


LSTM, GRU = Cell("lstm", _lstm, states=2), Cell("gru", _gru)
CELLS = (LSTM, GRU, Cell("rnn_tanh", _rnn_tanh), Cell("rnn_relu", _rnn_relu))


def check_state(state: State, leading: tuple[int, ...]) -> None:
    """NumPy would broadcast a state of the wrong batch size."""
    for part in state:
        if part.shape[:-1] != leading:
            expected = [*leading, *part.shape[-1:]]
            raise ExecutionError(f"expected hidden size {expected}, got {list(part.shape)}")


def in_full_precision(x: Tensor, *groups: list[Any]) -> list[list[Any]]:
    """Each group of operands, checked against the dtype of `x` and widened."""
    check_floating("a recurrent layer", x)
    for group in groups:
        check_same_dtype(x, *group)
    return [[None if part is None else widened(part) for part in group] for group in groups]


def run_cell(cell: Cell, aten: Aten, x: Any, hx: Any, *parameters: Any) -> Any:
    weights = Weights(*parameters)
    from_input = aten.linear(x, weights.w_ih, weights.b_ih)
    state = cell.step(aten, from_input, cell.state_of(hx), weights)
    return state[0] if cell.states == 1 else tuple(state)


def _cell_kernel(cell: Cell, x: Tensor, hx: Any, *parameters: Tensor | None) -> Any:
    check_rank_among(f"{cell.name}_cell", x, 2)
    state, weights = in_full_precision(x, cell.state_of(hx), list(parameters))
    check_state(state, x.shape[:1])
    result = run_cell(cell, STEP_KERNELS, widened(x), state, *weights)
    if cell.states == 1:
        return result.astype(x.dtype, copy=False)
    return tuple(part.astype(x.dtype, copy=False) for part in result)


for _cell in CELLS:
    op(
        f"aten::{_cell.name}_cell(Tensor input, {_cell.hx_type} hx, Tensor w_ih, Tensor w_hh, "
        f"Tensor? b_ih=None, Tensor? b_hh=None) -> {_cell.result_types()}",
        decomposition=partial(run_cell, _cell),
    )(partial(_cell_kernel, _cell))
