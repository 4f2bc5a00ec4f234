"""Matrix products, and convolutions as products of windows that are never copied."""

from collections.abc import Sequence

import numpy as np

from ....ir.dtypes import FLOAT32, UINT8, DType
from ....ir.refusal import require
from ....ir.sizes import (
    broadcast_shapes,
    divide_up,
    example_of,
    product,
    round_up,
    size_of,
)
from ....prims.elementwise import Convert, Select, maximum, minimum
from ....prims.joins import Pad, pad
from ....prims.products import Convolution, Matmul
from ....prims.term import Term, add
from ....prims.views import Reshape, Transpose, compact, reshape, swap_last, transpose
from ....prims.weights import evaluated, is_weight, number_in
from ..machine.arithmetic import FLOAT_PAIRS, SMALL_BYTE, Arithmetic, arithmetic_for
from ..machine.jit import host
from ..machine.values import Value
from ..program.heads import (
    MOST_TAPS,
    NEAR_ROWS,
    ZERO_SCAN,
    Axis,
    Panels,
    Product,
    panel_width,
    pass_vectors,
)
from ..program.views import Storage, View
from .formulas import conversion
from .placement import FEWEST_CHANNELS_LAST, channels_last
from .translator import Translator, reducer_for, translates

_FIRST_CACHE, _LONG_PANEL = 1 << 15, 1 << 17  # bytes
ROWS_WORTH_PACKING, _COLUMNS_WORTH_PACKING = 24, 96
_FEWEST_SPARSE_VECTORS = 4
_MOST_ROWS_ABREAST = 2
_LEAST_PAIRED_DEPTH = 48  # which repays adding up the two sums of each column
_PARTIAL_SUMS = 8  # of a dot product, in the lanes of its vectors


def widened(t: Translator, view: View, dtype: DType) -> View:
    if view.dtype == dtype:
        return view
    return t.builder.map(conversion(view.dtype, dtype), [view], dtype, view.shape)


