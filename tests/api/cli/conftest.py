import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jitserve.api.cli import app
from tests.programs import BASICS, counter_archive, mlp

MORE = """
def pair(x: Tensor, y: Tensor, alpha: float = 1.0):
    return x + alpha * y, {"sum": x.sum(), "a/b": y}

def total(xs: List[Tensor]):
    return torch.stack(xs).sum(0)

def pick(items: Dict[str, Tensor], key: str):
    return items[key]

def greet(name: Optional[str], loud: bool = False):
    print("greeting")
    return name, loud

def double_in_place(x: Tensor) -> float:
    assert float(x) == 1.0
    return float(x.mul_(2))
"""


class Command:
    """Runs `jitserve` in this process."""

    def __call__(self, *words, code=0, stdin=None):
        result = CliRunner().invoke(app, [*map(str, words)], input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)


@pytest.fixture
def jitserve(tmp_path, monkeypatch):
    """The command, in a folder that holds `tools.py`, `mlp.pt` and `counter.pt`."""
    monkeypatch.chdir(tmp_path)
    Path("tools.py").write_text(BASICS + MORE)
    Path("counter.pt").write_bytes(counter_archive())
    mlp().save("mlp.pt")
    return Command()
