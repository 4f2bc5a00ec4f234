"""A small `.pt2` file that holds most of what the format can, for the fuzzers to damage."""

import functools
import json

import torch
from torch._higher_order_ops import scan

from tests.engine.frontend.archives import entries_of
from tests.engine.frontend.exports import PROGRAM, Pair, exported, module_of

_UNREAD = {"device", "requires_grad", "kind", "nn_module_stack", "torch_fn", "from_node"}


def _forward(self, batch, scale):
    x, rest = batch["x"], batch["rest"][0]
    self.steps += 1
    with torch.autocast("cpu", torch.bfloat16):
        y = self.linear(x)
    y = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: -y, (y.float(),))
    _, y = torch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y))
    last, rows = scan(lambda total, row: (total + row, total * row), torch.zeros(2), y)
    halves = (rows + rest).view(x.shape[0] // 2, -1).split(2, 1)
    return {"pair": Pair(last * scale, halves[0]), "size": x[x > 0].shape[0]}


@functools.cache
def entries():
    linear = torch.nn.Linear(3, 2).requires_grad_(False)
    model = module_of(_forward, linear=linear, steps=torch.nn.Buffer(torch.zeros(())))
    batch, free = {"x": torch.ones(4, 3), "rest": [torch.ones(4, 2)]}, {0: torch.export.Dim.AUTO}
    found = entries_of(exported(model, batch, 0.5, dynamic=[{"x": free, "rest": [free]}, None]))
    # Damage to a field that nothing reads would prove nothing.
    program = json.loads(
        found[PROGRAM], object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in _UNREAD}
    )
    return found | {PROGRAM: json.dumps(program, separators=(",", ":")).encode()}
