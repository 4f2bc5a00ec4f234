"""Products and attention, at sizes that reach each edge of their blocking."""

from functools import partial

import numpy as np
import pytest

from jitserve.engine import set_num_threads
from jitserve.engine.backends.llvm.codegen.driver import Driver
from jitserve.engine.backends.llvm.machine.arithmetic import FLOAT_PAIRS
from jitserve.engine.backends.llvm.machine.functions import Module
from jitserve.engine.backends.llvm.machine.jit import host
from jitserve.engine.backends.llvm.program.heads import panel_width
from jitserve.engine.ir.dtypes import BFLOAT16, FLOAT16
from jitserve.engine.threads import get_num_threads
from tests.engine.backends.llvm.kernels import (
    assert_same_on_any_threads,
    convolve,
    heads_of,
    kernels_of,
    multiplying_heads_of,
    two_convolutions,
)
from tests.engine.groups import Calls, floats, ints, weights, with_value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 2500, 70), (101, 1100, 161), (7, 3, 2)])
def test_products_of_any_size(rows, depth, columns, dtype):
    matrix = weights(columns, depth).astype(dtype)
    program = Calls(lambda aten, x: aten.linear(x, matrix), floats(rows, depth, dtype=dtype))
    assert multiplying_heads_of(program.check()) == ["Product"]
    program.check([(rows + 98, depth)])


@pytest.mark.parametrize("rows", [7, 8, 9, 13, 20])
def test_a_short_last_tile_takes_rows_from_the_one_before(rows):
    matrix = weights(64, 40)
    program = Calls(lambda aten, x: aten.linear(x, matrix), floats(rows, 40))
    assert multiplying_heads_of(program.check()) == ["Product"]
    program.check(*([(other, 40)] for other in range(5, 27)))


@pytest.mark.parametrize("columns", [128, 72])
def test_few_rows_and_many_share_one_packing(columns):
    matrix = weights(columns, 4500)
    few, many = (Calls(lambda aten, x: aten.linear(x, matrix), floats(n, 4500)) for n in (2, 9))
    (abreast,), (alone,) = ([k.head.panels for k in kernels_of(p.check())] for p in (few, many))
    assert abreast._replace(abreast=1) == alone
    assert abreast.span == panel_width(columns, matrix.dtype)
    few.check(*([(rows, 4500)] for rows in range(3, 10)))


def takes_pairs(fused):
    return any(getattr(k.head, "arithmetic", None) is FLOAT_PAIRS for k in kernels_of(fused))


LANES = host().vector_bytes // 4


