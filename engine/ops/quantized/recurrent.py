"""Dynamically quantized recurrent networks: the float networks with another `linear`."""

from functools import partial
from typing import Any

from ...ir.dtypes import Tensor
from ...ir.objects import ScriptObject
from ..neural.cells import CELLS, GRU, LSTM, Cell, StepKernels, check_state, run_cell
from ..neural.recurrent import OPTIONS, RANDOM_IN_TRAINING, Network
from ..registry import op
from .layers import dynamic_linear
from .packed import CELL, LINEAR, DynamicLayer, pack_cell, unpack


class _DynamicKernels(StepKernels):
    def linear(self, x: Tensor, weight: DynamicLayer, bias: Tensor | None) -> Tensor:
        return dynamic_linear(x, weight.layer, weight.reduce_range)


_KERNELS = _DynamicKernels()
_LAYERS = f"{LINEAR.name} w_ih, {LINEAR.name} w_hh"


@op(
    f"quantized::make_quantized_cell_params_dynamic({_LAYERS}, Tensor bias_ih, Tensor bias_hh, "
    f"bool reduce_range=False) -> {CELL.name}"
)
def make_dynamic_cell(
    w_ih: ScriptObject, w_hh: ScriptObject, b_ih: Tensor, b_hh: Tensor, reduce_range: bool
) -> ScriptObject:
    return pack_cell(w_ih, w_hh, reduce_range)


op(f"quantized::make_quantized_cell_params_fp16({_LAYERS}) -> {CELL.name}")(pack_cell)


def _network(cell: Cell, params: list[ScriptObject], options: tuple[Any, ...]) -> Network:
    _has_biases, _num_layers, dropout, train, bidirectional = options[:5]
    weights = list(map(unpack, params))
    return Network(_KERNELS, cell, weights, 2 if bidirectional else 1, dropout if train else 0.0)


def _run_padded(
    cell: Cell, x: Tensor, hx: Any, params: list[ScriptObject], *options: Any
) -> tuple[Tensor, ...]:
    return _network(cell, params, options).run_padded(x, hx, batch_first=options[5])


def _run_packed(
    cell: Cell,
    rows: Tensor,
    batch_sizes: Tensor,
    hx: Any,
    params: list[ScriptObject],
    *options: Any,
) -> tuple[Tensor, ...]:
    return _network(cell, params, options).run_packed(rows, batch_sizes.tolist(), hx)


def _run_cell(
    cell: Cell, x: Tensor, hx: Any, w_ih: ScriptObject, w_hh: ScriptObject, *_biases: Tensor
) -> Any:
    check_state(cell.state_of(hx), x.shape[:1])
    return run_cell(cell, _KERNELS, x, hx, *unpack(pack_cell(w_ih, w_hh, reduce_range=True)))


def _register_network(cell: Cell, keywords: str = "") -> None:
    name, shared = f"aten::quantized_{cell.name}", f"{cell.hx_type} hx, {CELL.name}[] params"
    ending = f"{keywords}) -> {cell.result_types(extra=1)}"
    padded = f"{name}.input(Tensor input, {shared}, {OPTIONS}, bool batch_first{ending}"
    packed = f"{name}.data(Tensor data, Tensor batch_sizes, {shared}, {OPTIONS}{ending}"
    op(padded, effects=RANDOM_IN_TRAINING)(partial(_run_padded, cell))
    op(packed, effects=RANDOM_IN_TRAINING)(partial(_run_packed, cell))


_register_network(LSTM, ", *, int? dtype=None, bool use_dynamic=False")
_register_network(GRU)
for _cell in CELLS:
    op(
        f"quantized::quantized_{_cell.name}_cell_dynamic(Tensor input, {_cell.hx_type} hx, "
        f"{_LAYERS}, Tensor b_ih, Tensor b_hh) -> {_cell.result_types()}"
    )(partial(_run_cell, _cell))
