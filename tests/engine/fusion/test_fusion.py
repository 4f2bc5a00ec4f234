import numpy as np
import pytest

from jitserve.engine import (
    ExecutionError,
    FusionWarning,
    compile_source,
    parse_ir,
)
from jitserve.engine.backends import backend_for
from jitserve.engine.prims.elementwise import sin
from jitserve.engine.prims.loops import Loop
from tests.engine.groups import Eager, floats
from tests.oracle import assert_same

from .subject import Subject


class Refusing(Eager):
    def __init__(self, refused):
        super().__init__()
        self.refused = refused

    def refusal(self, term):
        return "it is on the test's list" if self.refused in (term.op, type(term.op)) else None


def test_shape_checks_and_flags_do_not_split_a_region():
    subject = Subject("""
def forward(x: Tensor, rate: int, flip: bool, axes: List[int], bias: Optional[Tensor]):
    h = x.exp()
    if h.dim() != 2 or h.size(1) != 3:
        raise ValueError("bad shape")
    if rate == 8000:
        h = h.sin()
    h = -h if flip else h.cos()
    if bias is not None:
        h = h + bias
    return h.sum(axes)
""")
    subject(floats(2, 3), 8000, True, [1], None)
    assert subject.groups == ["exp sin neg sum"]
    subject(floats(4, 3), 16000, False, [0], floats(3))
    subject(floats(5, 3), 16000, False, [0], floats(3))
    assert subject.groups == ["exp sin neg sum", "exp cos add sum"]
    with pytest.raises(ExecutionError, match="bad shape"):
        subject(floats(5, 4), 16000, False, [0], floats(3))
    subject(floats(5, 3), 8000, False, [0], floats(3))


def test_a_dynamic_region_computes_its_sizes_inside():
    subject = Subject("""
def forward(x: Tensor):
    h = x.exp()
    return h.reshape(h.size(0) * 2, -1).cos() + torch.arange(h.size(1) // 2)
""")
    for shape in [(2, 4), (3, 6), (1, 2), (6, 6), (7, 8)]:
        subject(floats(*shape))
    assert len(subject.groups) == 2
    assert subject.report.guards[1].misses == 0


def test_a_test_of_identity_does_not_split_a_region():
    subject = Subject(
        """
def forward(query: Tensor, key: Tensor):
    h = query.exp()
    if h.dim() == 1:
        h = h.sin() if query is key else h.cos()
    return h.neg() if h is not key else h
"""
    )
    same = floats(3)
    subject(floats(3), floats(3))
    assert subject.groups == ["exp cos neg"]
    subject(same, same)


def test_a_squeeze_that_stops_applying_falls_back():
    subject = Subject("def forward(x: Tensor):\n    return x.exp().squeeze(0).sum(0)")
    for shape in [(1, 2), (1, 3), (4, 3), (1, 5)]:
        subject(floats(*shape))
    assert len(subject.groups) == 3


def test_a_refused_operator_runs_between_groups():
    subject = Subject(
        "def forward(x: Tensor):\n    return x.exp().sin().cos() + x.neg()", Refusing(sin)
    )
    subject(floats(3))
    assert subject.groups == ["exp", "cos neg add"]
    assert [(u.operator, u.reason) for u in subject.report.unfused] == [
        ("aten::sin", "it is on the test's list")
    ]


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ("h = h[h > 1]", "depends on data"),
        ("y.unsqueeze_(0).squeeze_(0)", "writes in place"),
        ("h = h + torch.rand_like(h) * 0", "random"),
        ("if bool(h.sum() > 0):\n        h = h.neg()", "depends on tensor data"),
    ],
)
def test_what_ends_a_region_is_reported(middle, reason):
    source = (
        f"def forward(x: Tensor, y: Tensor):\n    h = x.exp()\n    {middle}\n    return h.cos()"
    )
    subject = Subject(source)
    subject(floats(4), floats(4))
    assert subject.groups[0].startswith("exp") and subject.groups[-1].endswith("cos")
    assert any(reason in unfused.reason for unfused in subject.report.unfused)