def packed(matrix: Term, width: int, group: int, abreast: int = 1) -> tuple[View, Panels]:
    """Weights, in panels that each lie in one piece."""
    *batch, depth, columns = matrix.shape
    padded, rank = pad(matrix, [(0, -columns % (width * abreast))]), len(batch)
    split = reshape(padded, (*batch, depth // group, group, padded.shape[-1] // width, width))
    view = View.of_weight(transpose(split, (*range(rank), rank + 2, rank, rank + 3, rank + 1)))
    strides = (*view.strides[:rank], width, depth)
    return View(view.buffer, matrix.shape, strides), Panels(width, width * group, group, abreast)


def _one_pass(matrix: Term, sums: DType, span: int, cached_bytes: int) -> int:
    """The width of a panel that is read from afar, as a part of the best `span`.

    A CPU fetches ahead best if each pass of a tile reads adjacent bytes.
    """
    lanes = host().vector_bytes // sums.itemsize
    width = pass_vectors(-(-span // lanes)) * lanes
    is_near = example_of(matrix.shape[-2]) * span * matrix.dtype.itemsize <= cached_bytes
    return span if is_near or span % width else width


def _packed_for_any_rows(matrix: Term, sums: DType, group: int, rows: int) -> tuple[View, Panels]:
    span = panel_width(matrix.shape[-1], sums)
    width = _one_pass(matrix, sums, span, _FIRST_CACHE)
    view, panels = packed(matrix, width, group, span // width)
    return view, panels._replace(abreast=1) if rows > _MOST_ROWS_ABREAST else panels


def _more_abreast(panels: Panels, result: View, threads: int) -> Panels:
    """Each tile waits for its first weights, so a row's sums should fill half the registers.

    The tiles must still share out evenly among the threads. No sum depends on how many are abreast.
    """
    lanes, columns = host().vector_bytes // result.dtype.itemsize, result.shape[-1]
    if panels.width % lanes:
        return panels
    counts = range(host().vector_registers // 2 * lanes // panels.span, 1, -1)
    count = next((n for n in counts if columns % (n * panels.span * threads) == 0), 1)
    return panels._replace(abreast=panels.abreast * count)


def panels_of(
    t: Translator, matrix: Term, sums: DType, is_reused: bool = True
) -> tuple[View, Panels]:
    """[..., depth, columns] in a form that can be read a panel at a time."""
    *batch, depth, columns = matrix.shape
    span, rank = panel_width(columns, sums), len(batch)
    width = _one_pass(matrix, sums, span, _LONG_PANEL) if is_reused else span
    if is_weight(matrix):
        return packed(matrix, width, group=1)
    view, length = t.view_of(matrix), round_up(columns, width)
    is_transposed_first = view.strides[-1] != 1 and width == span
    if is_transposed_first or length != columns:  # no result uses the excess columns
        rows = t.builder.allocate(view.dtype, (*batch, depth, length))
        view = t.builder.copy(view, rows.sliced(rank + 1, 0, columns))
    down, across = view.strides[-2:]
    if across == 1 and (example_of(down) * view.dtype.itemsize <= NEAR_ROWS or not is_reused):
        return view, Panels(width, down)
    # The CPU does not foresee steps this long, and they may all meet the same place in a cache.
    parts = view.sliced(rank + 1, 0, length // width, width).with_new_axis(rank + 2, width, across)
    order = [*range(rank), rank + 1, rank, rank + 2]
    copy = t.builder.copy(parts, t.builder.allocate(view.dtype, parts.shape, order))
    return View(copy.buffer, matrix.shape, (*copy.strides[:-2], depth)), Panels(width, width)


def _varying_panels(t: Translator, matrix: Term, sums: DType, rows: int) -> tuple[View, Panels]:
    """For a few rows the matrix is read where it lies, even if its columns fill no whole panels."""
    view, columns, is_reused = t.view_of(matrix), matrix.shape[-1], rows >= ROWS_WORTH_PACKING
    width = panel_width(columns, sums)
    if not is_reused and view.strides[-1] == 1 and isinstance(columns, int) and columns > width:
        return view, Panels(width, view.strides[-2], steps_back=columns % width != 0)
    return panels_of(t, matrix, sums, is_reused)


def _multiply(
    t: Translator,
    left: View,
    depth: Sequence[Axis],
    matrix: Term,
    result: View,
    arithmetic: Arithmetic,
    has_zeros: bool,
    needed: Sequence[View] = (),
) -> None:
    """`left` and any flags of needed rows have the result's shape. `matrix` broadcasts to it."""
    if arithmetic.group > 1:
        depth, matrix = _in_groups(arithmetic.group, left, depth, matrix)
    rows = example_of(result.numel) // example_of(product((*matrix.shape[:-2], matrix.shape[-1])))
    is_sparse = has_zeros and _can_skip_zeros(rows, depth[-1], matrix, arithmetic)
    if is_sparse:
        right, panels = packed(matrix, panel_width(matrix.shape[-1], result.dtype, is_sparse), 1)
    elif _is_narrow(depth[-1], matrix):
        arithmetic = FLOAT_PAIRS
        depth, matrix = _in_groups(arithmetic.group, left, depth, matrix)
        lanes = host().vector_bytes // FLOAT32.itemsize // arithmetic.partial_sums
        width = example_of(round_up(matrix.shape[-1], lanes))
        right, panels = packed(matrix, width, arithmetic.group)
    elif is_weight(matrix):
        right, panels = _packed_for_any_rows(matrix, result.dtype, arithmetic.group, rows)
        if rows <= _MOST_ROWS_ABREAST and isinstance(result.numel, int):
            panels = _more_abreast(panels, result, t.threads)
    else:
        require(arithmetic.group == 1, "a product of integers needs constant weights")
        right, panels = _varying_panels(t, matrix, result.dtype, rows)
    first_row = right.sliced(right.rank - 2, 0, 1).broadcast_to(result.shape)
    first_row = View(
        right.buffer, result.shape, (*first_row.strides[:-1], right.strides[-1]), right.offset
    )
    overflows_cache = example_of(matrix.numel) * matrix.dtype.itemsize > _FIRST_CACHE
    parity = (
        size_of(t.open_loops[-1]) % 2 if t.open_loops and overflows_cache and t.threads == 1 else 0
    )
    operands = left, first_row, *needed
    statement = Product(
        result, operands, frozenset(), tuple(depth), panels, arithmetic, is_sparse, parity
    )
    last = result.rank - 1
    t.builder.append(statement, [*(axis for axis in result.memory_order if axis != last), last])


def _is_narrow(run: Axis, weights: Term) -> bool:
    """Whether it is better to take two steps at once, in vectors of half as many columns.

    With one vector of columns, a step would load more than it multiplies, or leave lanes idle.
    """
    if weights.dtype != FLOAT32 or not is_weight(weights) or run.stride != 1 or run.length % 2:
        return False
    depth, columns = map(example_of, weights.shape[-2:])
    return depth >= _LEAST_PAIRED_DEPTH and columns * FLOAT32.itemsize <= host().vector_bytes


def _in_groups(
    group: int, left: View, depth: Sequence[Axis], matrix: Term
) -> tuple[list[Axis], Term]:
    """Each run becomes whole groups. The integers that it then reads too meet weights of zero."""
    *taps, run = depth if depth[-1].stride == 1 else (*depth, Axis(1, 1))
    if excess := -run.length % group:
        require(left.buffer.storage is Storage.SCRATCH, "a row of integers has an odd length")
        left.buffer.length += excess
        *batch, rows, columns = matrix.shape
        runs = reshape(matrix, (*batch, rows // run.length, run.length, columns))
        runs = pad(runs, [(0, excess), (0, 0)])
        matrix = reshape(runs, (*batch, product(runs.shape[-3:-1]), columns))
    return [*taps, Axis(divide_up(run.length, group), group)], matrix


def _fusing_product(x: Value, y: Value) -> Value:
    return x.binary("fmul contract" if x.type.is_float else "mul", y)


def _fusing_sum(x: Value, y: Value) -> Value:
    return x.binary("fadd contract" if x.type.is_float else "add", y)


def _sum_of_products(
    t: Translator, term: Term, left: View, right: View, axes: Sequence[int]
) -> View:
    """For a result with one column, which would leave all lanes of a tile but one idle."""
    left, right = (widened(t, x, term.dtype) for x in (left, right))
    shape = broadcast_shapes(left.shape, right.shape)
    products = t.builder.map(_fusing_product, [left, right], term.dtype, shape)
    count = product(shape[axis] for axis in axes)
    reducer = reducer_for(add, term, count // _PARTIAL_SUMS)
    reducer = reducer._replace(combine=_fusing_sum)
    return t.builder.reduce(reducer, products, axes)


@translates(Matmul)
def _matmul(t: Translator, term: Term, op: Matmul) -> View:
    left, right, *flags = term.operands
    if term.shape[-1] == 1:
        return _sum_of_products(
            t, term, t.view_of(left), t.view_of(swap_last(right)), [term.ndim - 1]
        )
    has_pairs = is_weight(right) and left.shape[-1] % 2 == 0
    is_small = _holds_small_bytes(left)
    arithmetic = arithmetic_for(right.dtype, has_pairs, is_small, op.is_mostly_small)
    rows = widened(t, t.view_of(left), arithmetic.left)
    is_far = example_of(rows.strides[-1]) * rows.dtype.itemsize >= NEAR_ROWS
    is_reread = example_of(term.shape[-1]) >= _COLUMNS_WORTH_PACKING
    if (arithmetic.group > 1 and rows.strides[-1] != 1) or (is_far and is_reread):
        rows = t.builder.in_order(rows)
    depth, result = (
        Axis(rows.shape[-1], rows.strides[-1]),
        t.builder.allocate(term.dtype, term.shape),
    )
    firsts = rows.sliced(rows.rank - 1, 0, 1).broadcast_to(term.shape)
    needed = [t.view_of(x).broadcast_to(term.shape) for x in flags]
    _multiply(t, firsts, [depth], right, result, arithmetic, has_many_zeros(left), needed)
    return result


def _holds_small_bytes(x: Term) -> bool:
    """Whether it was clamped to a byte's lower half, as dynamic quantization does by default."""
    if isinstance(x.op, Reshape | Transpose):
        return _holds_small_bytes(x.operands[0])
    if x.op != Convert(UINT8) or (capped := x.operands[0]).op != minimum:
        return False
    highest, raised = capped.operands
    is_raised_to_zero = raised.op == maximum and number_in(raised.operands[0]) == 0
    return is_raised_to_zero and number_in(highest) == SMALL_BYTE


def has_many_zeros(x: Term) -> bool:
    """Whether it is mostly padding, has whole rows masked, or comes from `relu` or its like."""
    if isinstance(x.op, Pad) and example_of(x.numel) > 2 * example_of(x.operands[0].numel):
        return True
    if isinstance(x.op, Pad | Reshape | Transpose):
        return has_many_zeros(x.operands[0])
    if isinstance(x.op, Select) and number_in(x.operands[2]) == 0:
        return compact(x.operands[0]).shape[-1:] == (1,)
    if x.op == minimum:
        return has_many_zeros(x.operands[1])
    return x.op == maximum and number_in(x.operands[0]) == 0


def _can_skip_zeros(rows: int, run: Axis, weights: Term, arithmetic: Arithmetic) -> bool:
    """Rows that skip cannot share what they load, so it must be wide and need no converting."""
    is_long = isinstance(run.length, int) and run.length >= ZERO_SCAN and run.stride == 1
    if not is_long or arithmetic.group > 1 or not is_weight(weights):
        return False
    vectors = example_of(weights.shape[-1]) * weights.dtype.itemsize // host().vector_bytes
    if rows > 1 and (vectors < _FEWEST_SPARSE_VECTORS or arithmetic.right != arithmetic.sums):
        return False
    while isinstance(weights.op, Reshape | Transpose):
        weights = weights.operands[0]
    return bool(np.isfinite(evaluated(weights)).all())


def image_of(t: Translator, x: Term, dtype: DType) -> View:
    view = widened(t, t.view_of(x), dtype)
    if view.strides[1] != 1 and example_of(x.shape[1]) >= FEWEST_CHANNELS_LAST:
        return t.builder.in_order(view, channels_last(x.ndim))
    return view


@translates(Convolution)
def _convolution(t: Translator, term: Term, op: Convolution) -> View:
    """Its padding is in its input by now. The result has its channels last."""
    x, filters = term.operands
    outputs, inputs, *taps = filters.shape
    has_pairs = (
        is_weight(filters) and inputs % 2 == 0 and example_of(inputs) >= FEWEST_CHANNELS_LAST
    )
    arithmetic = arithmetic_for(filters.dtype, has_pairs, is_mostly_small=op.is_mostly_small)
    count = len(op.stride)
    image = image_of(t, x, term.dtype if outputs == op.groups else arithmetic.left)
    batch, _, *sizes = term.shape
    channel, *spatial = image.strides[1:]
    steps = (stride * step for stride, step in zip(spatial, op.stride, strict=True))
    # The first element of each window, as [batch, *sizes, group].
    starts = View(
        image.buffer,
        (batch, *sizes, op.groups),
        (image.strides[0], *steps, inputs * channel),
        image.offset,
    )
    window = [Axis(inputs, channel)]
    window += (
        Axis(n, stride * gap) for n, stride, gap in zip(taps, spatial, op.dilation, strict=True)
    )
    order = sorted(range(count + 1), key=lambda axis: -abs(example_of(window[axis].stride)))
    by_group = reshape(filters, (op.groups, outputs // op.groups, inputs, *taps))
    if outputs == op.groups:
        windows = starts
        for axis in order:
            windows = windows.with_new_axis(windows.rank, *window[axis])
        # In memory the groups come last, as they do in the image.
        stored = transpose(by_group, (1, *(axis + 2 for axis in order), 0))
        weights = t.builder.in_order(t.view_of(stored)).selected(0, 0)
        weights = weights.with_axes([count + 1, *range(count + 1)])
        summed = range(starts.rank, windows.rank)
        result = _sum_of_products(t, term, windows, weights, summed).without_axes(summed)
    else:
        matrix = transpose(by_group, (0, *(axis + 2 for axis in order), 1))
        matrix = reshape(matrix, (op.groups, inputs * product(taps), outputs // op.groups))
        result = t.builder.allocate(term.dtype, (batch, *sizes, outputs))
        grouped = result.with_shape((batch, *sizes, op.groups, 1, matrix.shape[-1]))
        left = starts.with_new_axis(count + 2).with_new_axis(count + 3, matrix.shape[-1])
        depth = _merged([window[axis] for axis in order])
        _multiply(t, left, depth, matrix, grouped, arithmetic, has_many_zeros(x))
    return result.with_axes([0, count + 1, *range(1, count + 1)])


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """As few axes as walk the same elements in the same order."""
    result: list[Axis] = []
    for axis in (axis for axis in axes if axis.length != 1):
        if result and result[-1].stride == axis.stride * axis.length:
            axis = Axis(result.pop().length * axis.length, axis.stride)
        result.append(axis)
    taps = product(axis.length for axis in result[:-1])
    require(taps <= MOST_TAPS, "a window has too many rows")
    return result or [Axis(1, 1)]
