"""Programs that optimising runtimes get wrong.

Each runs on plain inputs until it is fused, then on the awkward ones, and must follow torch.
It runs twice: under the cost model, and with every group that a backend can take compiled.
"""

import io
import math

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jitserve.engine import JitError, load
from jitserve.engine.backends import backend_for
from tests.engine.groups import Eager
from tests.oracle import archive_of, assert_same, to_numpy

CASES = {}
INF, NAN = math.inf, math.nan


def case(make_calls):
    """The decorated function or class is the model. `make_calls` gives fresh arguments."""

    def register(model):
        CASES[model.__name__] = model, make_calls
        return model

    return register


def floats(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def ints(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype)


@case(lambda: [(torch.randn(3, width),) for width in (6, *range(1, 25), 6)])
def deep_reuse_over_many_widths(x):
    position = torch.arange(x.size(-1)) * (1.0 / x.size(-1))
    h = x - position
    for _ in range(12):
        h = 0.5 * h.sigmoid() + 0.4 * h.tanh() + position
    return h.view(x.size(0), -1).sum(-1)


@case(
    lambda: [
        (ints(9, 20, 7), ints(2, 3, 7)),
        (ints(-9, 9, -9), ints(2, -2, -2)),
        (ints(2**61 + 1, -(2**61) - 1, 0), ints(3, 3, -5)),
        (floats(-7.5, 7.5, 1.0), floats(2.0, -2.0, 0.1)),
        (floats(1.0, -1.0, 0.0), floats(0.0, INF, 0.0)),
        (ints(1, 2, 3), ints(1, 0, 1)),
    ]
)
def signs_of_division(a, b):
    down, inward = a.div(b, rounding_mode="floor"), a.div(b, rounding_mode="trunc")
    return down, inward, torch.remainder(a, b), a.fmod(b), a / b


@case(
    lambda: [
        (torch.randn(4, 3), floats(*keep))
        for keep in [(1, 0, 1, 1), (1, 1, 1, 1), (0, 0, 0, 0), (0, 0, 1, 0)]
    ]
)
def no_rows_selected(points, keep):
    rows = points[keep > 0].exp()
    gram = rows.t().mm(rows)
    return rows.flatten(), gram, rows.mean(0), rows.prod(0), rows.softmax(1), (rows > 0).all(0)


@case(lambda: [(torch.randn(n),) for n in (2, 2, 5, 0)])
def literals_are_new_each_time(x):
    counts, untouched = [0], [0]
    total, zeros = torch.zeros(1), torch.zeros(1)
    names = {"seen": 0}
    counts.append(x.numel())
    total += x.sum()
    names["seen"] += 1
    return counts, untouched, total, zeros, names


def attention_calls():
    visible = torch.ones(4, 4, dtype=torch.bool)
    masks = [visible.triu(), visible.triu(1), visible.triu(9)]
    return [(torch.randn(2, 2, 4, 8), mask) for mask in masks]


@case(attention_calls)
def rows_that_see_nothing(q, visible):
    penalty = torch.where(visible, 0.0, -math.inf)
    weights = (q @ q.transpose(2, 3) + penalty).softmax(3)
    fused = F.scaled_dot_product_attention(q, q, q, visible)
    return fused, F.scaled_dot_product_attention(q, q, q, penalty), weights @ q


@case(
    lambda: [
        (floats(1.25, 3.5, 0.001, dtype=dtype),)
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    ]
)
def half_rounds_at_every_step(x):
    return (x + 8192) - 8192, x * 60000 * 0.001, x * 1e-6 * 1e6, (x * 0) * 1e9


@case(
    lambda: [
        (ints(100, 120, 3).to(dtype), torch.randn(3))
        for dtype in (torch.int64, torch.int16, torch.int8, torch.uint8, torch.bool)
    ]
)
def integers_promote_to_float32(n, x):
    return n / 3, n * 1.5, x * n, n.log(), n.sigmoid(), n.sum(), n.prod(), n.cumsum(0)


@case(
    lambda: [
        (ints(5, 6, 7),),
        (ints(2**53 + 1, 2**53 + 3, -(2**40)),),
        (ints(2**63 - 1, 2**63 - 2, 2**31),),
        (ints(2**31 - 1, 70000, -3, dtype=torch.int32),),
    ]
)
def large_integers_stay_exact(n):
    mixed = (n * 48271 + 1) % 65537
    return mixed, n.abs(), n.minimum(n.roll(1)), n.clamp(max=2**30), n.sum(), n.min(), n > n - 1


@case(lambda: [(torch.rand(1, 2), 3), (torch.rand(1, 2), 400_000), (torch.rand(1, 2).half(), 4000)])
def tall_sums_do_not_drift(row, height: int):
    tall = row.expand(height, -1) * 1
    return tall.sum(0), tall.mean(0), tall.cumsum(0)[-1]


@case(lambda: [(floats(v, 1.0),) for v in (1.0, 2.0, 99.0, 3.0)] + [(torch.ones(3, 2),)])
class StateChangesOnceACall(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.calls += 1
        before = self.total.exp()
        self.total += x.reshape(-1, 2).mean(0) * 0.01
        assert bool(x.max() < 10), "too large"
        return (before - self.total.exp()) * self.calls


def poisoned(value):
    return [(torch.randn(12).index_fill(0, ints(i), value).view(1, 2, 6),) for i in (0, 4, 11)]


@case(lambda: [(torch.randn(1, 2, 6),), *poisoned(NAN), *poisoned(INF), *poisoned(-INF)])
def nan_is_never_dropped(x):
    clipped = F.relu(x), F.hardtanh(x), x.clamp(min=0.5), torch.minimum(x, x.roll(1, 2))
    reduced = x.amax(2), x.min(2)[0], x.argmin(2), x.max(), x.softmax(2)
    return clipped, reduced, F.max_pool1d(x, 2), F.max_pool2d(x, 2)


@case(
    lambda: [
        (torch.randn(4, 2), ints(*ids), ints(*rows))
        for ids, rows in [
            ((3, 0), (1, 0)),
            ((3, 0), (-1, -2)),
            ((-1, 0), (1, 0)),
            ((4, 0), (1, 0)),
            ((3, 0), (2, 0)),
            ((3, 0), (-3, 0)),
        ]
    ]
)
def only_subscripts_wrap(table, ids, rows):
    found = F.embedding(ids, table.tanh())
    return found[rows] * 2, table.index_select(0, ids), table[:, 0].gather(0, ids)


@case(
    lambda: [
        (torch.randn(5), *bounds)
        for bounds in [(0, 4, 2), (-3, 99, 1), (-99, -1, 3), (3, 1, 1), (4, 0, -1), (0, 4, 0)]
    ]
)
def slices_clamp_their_bounds(x, low: int, high: int, step: int):
    numbers = list(range(x.size(0)))
    return numbers[low:high:step], x.exp()[low:high:step] * 2, x[:-2] + x[2:]


def root_in_place(x):
    if bool((x < 0).any()):
        raise ValueError("no real root")
    return x.sqrt_().mean()


def delegate(x):
    return torch.jit.wait(torch.jit.fork(root_in_place, x)) * x[-1]


@case(lambda: [(torch.rand(2, 3),), (floats([1, 1, 1], [1, -9, 1]),), (torch.rand(40, 3),)])
def forks_write_and_raise(x):
    work = x * 2
    jobs = [torch.jit.fork(delegate, row) for row in work]
    return [torch.jit.wait(job) for job in jobs], work.exp()


@case(
    lambda: [
        (torch.randn(3), weight, count)
        for weight in (None, torch.zeros(0), torch.zeros(()), torch.ones(3))
        for count in (None, 0, 2)
    ]
)
def none_is_not_zero(x, weight: Tensor | None, count: int | None):
    h = x[:count].exp()
    if weight is not None:
        h = h * weight.sum()
    return h + 1, count is None, weight is None


def overlapping_calls():
    same, block = torch.randn(2, 2), torch.randn(3, 2)
    return [
        (torch.randn(2, 2), torch.randn(2, 2)),
        (same, same),
        (block[1:], block[:2]),
        (same.t(), same),
    ]


@case(overlapping_calls)
def arguments_may_overlap(written, read):
    first = read.sigmoid() * read
    written.add_(1)
    return read.sigmoid() * read - first


def strided_calls():
    wide = torch.randn(3, 6)
    return [(torch.randn(3, 3),), (torch.randn(3, 3).t(),), (wide[:, 1::2],), (wide[:, :3],)]


@case(strided_calls)
def strides_decide_what_is_copied(x):
    maybe_view = x.flatten()
    maybe_view[2] = 8.0
    x.contiguous()[0].neg_()
    grown = x.exp() + 1
    grown.reshape(9)[3] = 0.0
    return x * 1, maybe_view * 1, grown


@case(lambda: [(torch.randn(n, 3),) for n in (4, 1, 0, 7)])
def swapped_buffers_stay_apart(steps):
    front, back = torch.ones(3), torch.ones(3)
    for step in steps:
        front, back = back, front
        front.mul_(step)
    return front + 1, back - 1


@case(lambda: [(7, 2, 2.5), (-7, 2, 3.5), (7, -2, -0.5), (2**62, 4, 0.0), (7, 0, 1.0)])
def script_numbers_are_not_pythons(a: int, b: int, x: float):
    return a * b, a // b, a % b, a / b, b**3, int(x), round(x), 2.0 / x, x**0.5


@case(lambda: [(floats(*v),) for v in [(0, 1, -1), (-17, -18, -30), (-60, -80, -20), (90, 200, 0)]])
def tails_keep_their_precision(x):
    p = x.sigmoid()
    return p.log(), p.argmin(), F.softplus(x).log(), F.logsigmoid(x), (x * 1e-9).tanh() * 1e9


@case(lambda: [(torch.rand(shape),) for shape in [(3, 1), (2, 1), (1, 1), (1, 4), (3, 4)]])
def squeeze_follows_the_sizes(x):
    h = x.exp()
    return h.squeeze(1) + 1, h.squeeze(0).sum(0), h.squeeze() * 2


@case(
    lambda: [(text, x) for text, x in [("a b", 0.25), ("nü ü", 3.0), ("", 1e-9), (" 猫\tb ", 1e21)]]
)
def strings_count_bytes(text: str, x: float):
    return len(text), text.find("b"), text.upper(), text.split(), text.islower(), f"{text}:{x}"


@case(lambda: [(torch.randn(2, 4),), (torch.randn(4, 2),), (torch.randn(2, 4).double(),)])
def writes_reach_the_base(x):
    base = x.exp()
    earlier = base.mean()
    base[0, 1:] *= 2
    base.transpose(0, 1)[1].zero_()
    base.view(-1).narrow(0, 2, 3).add_(5)
    return base, earlier, base.mean()


@case(
    lambda: [
        (torch.randn(2), torch.tensor(1.5, dtype=torch.float64)),
        (torch.randn(2), floats(1.5, dtype=torch.float64)),
        (ints(3, 250, dtype=torch.uint8), torch.tensor(9)),
        (ints(3, 250, dtype=torch.uint8), ints(-9, dtype=torch.int8)),
        (ints(3, 4), torch.tensor(0.25, dtype=torch.float64)),
        (torch.randn(2).half(), torch.tensor(2.0)),
    ]
)
def lesser_operands_do_not_widen(x, k):
    return x * k - k, x * 2 + 260, 1.0 - x, x <= k


@case(lambda: [(torch.randn(rows, 2),) for rows in (4, 6, 1, 9)])
def pieces_are_counted_anew(x):
    return len(x.exp().split(2)), (x.sin().split(6)[1:] + [x])[0].cos() * 2  # noqa: RUF005


@case(lambda: [*strided_calls(), (torch.randn(1, 3).expand(3, 3),)])
def view_refuses_an_arguments_strides(x):
    return x.view(-1).exp() * 2


@case(lambda: [(torch.randn(1, 3),), (torch.randn(2, 3),), (torch.randn(3, 2).t(),)])
def view_refuses_a_transposed_argument(x):
    return x.exp() * 2, x.t().view(-1).exp() * 2


@case(lambda: [(torch.randn(6), start) for start in (3, 0, 1, 2)])
def a_write_refuses_partial_overlap(x, start: int):
    y = x.exp()
    y[:3] += y[start : start + 3]
    return y * 2


@case(overlapping_calls)
def a_copy_refuses_partial_overlap(written, read):
    return written.copy_(read).exp() * 2


@case(strided_calls)
def some_results_are_always_contiguous(x):
    running, filled = x.cumsum(0), x.masked_fill(x > 0, 1.0)
    running.reshape(-1)[1] = 5.0
    filled.reshape(-1)[1] = 5.0
    return running, filled


@case(lambda: [("abc", 1), ("über", 2), ("über", 1)])
def half_a_character_cannot_be_returned(text: str, cut: int):
    return [text[:cut]], text[:cut] + text[cut:]


@case(lambda: [(torch.randn(3, 4),), (-torch.ones(3, 4),), (torch.randn(5),)])
def where_alone_gives_positions(x):
    found = torch.where(x.exp() > 1)
    return found, x[found[0]].exp() * 2, torch.where(x > 0, x, 0.0)


@case(lambda: [(torch.randn(rows, 5, 4),) for rows in (3, 1)])
def a_write_through_a_view_follows_a_norm(x):
    steps = x.tanh().transpose(1, 2)
    normed, rectified = F.batch_norm(steps, torch.zeros(4), torch.ones(4)), F.logsigmoid(steps)
    normed.view(-1, 5)[1:3].zero_()
    rectified.view(-1)[2] = 7.0
    return normed, rectified


@case(lambda: [(torch.randn(1, 3),), (torch.randn(2, 3),)])
def a_written_view_aliases_or_raises(x):
    y = x.t().exp()
    y.view(-1)[1] = 7.0
    return y


@case(lambda: [(torch.randn(20, 30).index_fill(0, ints(2), v),) for v in (NAN, 1, -INF, -9)])
def a_nan_while_profiling_is_forgotten(x):
    return F.pad(x, [1, 1], value=float(x.min())).mul(2).sigmoid()


@case(lambda: [(torch.randint(0, 2, (40, 40)).mul(n).byte().view(torch.bool),) for n in (255, 2)])
def any_nonzero_byte_is_true(mask):
    return mask.sum(), mask.float() * 2, (~mask).long() + 1


def causal_calls():
    query, key = torch.randn(2, 1, 2, 5, 8)
    return [(query, key.index_fill(2, ints(at), bad)) for at, bad in [(4, NAN), (2, NAN), (0, 1.0)]]


@case(causal_calls)
def causal_rows_ignore_later_keys(query, key):
    return F.scaled_dot_product_attention(query, key, query, is_causal=True) + 1


@case(lambda: [(torch.randn(4, 8), ints(*ends)) for ends in [(1, 3, 4), (0, 4, 4), (4, 4, 4)]])
def each_run_of_rows_has_its_own_matrix(rows, ends):
    experts, offsets = torch.arange(96.0).view(3, 8, 4).cos(), ends.int()
    columns = rows.t().contiguous()
    by_column = torch._grouped_mm(experts.mT.contiguous(), columns, offsets)
    batched = torch._grouped_mm(experts, experts.mT.contiguous())
    return torch._grouped_mm(rows, experts, offsets), by_column, batched


@case(lambda: [(torch.randn(rows, 2), False) for rows in (3, 1)])
def gradients_in_a_branch_not_taken(x, wants_slope: bool):
    height = x.square().sum()
    if wants_slope:
        return height, torch.autograd.grad([height], [x])[0]
    return height, None


@case(lambda: [(torch.randn(3, 2, 5, 5), ints(*slots)) for slots in [(2, 0, 1), (1,), (1, 1, 0)]])
def a_filled_buffer_is_flattened(images, slots):
    found = F.max_pool2d(images, 2).tanh()
    if slots.numel() > 1:
        ordered = torch.zeros_like(found)
        for at in range(slots.numel()):
            ordered[slots[at]] = found[at]
        found = ordered
    return found.flatten(1).exp()


@case(lambda: [(torch.rand(rows, 3) + 0.5,) for rows in (4, 1)])
def samples_lie_in_their_supports(rates):
    counts, shares = torch.poisson(rates), torch._sample_dirichlet(rates)
    heads = torch.binomial(counts, shares)
    return torch._standard_gamma(rates) > 0, counts == counts.abs().round(), heads <= counts


@case(lambda: [(ints(0, 9, 65535).to(dtype),) for dtype in (torch.uint16, torch.uint32)])
def depth_images_are_unsigned(depth):
    return depth.float() / 65535, depth.long() - 10, depth * 0.5, depth[1:].clone(), depth == 9


@case(lambda: [(torch.ones(shape),) for shape in [(1, 2, 3, 3), (1, 2, 0, 3), (0, 2, 3, 3)]])
def an_empty_image_has_no_mean(x):
    return F.adaptive_avg_pool2d(x, [1, 1]) + 1


@case(lambda: [(torch.randn(2, 3),), (torch.randn(3, 2).t(),), (torch.randn(4, 6)[::2, ::2],)])
def views_in_place_change_every_name(x):
    names = [x]
    x.t_().unsqueeze_(1)
    return names[0].exp(), names[0].is_contiguous(), x.clone().transpose_(0, 2).squeeze_()


@case(lambda: [(floats(first, 1.0, 2.0),) for first in (NAN, 0.5, -INF, -0.0, 0.0)])
def one_nan_input_spoils_no_later_call(x):
    return (F.pad(x, [2, 2], value=float(x.min())) * 0.5).reciprocal().tanh()


# These have no tensor arithmetic that a group could take.
UNFUSED = {
    "half_a_character_cannot_be_returned",
    "script_numbers_are_not_pythons",
    "strings_count_bytes",
}


@pytest.mark.parametrize("name", CASES)
def test_follows_torch(name):
    assert_case_follows_torch(name, backend_for())


@pytest.mark.parametrize("name", CASES)
def test_follows_torch_with_every_group_compiled(name):
    groups = assert_case_follows_torch(name, Eager()).fusion_groups
    assert any(group.runs for group in groups) != (name in UNFUSED)


def assert_case_follows_torch(name, backend):
    """Returns the executor's report."""
    model, make_calls = CASES[name]
    archive = archive_of(torch.jit.script(model().eval() if isinstance(model, type) else model))
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    ours._program.toolchain.backend = backend

    def fresh_calls():
        torch.manual_seed(0)
        return [make_calls()[0] for _ in range(2)] + make_calls() + make_calls()

    for our_args, their_args in zip(to_numpy(fresh_calls()), fresh_calls(), strict=True):
        try:
            with torch.no_grad(), torch.jit.optimized_execution(False):
                expected = theirs(*their_args)
        except (RuntimeError, UnicodeDecodeError, torch.jit.Error):
            with pytest.raises(JitError):
                ours(*our_args)
        else:
            assert_same(ours(*our_args), expected)
            assert_same(our_args, their_args)
    return ours.forward.get_executor().report()