def test_a_composite_is_decomposed():
    source = """
def forward(x: Tensor, h: Tensor, w: Tensor):
    return torch.lstm_cell(x, [h, h], w, w)
"""
    subject = Subject(source)
    for batch in (2, 3, 4):
        subject(floats(batch, 3), floats(batch, 3), floats(12, 3))
    assert len(subject.groups) == 2 and subject.report.guard_hits > 0
    assert subject.report.unfused == []


def test_a_list_of_tensors_that_are_written_later_does_not_end_a_region():
    subject = Subject("""
def forward(x: Tensor):
    state = x.nonzero().float()[:, 0]
    y = torch.cat([state, x]).exp()
    state.copy_(x)
    return y, state
""")
    subject(floats(3))
    assert any("cat exp" in group for group in subject.groups)


def test_results_still_share_the_memory_that_they_did():
    subject = Subject("""
def forward(x: Tensor):
    h = x.exp()
    left, right = h.chunk(2)
    return x.t()[0], h, right, left.cos()
""")
    x = floats(4, 2)
    column, h, right, _ = subject(x)
    assert subject.report.guard_hits == 2
    assert np.shares_memory(column, x) and np.shares_memory(h, right)


def test_constant_results_are_new_on_every_call():
    subject = Subject("def forward(x: Tensor):\n    return x.exp(), torch.ones(x.size()), x.size()")
    _, ones, sizes = subject(floats(2))
    ones += 1
    sizes.append(0)
    subject(floats(2))


def test_other_strides_get_a_group_of_their_own():
    subject = Subject("def forward(x: Tensor):\n    return x.exp().sum(0)")
    subject(floats(3, 3))
    subject(floats(3, 6)[::-1, ::2].T)
    assert [group.runs for group in subject.report.fusion_groups] == [2, 2]


RECURRENCE = """
def forward(steps: Tensor, h: Tensor):
    states = []
    for t in range(steps.size(0)):
        h = (h * steps[t]).tanh()
        states.append(h)
    return torch.stack(states, 1), h
"""


def test_a_counted_loop_goes_into_one_group():
    subject = Subject(RECURRENCE)
    for length in (20, 21, 1):
        subject(floats(length, 3), floats(3))
    assert [group.operators["prim::Loop"] for group in subject.report.fusion_groups] == [1, 1]
    with pytest.raises(ExecutionError, match="stack"):
        subject.executor.call(None, floats(0, 3), floats(3))


def test_the_body_of_a_refused_loop_is_a_group():
    subject = Subject(RECURRENCE, Refusing(Loop))
    subject(floats(20, 3), floats(3))
    assert subject.groups == ["select mul tanh"]
    assert subject.report.guard_hits == 40


def test_a_branch_that_first_runs_later_gets_fused_then():
    subject = Subject("""
def forward(x: Tensor):
    if bool(x.sum() > 0):
        return x.exp().sin()
    return x.neg().cos()
""")
    subject(np.ones(2))
    assert "neg cos" not in subject.groups
    subject(-np.ones(2))
    assert "neg cos" in subject.groups


LOOKUP = """
def lookup(table: Tensor, ids: Tensor):
    return torch.embedding(table.exp(), ids)

def forward(table: Tensor, ids: Tensor):
    return lookup(table, ids).cos()
"""


def test_an_error_in_a_fused_plan_has_the_same_traceback():
    subject = Subject(LOOKUP)
    subject(floats(3, 2), np.array([0]))
    errors = []
    for executor in (subject.executor, subject.reference):
        with pytest.raises(ExecutionError) as caught:
            executor.call(None, floats(3, 2), np.array([-1]))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
    assert "line 6, in forward" in errors[0] and "line 3, in lookup" in errors[0]
    assert "return torch.embedding(table.exp(), ids)" in errors[0]


def test_numpy_answers_when_a_group_declines():
    subject = Subject("def forward(x: Tensor):\n    return x.exp().short() + 1")
    subject(np.float32([0, 1]))
    subject(np.float32([0, 99]))
    (group,) = subject.report.fusion_groups
    assert (group.runs, group.declines, group.last_decline) == (2, 3, "a float fits no integer")
    assert (subject.report.guard_misses, subject.report.plans) == (0, 1)


