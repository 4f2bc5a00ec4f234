"""Autograd's calls and flags, through views, writes, containers and control flow."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from jitserve.engine import (
    ExecutionError,
    UnsupportedOperatorError,
    compile_source,
    load,
    set_optimize,
)
from tests.oracle import archive_of, assert_same

from .programs import assert_gradients_follow, backward_groups, closed_groups, loaded, slope

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def rows(*counts, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(count, 3, dtype=dtype, generator=generator),) for count in counts]


def positive(x: Tensor) -> Tensor:
    """How many there are depends on data, so no group can hold this."""
    return x[x > 0]


@program
def several_outputs_with_seeds(x):
    x.requires_grad_()
    unused = torch.zeros(2).requires_grad_()
    a, b = x.sin(), x.exp().sum(1)
    seeds: list[Tensor | None] = [x.detach().cos(), torch.ones_like(b)]
    return torch.autograd.grad([a, b], [x, unused, x], seeds, allow_unused=True)


@program
def by_an_intermediate_inside_a_group(x):
    x.requires_grad_()
    strain = torch.zeros(3, 3, dtype=x.dtype) + x.sum() * 0.0
    moved = x + x @ strain
    energy = positive(moved.tanh() * moved.norm(2, 1, True)).sum() + moved.square().sum()
    return torch.autograd.grad([energy], [x, strain, moved])


@program
def equal_tensors_are_told_apart(x):
    a, b = torch.zeros(3, dtype=x.dtype), torch.zeros(3, dtype=x.dtype)
    before = a + x
    a.requires_grad_()
    first, second = (a + x).exp(), (a + x).exp()
    total = (first * 2 + second + (b + x).sin() + before.cos()).sum()
    return torch.autograd.grad([total], [a, first, second])


@program
def detached_in_every_way(x):
    x.requires_grad_()
    with torch.no_grad():
        fixed = x.exp()
    cut = x.sin()
    cut.detach_()
    y = x * fixed + x * x.detach().clone() + x * cut + x * x.data.contiguous() + x * float(x.sum())
    return slope(y, x), fixed.requires_grad, y.requires_grad, x.is_leaf, y.is_leaf


@program
def a_write_without_grad_keeps_the_history(x):
    y = x.requires_grad_() * 3
    with torch.no_grad():
        y.clamp_(-1, 1)
    return slope(y * y, x)


@program
def writes_through_views(x):
    y = x.requires_grad_() * 2
    early, column = y[1:], y.t()[0]
    column.mul_(x[:, 1].sin())
    y[0] = x[1].cos()
    y.view(-1)[::2].add_(positive(x).sum())
    y[1:, 1:].zero_()
    return slope(early * early, x), slope(y.exp() + column.sum(), y)


@program
def a_buffer_is_filled_row_by_row(x):
    x.requires_grad_()
    buffer = torch.zeros_like(x)
    for row in range(1, x.size(0)):
        buffer[row] = (buffer[row - 1].clone() + x[row]).tanh()
    first = slope(buffer.square(), x, True)
    return first, slope(first.square(), x)


@program
def a_write_reaches_the_siblings_of_a_view(x):
    whole = x.requires_grad_().sin() * 2
    upper, lower = whole[:-1], whole[1:]
    upper.mul_(positive(x).sum().detach()).add_(x[1:])
    return slope(lower.square(), x)


@program
def an_operand_changes_after_its_use(x):
    shifted = x.requires_grad_() + 1
    y = shifted.exp()
    count = positive(y).sum()
    shifted.mul_(0.5).unsqueeze_(0)
    return slope(y * shifted + count, x)


@program
def masks_and_updates_in_place(x):
    x.requires_grad_()
    mask, y = x > 0, x.sin()
    y[mask] = x[mask].square()
    z = torch.zeros_like(x).masked_scatter_(~mask, y.flatten().exp())
    z.index_add_(0, mask.sum(1).clamp(max=1), y).fill_diagonal_(2.0)
    z.index_put_([mask], x[mask], True)
    return slope(z * x.sort(0)[0], x)


@program
def nothing_is_selected(x):
    x.requires_grad_()
    far = (x[:, 0] > 100).nonzero().flatten()
    parts = x.index_select(0, far).norm(2, 1).exp()
    energy = torch.zeros(x.size(0), dtype=x.dtype).index_add(0, far, parts)
    return slope(energy, x), slope(torch.cat([parts, torch.ones(1, dtype=x.dtype)]), x)


@program
def through_dicts_lists_and_branches(x):
    data = {"x": x}
    data["x"].requires_grad_()
    steps = [data["x"].tanh()]
    while len(steps) < 6 and bool(steps[-1].abs().sum() > 0.5):
        steps.append(steps[-1] * x if bool(steps[-1].sum() > 0) else steps[-1].sin() / 2)
    data["y"] = torch.stack(steps)
    found = slope(data["y"], data["x"])
    data["x"].requires_grad_(False)
    return found, x.requires_grad


@program
def backward_accumulates(x):
    hidden = x.requires_grad_().sin()
    hidden.retain_grad()
    (hidden * hidden).sum().backward(retain_graph=True)
    seeds: list[Tensor | None] = [x.detach()]
    torch.autograd.backward([hidden.exp()], seeds)
    return x.grad, hidden.grad


@program
def backward_once(x):
    x.requires_grad_().square().sum().backward()
    return x.grad


@program
def steps_of_descent(x):
    for _ in range(x.size(0)):
        x = x.detach().requires_grad_()
        x = x - 0.1 * slope(x.square().sum().sqrt() + x.cos(), x)
    return x


@program
def a_hessian_row_by_row(x):
    x.requires_grad_()
    first = slope(F.celu(positive(x)).sum() * x.norm(), x, True)
    return torch.stack([slope(component, x) for component in first.flatten().unbind(0)])


@program
def a_third_derivative(x):
    x.requires_grad_()
    return slope(slope(slope(x.tanh() * x.detach(), x, True), x, True), x)


@program
def kinks_ties_and_tails(x):
    x = (x.round() * 3).requires_grad_()
    far = x * 400
    ys = [x.relu(), x.clamp(0, 3), F.hardtanh(x, -3.0, 3.0), F.hardswish(x), x.abs(), x.sign()]
    ys += [torch.maximum(x, x.flip(0)), x.max(1)[0], x.amax(1), x.prod(1), (x * 0).norm(2, 1)]
    ys += [F.softplus(far), F.elu(far), F.silu(far), far.sigmoid(), F.logsigmoid(far), F.mish(far)]
    ys += [F.max_pool1d(x.unsqueeze(0), 2, 1), x.cumprod(0), F.hardsigmoid(x), F.relu6(x)]
    return [slope(y, x) for y in ys]


def _half_of_it(x: Tensor) -> Tensor:
    return x.sin() * x


@program
def through_a_fork(x):
    future = torch.jit.fork(_half_of_it, x.requires_grad_())
    return slope(x.exp() * torch.jit.wait(future), x)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_each_plan_gives_torchs_gradients(function):
    assert_gradients_follow(function, *rows(3, 3, 3, 4, 5))


@pytest.mark.parametrize("function", [writes_through_views, detached_in_every_way])
def test_gradients_need_no_optimisation(function):
    set_optimize(False)
    assert not assert_gradients_follow(function, *rows(3, 3, 3, dtype=torch.float32)).fusion_groups


def test_straight_pieces_have_zeros_as_their_second_derivative():
    def curvatures(x):
        x.requires_grad_()
        ys = [x.relu(), F.leaky_relu(x), F.hardtanh(x), x.abs(), x.pow(1), F.max_pool1d(x, 2)]
        ys += [F.relu6(x), F.softshrink(x), x.norm(1), x.relu() * x]
        return [slope(slope(y, x, True), x).clone() for y in ys]

    assert closed_groups(assert_gradients_follow(curvatures, *rows(3, 3)))


def test_averages_and_borders_have_zeros_or_none_as_their_second_derivative():
    def curvatures(x):
        x.requires_grad_()
        ys = [F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 1)]
        ys += [F.pad(x, [1, 1], "reflect"), F.pad(x, [1, 1], "replicate"), F.pad(x, [1, 1])]
        ys += [torch.ops.aten._adaptive_avg_pool2d(x.unsqueeze(0), [1, 1])]
        one = torch.ones(1).requires_grad_()
        totals = [(slope(y, x, True) * one).sum() for y in ys]
        return [torch.autograd.grad([total], [x], allow_unused=True)[0] for total in totals]

    assert closed_groups(assert_gradients_follow(curvatures, *rows(3, 3)))


def test_the_curvature_of_hubers_loss_at_zero_and_at_its_kinks():
    def curvatures(x, target):
        x.requires_grad_()
        ys = [F.huber_loss(x, target, "none"), F.smooth_l1_loss(x, target, reduction="none")]
        return [slope(slope(y, x, True), x) for y in ys]

    call = torch.arange(-4.0, 5) / 2, torch.zeros(9)
    assert closed_groups(assert_gradients_follow(curvatures, call, call))


def test_a_nan_stays_in_the_gradient_of_its_own_packed_sequence():
    def by_rows(rows, sizes, h, a, b):
        weights = [a, b, a, b]
        outputs, _ = torch.gru(rows.requires_grad_(), sizes, h, weights, False, 1, 0.0, False, True)
        return slope(outputs, rows)

    rows, parameters = (
        torch.randn(7, 2),
        [torch.randn(size) for size in ((2, 3, 2), (6, 2), (6, 2))],
    )
    rows[0] = torch.nan
    call = rows, torch.tensor([3, 2, 2]), *parameters
    assert_gradients_follow(by_rows, call, call, call)


def test_softshrink_is_flat_at_its_kinks():
    def at_kinks(x):
        return slope(F.softshrink(x.requires_grad_()), x)

    assert closed_groups(assert_gradients_follow(at_kinks, *[(torch.arange(-2.0, 3) / 2,)] * 2))


def test_overlapping_windows_give_a_tie_to_the_first_of_its_values():
    def at_ties(x):
        return slope(F.adaptive_max_pool2d(x.requires_grad_(), [3, 2]), x)

    call = ((torch.arange(70.0) % 3).view(2, 7, 5),)
    assert closed_groups(assert_gradients_follow(at_ties, call, call))


def test_derivatives_where_a_lowering_changes_its_formula():
    def derivatives(x, y):
        x.requires_grad_()
        zs = [torch.hypot(x, y), torch.logaddexp(x, y), torch.xlogy(x, y) * (x + 1), F.elu(x)]
        firsts = [slope(z, x, True) for z in zs]
        return slope(x.sinc(), x), firsts, [slope(first, x) for first in firsts]

    call = torch.tensor([0.0, 2, -3]), torch.tensor([2.0, 2, 1])
    assert closed_groups(assert_gradients_follow(derivatives, call, call))


def test_a_scattered_maximum_that_ties_with_what_it_replaces():
    def at_a_tie(x):
        index = torch.tensor([[0], [0], [1]]).expand_as(x.requires_grad_())
        return slope(x.scatter_reduce(0, index, x, "amax", include_self=False), x)

    assert closed_groups(assert_gradients_follow(at_a_tie, *rows(3, 3)))


@pytest.mark.parametrize(
    ("mode", "padding"), [("bilinear", "border"), ("bilinear", "reflection"), ("nearest", "zeros")]
)
def test_a_grid_that_lies_on_the_pixels(mode, padding):
    def by_grid(x, grid, mode: str, padding: str):
        return slope(F.grid_sample(x, grid.requires_grad_(), mode, padding, True), grid)

    ((x,),), side = rows(3), torch.linspace(-1, 1, 3).double()
    call = x[None, None], torch.cartesian_prod(side, side)[None, None], mode, padding
    assert closed_groups(assert_gradients_follow(by_grid, call, call))


def test_a_region_with_all_of_autograd_is_one_group():
    report = assert_gradients_follow(a_third_derivative, *rows(5, 5, 6, 7, 8))
    assert [group.runs for group in closed_groups(report)] == [1, 2]
    assert len(report.fusion_groups) == 2


def test_a_group_on_the_tape_gets_a_compiled_gradient_for_all_sizes():
    report = assert_gradients_follow(by_an_intermediate_inside_a_group, *rows(*range(5, 15)))
    assert not closed_groups(report)
    assert sum(group.runs >= 5 for group in backward_groups(report)) >= 3


def test_an_argument_that_comes_twice_is_one_tensor():
    def product(x, y):
        return slope(x.requires_grad_() * y.sin(), x)

    forward, x = loaded(archive_of(torch.jit.script(product))), np.arange(3.0)
    for _ in range(3):
        assert_same(forward(x, x.copy()), np.sin(x))
    assert_same(forward(x, x), np.sin(x) + x * np.cos(x))


def test_source_text_takes_gradients_too():
    forward = compile_source("""
