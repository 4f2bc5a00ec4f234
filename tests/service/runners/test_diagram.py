import numpy as np

from jitserve.engine import compile_source
from jitserve.service.runners.diagram import diagram_of

SOURCE = """
def forward(x: Tensor, y: Tensor, rare: bool = False):
    a = torch.nonzero(torch.sigmoid(x * 2 + 1) * torch.tanh(x))
    print(a.size(0))  # No group takes this, so there is one on each side.
    b = torch.sigmoid(y * 2 + 1) * torch.tanh(y)
    if rare:
        print("rare")
        b = b.cos() * 2
    return a, b
"""
LONG, SHORT = np.ones(4096, np.float32), np.ones(1, np.float32)


def boxes_in(panel):
    for box in panel.boxes:
        yield box
        for inner in box.panels:
            yield from boxes_in(inner)


def test_arrows_follow_values_into_blocks_and_leave_constants_out():
    source = "def f(x: Tensor, c: bool):\n    y = x * 2\n    return y.neg() if c else x\n"
    x, c, product, branch, result = diagram_of(compile_source(source).f).boxes
    assert (product.after, product.inputs) == ([x.id], [f"self = {x.title}: Tensor", "other = 2"])
    assert set(branch.after) == {x.id, c.id, product.id}
    assert [[box.title for box in arm.boxes] for arm in branch.panels] == [["aten::neg"], []]
    assert result.after == [branch.id]


def test_each_guard_has_its_own_counts_and_shows_its_fallback_once_that_has_run():
    forward = compile_source(SOURCE).forward
    for y in (LONG, LONG, LONG, SHORT):
        forward(LONG, y)
    boxes = list(boxes_in(diagram_of(forward)))
    guards = [(box.guard.hits, box.guard.misses, len(box.panels)) for box in boxes if box.guard]
    assert guards == [(3, 0, 1), (2, 1, 2)]
    assert len({box.id for box in boxes}) == len(boxes)
    assert [box.title for box in boxes if box.unfused and not box.panels] == ["aten::nonzero"]
    assert "aten::cos" in [box.title for box in boxes]


def test_a_fused_operator_is_not_marked_for_its_namesake_on_the_same_line():
    source = "def f(x, z):\n    return (x.sin() * 2 + 1).tanh(), z.sin()\n"
    method = compile_source(source).f
    for _ in range(3):
        method(LONG, LONG.astype(np.complex64))
    boxes = list(boxes_in(diagram_of(method)))
    (group,) = [box for box in boxes if box.backend]
    assert [box.unfused for box in boxes_in(group.panels[0]) if box.title == "aten::sin"] == [None]
    assert [box.title for box in boxes if box.unfused] == ["aten::sin"]
