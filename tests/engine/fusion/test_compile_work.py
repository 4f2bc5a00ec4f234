"""How the work of compiling grows. It is counted, and never timed."""

import cProfile
import gc

import pytest

from jitserve.engine import compile_source
from jitserve.engine.backends.llvm.machine import jit
from jitserve.engine.garbage import collecting_rarely
from tests.engine.groups import floats


def wide_cat(count):
    parts = ", ".join(f"(x * {n + 2}).tanh()" for n in range(count))
    return f"def forward(x):\n    return torch.cat([{parts}], 1)"


def branches(count):
    branch = "    x = (x * 0.5 + 1).sin() if bool(x.sum() > 0) else x.cos() - 1\n"
    return f"def forward(x):\n{branch * count}    return x"


@pytest.fixture
def texts(monkeypatch):
    """All that LLVM is given."""
    given, compile_text = [], jit._object_code
    monkeypatch.setattr(jit, "_object_code", lambda text: given.append(text) or compile_text(text))
    return given


def settled(source, x):
    method = compile_source(source).forward
    for _ in range(2):
        method(x)
    return method


@pytest.mark.parametrize(("program", "count"), [(wide_cat, 20), (branches, 4)])
def test_ten_times_the_program_is_ten_times_the_work(program, count, texts):
    def work(size):
        gc.collect()
        texts.clear()
        with cProfile.Profile() as profile:
            method = settled(program(size), floats(16, 64))
        assert all(group.runs for group in method.get_executor().report().fusion_groups) and texts
        return sum(entry.callcount for entry in profile.getstats()), sum(map(len, texts))

    work(2)  # for what a process does only once
    for small, large in zip(work(count), work(10 * count), strict=True):
        assert large < 11 * small


def test_groups_that_are_alike_are_compiled_once(texts):
    groups = settled(branches(12), floats(3, 50)).get_executor().report().fusion_groups
    assert len(texts) <= 5 < len(groups)


def test_the_collector_gets_its_own_pace_back():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collecting_rarely(), collecting_rarely():
        assert gc.get_threshold()[0] > before[0]
        raise KeyError
    assert gc.get_threshold() == before