def forward(x):
    x.requires_grad_()
    with torch.no_grad():
        scale = x * x
        with torch.enable_grad():
            y = x.exp()
    (y * scale).sum().backward()
    return x.grad
""").forward
    for x in np.arange(12.0).reshape(4, 3):
        assert_same(forward(x), np.exp(x) * x * x)


def test_gradients_that_cannot_run_leave_the_plan_as_it_would_be():
    class Energy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.wants_forces = False

        def forward(self, x):
            with torch.no_grad():
                scale = x.abs()
            energy = x.requires_grad_() * scale
            return slope(energy, x) if self.wants_forces else energy

    graph = load(archive_of(torch.jit.script(Energy()))).forward.get_executor().simplified_graph()
    assert [node.kind for node in graph.nodes if node.kind != "prim::Constant"] == [
        "aten::abs",
        "aten::requires_grad_",
        "aten::mul",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("grad([(x * x).sum()], [x])", "must call requires_grad_"),
        ("grad([x.requires_grad_().detach().sum() > 0], [x])", "does not have a grad_fn"),
        ("grad([x.requires_grad_() * 2], [x])", "only for scalar outputs"),
        ("grad([x.requires_grad_() * 2], [x], [x[:1]])", "mismatch in shape"),
        ("grad([x.requires_grad_().sum()], [x], [x, x])", "1 tensors and 2 gradients"),
        ("grad([x.requires_grad_().sum()], [x.exp()])", "allow_unused=True"),
        ("grad([x.sum()], [x.long().requires_grad_()])", "floating point dtype"),
        ("grad([(x.requires_grad_() * 2).requires_grad_(False).sum()], [x])", "of leaf variables"),
    ],
)
def test_what_torch_refuses_is_refused_by_every_plan(body, message):
    forward = compile_source(f"def forward(x):\n    return torch.autograd.{body}").forward
    for _ in range(3):
        with pytest.raises(ExecutionError, match=message):
            forward(np.ones(3))


def test_an_operator_without_a_gradient_fails_by_name_only_on_the_path():
    forward = compile_source("""
def forward(x, is_on_path: bool):
    x.requires_grad_()
    y = torch.lgamma(x if is_on_path else x.detach() + 1)
    return torch.autograd.grad([(x * y).sum()], [x])[0]
""").forward
    assert_same(forward(np.ones(3), False), np.zeros(3))
    with pytest.raises(UnsupportedOperatorError, match=r"gradient of aten::lgamma[^@]*line 5"):
        forward(np.ones(3), True)