def test_a_group_that_fails_to_compile_stays_unfused():
    backend = Eager()
    backend.compile = lambda group: 1 / 0
    subject = Subject(LOOKUP, backend=backend)
    with pytest.warns(FusionWarning, match="could not compile"):
        subject(floats(3, 2), np.array([0]))
    assert subject.groups == [] and "could not compile" in subject.report.unfused[0].reason


@pytest.mark.parametrize(
    ("expression", "size", "is_compiled"),
    [
        ("x.t()[0]", 300, False),
        ("x.view(-1).unsqueeze(0)", 2, False),
        ("x.cumsum(1)", 300, True),
        ("x.view(-1, 3).sum(0)", 300, True),
        ("x.softmax(1)", 300, True),
        ("x.sum(0) + x.amax([1])", 300, True),
        ("torch.cat([x, x]) * 2", 300, True),
        ("(x.exp() + 1).sin() * x", 2, True),
        ("x.tanh() * x", 300, True),
        ("(x @ x).relu()", 100, True),
    ],
)
def test_a_region_is_compiled_if_that_gains(expression, size, is_compiled):
    subject = Subject(f"def forward(x: Tensor):\n    return {expression}", backend_for())
    subject(floats(size, size))
    assert [group.runs for group in subject.report.fusion_groups] == [2] * is_compiled


def test_a_final_plan_prints_as_text_that_reads_back():
    subject = Subject("def forward(x: Tensor, n: int):\n    return x.exp().sum(n)")
    subject(floats(2, 3), 1)
    text = str(subject.executor.current_graph())
    assert "prim::ValueGuard" in text and "with prim::FusionGroup_0" in text
    assert str(parse_ir(text)) == text


def test_a_view_of_an_argument_is_fused_until_its_strides_matter():
    module = compile_source("def forward(x: Tensor):\n    return x.view(2, -1).exp().sin() * 2")
    dense, spaced = floats(2, 6), floats(2, 12)[:, :6]
    for x in [dense] * 3 + [spaced] * 3:
        assert_same(module(x), np.sin(np.exp(x)) * 2)
    groups = module.forward.get_executor().report().fusion_groups
    assert ["prim::StrictView" in group.operators for group in groups] == [True, False]


@pytest.mark.parametrize("rows", ["x[keep > 0]", "x[: int((keep > 0).sum())]"])
def test_a_size_that_data_decides_needs_no_second_compilation(rows):
    subject = Subject(f"""
def forward(x: Tensor, keep: Tensor):
    return ({rows}.exp() + 1).sum(0)
""")
    for seed in range(6):
        subject(floats(40, 3), floats(40, seed=seed))
    assert (subject.report.plans, subject.report.guard_misses) == (1, 0)
    assert subject.groups[-1].endswith("exp add sum")


def test_a_refused_node_whose_result_can_wait_splits_no_region():
    subject = Subject("""
def forward(x: Tensor):
    h = x.exp()
    middle = h.median()
    return middle, h.sin() + h.cos()
""")
    subject(floats(9))
    assert subject.groups == ["exp sin cos add"]


def test_an_assertion_about_data_splits_no_region():
    subject = Subject("""
def forward(x: Tensor):
    h = x.exp()
    assert bool((h < 100).all()), "too large"
    return h.sin()
""")
    subject(floats(9))
    subject.assert_one_group_answered()
    with pytest.raises(ExecutionError, match="too large"):
        subject.executor.call(None, floats(9) + 9)


def test_a_node_that_needs_a_changing_size_as_a_constant_ends_up_on_numpy():
    subject = Subject("""
def forward(x: Tensor):
    return torch.stack(x.exp().unbind(0), 1).sum(), x.sin()
""")
    for rows in range(5, 15):
        subject(floats(rows, 3))
    assert subject.groups[2] == "exp" and subject.report.fusion_groups[2].runs > 20


def test_broadcasting_leaves_sizes_free():
    subject = Subject("""
def forward(x: Tensor, y: Tensor):
    a, b = torch.broadcast_tensors([x.exp(), y])
    return torch.einsum("ni,ni->n", [a, b])
""")
    for rows in range(5, 9):
        subject(floats(rows, 7), floats(rows, 1))
    assert subject.report.plans == 2