@pytest.mark.parametrize("columns", [2, LANES // 2, LANES // 2 + 1, LANES])
@pytest.mark.parametrize(("rows", "depth"), [(1, 48), (203, 50), (9, 40_002)])
def test_a_narrow_product_takes_two_steps_at_once(rows, depth, columns):
    matrix, x = weights(columns, depth), floats(rows, depth)
    x[0, 7] = np.inf
    program = Calls(lambda aten, x: aten.linear(x, matrix, floats(columns)), x)
    assert takes_pairs(program.check([(rows + 6, depth)]))


@pytest.mark.parametrize(("inputs", "pairs"), [(8, True), (7, False)])
def test_narrow_groups_take_pairs_unless_a_run_is_odd(inputs, pairs):
    filters = weights(3 * 4, inputs, 3, 3)
    program = Calls(
        lambda aten, x: convolve(aten, x, filters, groups=3), floats(2, 3 * inputs, 9, 13)
    )
    assert takes_pairs(program.check()) == pairs


@pytest.mark.parametrize("columns", [16, 96])
def test_a_shallow_product_with_a_gather_and_a_scatter_after_it(columns):
    def messages(aten, nodes, ends, features):
        sent = aten.mul(aten.linear(features, weights(columns, 7)), aten.embedding(nodes, ends))
        return aten.index_add(nodes, 0, aten.flip(ends, [0]), sent)

    program = Calls(messages, floats(5, columns), ints(203), floats(203, 7))
    program.check()
    program.check([(9, columns), (3,), (3, 7)], [(9, columns), (301,), (301, 7)])


@pytest.mark.parametrize("queries", [1, 5])
def test_a_long_table_that_is_no_constant_is_read_where_it_lies(queries):
    program = Calls(lambda aten, x, y: aten.linear(x, y), floats(queries, 9), floats(1100, 9))
    assert all(
        kernel.shape[-1] != 1100 or not kernel.head for kernel in kernels_of(program.check())
    )
    program.check([(queries, 4), (30, 4)])


@pytest.mark.parametrize("columns", [65, 203])
def test_few_rows_read_a_matrix_of_any_width_where_it_lies(columns):
    def layer(aten, x, y):
        return aten.relu(aten.add(aten.matmul(x, y), floats(columns)))

    fused = Calls(layer, floats(2, 7, 1100), floats(2, 1100, columns)).check()
    (kernel,) = kernels_of(fused)
    assert kernel.head.panels.steps_back


@pytest.mark.parametrize("rows", [1, 7])
def test_few_rows_times_a_matrix_whose_rows_lie_far_apart(rows):
    program = Calls(lambda aten, x, y: aten.matmul(x, y), floats(rows, 131), floats(131, 301))
    assert heads_of(program.check()) == ["Product"]


def test_a_transposed_matrix_times_a_vector_is_read_along_its_rows():
    program = Calls(lambda aten, x, y: aten.mv(aten.t(x), y), floats(131, 301), floats(131))
    assert heads_of(program.check()) == ["Product"]
    program.check([(9, 5), (9,)])


def test_long_operands_that_lie_the_other_way_are_copied_once():
    def product(aten, x, y):
        return aten.matmul(aten.t(x), aten.t(y))

    program = Calls(product, floats(1100, 257) / 8, floats(128, 1100) / 8)
    assert heads_of(program.check()) == ["Transposition", "Transposition", "Product"]
    program.check([(3, 2), (128, 3)], [(40, 300), (65, 40)])


@pytest.mark.parametrize("depth", [257, 1037])
def test_a_long_dot_product_counts_its_last_elements_once(depth):
    Calls(lambda aten, x, y: aten.mv(x, y), floats(3, depth), weights(1, depth)[0]).check()


def test_a_wide_matrix_that_is_no_constant_is_packed_on_each_call():
    program = Calls(lambda aten, x, y: aten.matmul(x, y), floats(2, 30, 9), floats(2, 9, 300))
    program.check([(3, 5, 2), (3, 2, 65)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (150, 161), (200, 256)])
def test_skipping_zeros_changes_no_bit_of_a_row(depth, columns, dtype):
    matrix, x = weights(columns, depth).astype(dtype), floats(27, depth, dtype=dtype)
    program = Calls(lambda aten, x: aten.linear(aten.relu(x), matrix), x)
    program.check([(1, depth)], [(110, depth)])
    fused = program.check()
    assert kernels_of(fused)[-1].head.skips_zeros
    among_zeros, among_others = (with_value(y, x[0], slice(depth)) for y in (x - 9, x + 9))
    np.testing.assert_array_equal(fused(among_zeros)[0][0], fused(among_others)[0][0])
    for other in (among_zeros, among_others, with_value(x - 1, np.nan), with_value(x, np.inf)):
        fused.assert_answers(other)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_a_change_of_layout_moves_squares(dtype):
    x = ints(3, 67, 29, high=200).astype(dtype)
    program = Calls(lambda aten, x: aten.contiguous(aten.permute(aten.add(x, x), [2, 0, 1])), x)
    assert "Transposition" in heads_of(program.check())
    program.check([(2, 3, 70)], [(2, 70, 5)])


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_over_several_blocks(is_causal):
    def attend(aten, q, k, v):
        return aten.scaled_dot_product_attention(q, k, v, None, 0.0, is_causal)

    shapes = (2, 110, 20), (2, 1100, 20), (2, 1100, 70)
    program = Calls(attend, *(floats(*shape, seed=n) for n, shape in enumerate(shapes)))
    assert multiplying_heads_of(program.check()) == ["Attend"]
    program.check([(3, 1, 20), (3, 17, 20), (3, 17, 70)])


@pytest.mark.parametrize("is_causal", [False, True])
def test_one_query_reads_many_keys_where_they_lie(is_causal):
    def attend(aten, q, k, v, mask):
        given = None if is_causal else mask
        return aten.scaled_dot_product_attention(q, k, v, given, 0.0, is_causal)

    shapes = (2, 3, 1, 40), (2, 3, 131, 40), (2, 3, 131, 70)
    inputs = [*(floats(*shape, seed=n) for n, shape in enumerate(shapes)), ints(2, 1, 1, 131) > 0]
    inputs[-1][0] = False
    program = Calls(attend, *inputs)
    assert heads_of(program.check()) == ["Product"]
    program.check([(2, 3, 1, 40), (2, 3, 5, 40), (2, 3, 5, 70), (2, 1, 1, 5)])


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("mask_shape", [None, (1, 70), (2, 1, 1, 70), (12, 1, 70)])
@pytest.mark.parametrize("groups", [1, 2])
def test_grouped_queries_share_one_copy_of_their_keys(groups, mask_shape, queries):
    mask = mask_shape and floats(*mask_shape)

    def attend(aten, q, k, v):
        return aten.scaled_dot_product_attention(q, k, v, mask, 0.0, mask is None, None, True)

    shapes = (2, 12, queries, 32), (2, groups, 70, 32), (2, groups, 70, 32)
    program = Calls(attend, *(floats(*shape, seed=n) for n, shape in enumerate(shapes)))
    fused = program.check()
    assert multiplying_heads_of(fused) == ["Attend"]
    copies = [kernel for kernel in kernels_of(fused) if 70 in kernel.shape and 32 in kernel.shape]
    assert all(np.prod(kernel.shape) <= np.prod(shapes[1]) for kernel in copies)
    program.check([(2, 12, 4 * queries - 3, 32), *shapes[1:]])


def test_attention_that_is_spelt_out_is_one_kernel():
    def attend(aten, x, mask):
        scores = aten.div(aten.matmul(x, aten.transpose(x, -1, -2)), 3.0)
        return aten.matmul(aten.softmax(aten.add(scores, mask), -1), x)

    x, mask = floats(2, 3, 37, 8), floats(2, 1, 37, 37)
    fused = Calls(attend, x, mask).check()
    assert multiplying_heads_of(fused) == ["Attend"]
    mask[0, 0, 5] = -np.inf
    fused.assert_answers(x, mask)
    assert np.isnan(fused(x, mask)[0]).any()


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=["float32", "bfloat16"])
def test_heads_are_joined_again_without_a_copy(dtype):
    def attend(aten, x):
        heads = aten.transpose(aten.view(x, [2, -1, 3, 8]), 1, 2)
        mixed = aten.scaled_dot_product_attention(heads, heads, heads)
        return aten.reshape(aten.transpose(mixed, 1, 2), [2, -1, 24])

    program = Calls(attend, floats(2, 37, 24).astype(dtype))
    assert type(kernels_of(program.check())[-1].head).__name__ == "Attend"
    program.check([(2, 6, 24)], [(2, 1, 24)])


def test_a_mask_is_not_read_beyond_its_row():
    def attend(aten, x, mask):
        return aten.scaled_dot_product_attention(x, x, x, mask)

    Calls(attend, floats(2, 3, 37, 8), ints(2, 1, 1, 37) > 0).check([(2, 3, 5, 8), (2, 1, 1, 5)])


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("depth", [64, 33])
def test_half_precision_sums_in_float32(dtype, depth):
    """Whole numbers make the sums exact, so that only the last rounding is left."""
    if dtype == FLOAT16 and not host().converts_float16:
        pytest.skip("this CPU has no instructions for float16")
    matrix, filters = ints(40, depth, low=-9, high=9), ints(24, depth, 3, low=-9, high=9)

    def layers(aten, x):
        as_image = aten.transpose(x, 1, 2)
        window = [1], [1], [1], False, [0], 1
        convolved = aten.convolution(as_image, filters.astype(dtype), None, *window)
        return aten.linear(x, matrix.astype(dtype)), convolved

    x = ints(2, 9, depth, low=-9, high=9).astype(dtype)
    fused = Calls(layers, x).compile()
    for ours, expected in zip(fused(x), fused.expected(x), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_results_do_not_depend_on_the_number_of_threads():
    def network(aten, x, index):
        x = two_convolutions(aten, x)
        x = convolve(aten, convolve(aten, x, weights(64, 19, 3, 3)), weights(64, 64, 3, 3))
        rows = aten.transpose(aten.flatten(x, 2, 3), 1, 2)
        mixed = aten.scaled_dot_product_attention(rows, rows, rows)
        return aten.index_add(aten.zeros_like(mixed), 1, index, aten.silu(mixed))

    assert_same_on_any_threads(network, floats(1, 19, 24, 24), ints(576))


@pytest.mark.parametrize(("layers", "is_shared"), [(1, False), (4, True)])
def test_threads_share_small_layers_that_together_overflow_the_cache(request, layers, is_shared):
    request.addfinalizer(partial(set_num_threads, get_num_threads()))
    set_num_threads(2)

    def network(aten, x):
        for seed in range(layers):
            x = aten.tanh(aten.linear(x, weights(256, 256, seed=seed)))
        return x

    tasks, module = Calls(network, floats(1, 256)).check().backend.lowered[0].tasks, Module()
    Driver(module, tasks, threads=2, may_pause=False, outcomes=1)
    assert ("jitserve.parallel" in module.imports) == is_shared
    assert_same_on_any_threads(network, floats(1, 256))


@pytest.mark.parametrize("rows", [1, 2])
def test_panels_abreast_give_the_same_sums_however_many(rows):
    def layer(aten, x):
        return aten.linear(x, weights(256, 1500))

    Calls(layer, floats(rows, 1500)).check()
    assert_same_on_any_threads(layer, floats(rows, 1500))
