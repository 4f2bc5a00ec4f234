"""Which pointwise steps share a kernel, and what a card makes of that kernel's text."""

import numpy as np
import pytest
import torch

from jitserve.engine import compile_source
from jitserve.engine.backends.cuda.arrays import torch_dtype
from jitserve.engine.backends.cuda.formulas import EXPRESSIONS, TYPES, Formula, Recipe, Step
from jitserve.engine.backends.cuda.fusing import MOST_OPERANDS
from jitserve.engine.backends.cuda.sweeps import Form, sweep_of
from jitserve.engine.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from jitserve.engine.prims.elementwise import Convert, Select
from tests.engine.backends.cuda.modules import CALLS_TO_REPLAY, assert_answered
from tests.engine.groups import SPECIAL, floats
from tests.oracle import assert_same

VALUES = np.float32(SPECIAL)


def assert_follows_numpy(expression, *arguments):
    names = ", ".join(f"x{n}" if n else "x" for n in range(len(arguments)))
    source = f"def f({names}):\n    h = x.exp()\n    return {expression}"
    method = compile_source(source, "cuda").get_method("f")
    expected = method(*arguments)
    for _ in range(CALLS_TO_REPLAY):
        assert_same(method(*arguments), expected)
    assert_answered(method, CALLS_TO_REPLAY)


@pytest.mark.parametrize(
    ("expression", "kernels"),
    [
        ("torch.hardswish(x)", {"formula": 1}),
        ("torch.where(h > 1, h * h, x.sigmoid() - h)", {"formula": 1}),
        ("h, h * 2 + 1", {"formula": 2}),
        ("(h + 1) * h.sum(0)", {"formula": 2, "sum": 1}),
        ("torch.cat([h, -h, x], 1)", {"formula": 1}),
        ("torch.cat([h, -h, x], 1) + 1", {"formula": 2}),
    ],
)
def test_only_what_nothing_else_reads_stays_inside_a_kernel(expression, kernels, host):
    assert_follows_numpy(expression, floats(3, 4))
    assert host.last_capture == kernels


def test_a_kernel_has_a_bounded_number_of_operands(accelerator):
    terms = " + ".join(f"x{n} * {n}" for n in range(1, 2 * MOST_OPERANDS))
    assert_follows_numpy(f"h + {terms}", *(floats(5, seed=n) for n in range(2 * MOST_OPERANDS)))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16])
@pytest.mark.parametrize(
    "expression",
    [
        "(h + x) * x - 1",
        "x.float() * 1.0001 + 1e-4",
        "x.float() * x1.sum() + x1.sum()",
        "(x1 * 3 + 1).to(x.dtype)",
        "(h > 1) & (x < 1)",
        "torch.where(~x2, 1.0001, 2.0) * 3",
        "x1.sum().exp() + 1",
    ],
)
def test_operands_of_any_dtype_and_rank(expression, dtype, accelerator):
    assert_follows_numpy(expression, floats(3, 4).astype(dtype), floats(4), floats(4) > 0)


@pytest.mark.parametrize("width", [1, 7, 8])
@pytest.mark.parametrize(
    "expression",
    [
        "h.transpose(0, 1) + x.transpose(0, 1)[:1]",
        "h[:, 1:] * x[:, :-1] + x[0, 0]",
        "x.flatten()[1:-3] + h.flatten()[4:]",
        "h[::2, :, ::2] - x[::2, :, :1]",
        "h.permute(2, 0, 1) * x.permute(2, 0, 1).contiguous()",
        "torch.stack([h, x[0].expand_as(x), h > 1], -1)",
        "torch.cat([h.permute(1, 2, 0), x.permute(1, 2, 0)], 1)",
    ],
)
def test_operands_with_any_strides(expression, width, accelerator):
    assert_follows_numpy(expression, floats(5, 3, width))


def test_a_thread_takes_four_elements_only_where_they_are_aligned_neighbours():
    x, row = torch.ones(6, 2, 8), torch.ones(9)
    assert sweep_of([x, x]) == (Form(1, (4, 4), False), 24, (24, 4, 4))
    assert sweep_of([x[..., :1], row[:8], x]).form == Form(2, (1, 4, 4), False)
    assert sweep_of([row[1:], x]).form == Form(2, (1, 1), False)
    assert sweep_of([row[:1].expand(2**31 + 4), torch.empty(2**31 + 4, device="meta")]).form.is_huge


def computed(card, steps, *operands):
    recipe = Recipe((FLOAT32,) * len(operands), steps, (len(operands) + len(steps) - 1,), FLOAT32)
    formula = Formula(recipe, np.broadcast_shapes(*(x.shape for x in operands)))
    with card.queueing():
        result = card.compute(formula, [card.place(x.astype(FLOAT32)) for x in operands])
    return card.download(result)


@pytest.mark.parametrize("op", [op for op in EXPRESSIONS if not isinstance(op, Convert)], ids=repr)
def test_each_expression_on_awkward_values(op, card):
    operands = [VALUES[:, None], VALUES][: 1 + ("{1}" in EXPRESSIONS[op])]
    if "bitwise" in repr(op):
        operands = [x > 0 for x in operands]
    if isinstance(op, Select):
        operands.insert(0, VALUES > 0)
    with np.errstate(all="ignore"):
        expected = op.evaluate(*operands).astype(FLOAT32)
    actual = computed(card, (Step(op, tuple(range(len(operands))), FLOAT32),), *operands)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_step_rounds_as_torch_does(dtype, card):
    ties = np.float32(1 + np.arange(4096) / 4096)
    x = np.concatenate([VALUES, ties, ties * 2**-20, ties * 2**15, ties * 2**127])
    expected = torch.from_numpy(x).to(torch_dtype(dtype)).float()
    np.testing.assert_array_equal(computed(card, (Step(Convert(dtype), (0,), dtype),), x), expected)
