import io

import pytest
import torch

from jitserve.engine import load
from tests.oracle import assert_follows

from .archives import archive

INTEGERS, FLOATS = torch.tensor([7, -7]), torch.tensor([2.0, 4.0])
OLD_FORMS = [
    (3, "torch.div(x, y)"),
    (3, "torch.div(x, 2)"),
    (3, "torch.div(x, 2.)"),
    (3, "torch.div_(x, y)"),
    (3, 'torch.div(x, y, rounding_mode="floor")'),
    (3, "torch.div(x, y, out=torch.zeros_like(x))"),
    (3, "torch.mul(x, torch.div(7, 2))"),
    (4, "torch.div(x, y)"),
    (4, "torch.full([2], 3)"),
    (4, "torch.full([2], 3, dtype=4)"),
    (5, "torch.full([2], 3)"),
    (7, "torch.linspace(0, 1)"),
    (7, "torch.linspace(0, 1, 5, dtype=7)"),
    (8, "torch.logspace(0, 1, None, 2.)"),
    (9, "torch.gelu(torch.to(x, 6))"),
    (10, 'torch.gelu(torch.to(x, 6), approximate="tanh")'),
]


def archive_returning(expression, version):
    signature = "def forward(self: __torch__.M, x: Tensor, y: Tensor) -> Tensor:"
    members = f"training : bool\n{signature}\n  return {expression}"
    return archive(members, {"training": b"\x89"}, version)


@pytest.mark.parametrize(("version", "expression"), OLD_FORMS)
def test_an_operator_keeps_the_meaning_of_its_version(version, expression):
    saved = archive_returning(expression, version)
    calls = (INTEGERS, torch.tensor([2, 2])), (FLOATS, INTEGERS)
    assert_follows(load(saved), torch.jit.load(io.BytesIO(saved)), *calls)


def test_an_upgraded_node_names_its_old_schema():
    graph = load(archive_returning("torch.div(x, y)", 3)).get_method("forward").graph
    assert {node.historic_schema_name for node in graph.find_all("aten::div")} == {
        "aten::div.Tensor"
    }


def test_stft_without_return_complex_gives_real_pairs():
    x, window = torch.linspace(0, 9, 32).sin(), torch.hann_window(8)
    module = load(archive_returning("torch.stft(x, 8, 2, 8, y, False, True)", 3))

    def expected(x, y):
        return torch.view_as_real(torch.stft(x, 8, 2, 8, y, center=False, return_complex=True))

    assert_follows(module, expected, (x, window))
