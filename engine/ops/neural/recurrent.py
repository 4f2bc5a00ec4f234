"""Recurrent networks over whole sequences, padded or packed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import Tensor
from ...ir.operators import Effects
from ..checks import require, widened
from ..dispatch import Aten
from ..registry import op
from .arrays import check_rank_among
from .cells import CELLS, STEP_KERNELS, Cell, State, Weights, check_state, in_full_precision

MAX_UNROLLED_STEPS = 16  # over all layers and directions: compiling more costs more than it saves
RANDOM_IN_TRAINING = Effects(random=True, only_if=("train", "dropout"))
OPTIONS = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"


@dataclass(frozen=True)
class Network:
    """A stack of recurrent layers. `weights` has an entry for each layer and direction."""

    aten: Aten
    cell: Cell
    weights: list[Weights]
    directions: int
    dropout: float

    def check(self, hx: Any, batch: int) -> None:
        check_state(self.cell.state_of(hx), (len(self.weights), batch))

    def run_padded(self, x: Any, hx: Any, batch_first: bool) -> tuple[Any, ...]:
        aten = self.aten
        check_rank_among(self.cell.name, x, 3)
        if batch_first:
            x = aten.transpose(x, 0, 1)
        steps, batch, width = x.shape
        rows, *state = self.run_packed(aten.reshape(x, [steps * batch, width]), [batch] * steps, hx)
        output = aten.reshape(rows, [steps, batch, aten.size(rows, 1)])
        return aten.transpose(output, 0, 1) if batch_first else output, *state

    def run_packed(self, rows: Any, batch_sizes: list[int], hx: Any) -> tuple[Any, ...]:
        """`rows` holds the steps one after another, each with as many rows as its batch size."""
        if not batch_sizes:
            raise ExecutionError("expected the sequence length to be larger than 0 in an RNN")
        self.check(hx, batch_sizes[0])
        aten, initial, finals = self.aten, self.cell.state_of(hx), []
        for first in range(0, len(self.weights), self.directions):
            if first and self.dropout:
                rows = aten.dropout(rows, self.dropout, True)
            outputs = []
            for index in range(first, first + self.directions):
                state = [aten.select(part, 0, index) for part in initial]
                output, state = self._sweep(rows, batch_sizes, state, index)
                outputs.append(output)
                finals.append(state)
            rows = aten.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return rows, *(aten.stack(list(parts), 0) for parts in zip(*finals, strict=True))

    def _sweep(
        self, rows: Any, batch_sizes: list[int], state: State, index: int
    ) -> tuple[Any, State]:
        aten, weights = self.aten, self.weights[index]
        order = -1 if index % self.directions else 1
        inputs = aten.split_with_sizes(aten.linear(rows, weights.w_ih, weights.b_ih), batch_sizes)
        outputs, initial, held = [], state, batch_sizes[0]
        ended: list[State] = []
        if batch_sizes[::order][0] != held:
            held = batch_sizes[-1]
            state = [part[:held] for part in initial]
        for from_input, active in zip(inputs[::order], batch_sizes[::order], strict=True):
            if active != held and order == 1:  # The shortest sequences have ended.
                require(active < held, "the batch sizes of a packed sequence must not grow")
                ended.insert(0, [part[active:] for part in state])
                state = [part[:active] for part in state]
            elif active != held:  # Backwards, they begin.
                pairs = zip(state, initial, strict=True)
                state = [aten.cat([part, first[held:active]], 0) for part, first in pairs]
            state, held = self.cell.step(aten, from_input, state, weights), active
            outputs.append(state[0])
        if ended:
            state = [aten.cat(list(parts), 0) for parts in zip(state, *ended, strict=True)]
        return aten.cat(outputs[::order], 0), state


def _network(
    aten: Aten,
    cell: Cell,
    params: list[Any],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Network:
    directions = 2 if bidirectional else 1
    names = ["w_ih", "w_hh", "b_ih", "b_hh"] if has_biases else ["w_ih", "w_hh"]
    if len(params) == (len(names) + 1) * num_layers * directions:
        names.append("w_hr")
    if not params or len(params) != len(names) * num_layers * directions:
        raise ExecutionError(f"got an incorrect number of RNN parameters: {len(params)}")
    weights = [
        Weights(**dict(zip(names, params[start:], strict=False)))
        for start in range(0, len(params), len(names))
    ]
    return Network(aten, cell, weights, directions, dropout if train else 0.0)


def _unroll(cell: Cell, aten: Aten, x: Any, hx: Any, *arguments: Any) -> tuple[Any, ...]:
    *options, batch_first = arguments
    network = _network(aten, cell, *options)
    if x.shape[1 if batch_first else 0] * len(network.weights) > MAX_UNROLLED_STEPS:
        raise UnsupportedOperatorError(f"this {cell.name} has too many steps to unroll")
    return network.run_padded(x, hx, batch_first)


def _padded_kernel(
    cell: Cell, x: Tensor, hx: Any, params: list[Tensor], *arguments: Any
) -> tuple[Tensor, ...]:
    *options, batch_first = arguments
    state, params = in_full_precision(x, cell.state_of(hx), params)
    network = _network(STEP_KERNELS, cell, params, *options)
    results = network.run_padded(widened(x), state, batch_first)
    return tuple(result.astype(x.dtype, copy=False) for result in results)


def _packed_kernel(
    cell: Cell, rows: Tensor, batch_sizes: Tensor, hx: Any, params: list[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    state, params = in_full_precision(rows, cell.state_of(hx), params)
    network = _network(STEP_KERNELS, cell, params, *options)
    results = network.run_packed(widened(rows), batch_sizes.tolist(), state)
    return tuple(result.astype(rows.dtype, copy=False) for result in results)


def _register(cell: Cell) -> None:
    shared, results = f"{cell.hx_type} hx, Tensor[] params, {OPTIONS}", cell.result_types(extra=1)
    op(
        f"aten::{cell.name}.input(Tensor input, {shared}, bool batch_first) -> {results}",
        effects=RANDOM_IN_TRAINING,
        decomposition=partial(_unroll, cell),
    )(partial(_padded_kernel, cell))
    op(
        f"aten::{cell.name}.data(Tensor data, Tensor batch_sizes, {shared}) -> {results}",
        effects=RANDOM_IN_TRAINING,
    )(partial(_packed_kernel, cell))


for _cell in CELLS:
    _register(_cell)
