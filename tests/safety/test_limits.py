import itertools
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from jitserve.engine import LimitError, Limits, compile_source, memory
from jitserve.engine.limits import UNLIMITED
from tests.safety.child import report_of
from tests.safety.excesses import EXCESSES, forward

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")


@pytest.fixture(scope="module")
def outcomes():
    return report_of("excesses")


@pytest.mark.parametrize("name", EXCESSES)
def test_an_excess_is_refused_by_name(outcomes, name):
    limit, _ = EXCESSES[name]
    assert re.match(rf"LimitError: .*\b{limit}=\d", outcomes[name]), outcomes[name]


def test_every_limit_is_tried():
    tried = {limit for limit, _ in EXCESSES.values()}
    assert vars(Limits()).keys() - tried == {
        "fusion_seconds",
        "cache_bytes",
    }  # They refuse nothing.


def test_the_manual_gives_every_default():
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    for name, default in vars(Limits()).items():
        spellings = [f"{default:,}", f"{default >> 20} MiB", f"{default >> 30} GiB"]
        rows = [f"| `{name}` | {spelling} |" for spelling in spellings]
        assert default == UNLIMITED or any(row in page for row in rows), name


def test_a_plan_that_takes_too_long_to_compile_stays_on_numpy(monkeypatch):
    monkeypatch.setattr("jitserve.engine.fusion.fuser.monotonic", itertools.count(0, 1000).__next__)
    method = compile_source(forward("return (x * x + n).relu() * x")).forward
    for _ in range(3):
        assert method(np.full(4, 2.0), 1).tolist() == [10] * 4
    report = method.get_executor().report()
    assert not report.fusion_groups
    assert all("fusion_seconds" in node.reason for node in report.unfused)


def test_the_methods_of_a_module_share_its_time_to_load(monkeypatch):
    module = compile_source("".join(f"def f{i}(): return {i}\n" for i in range(10)))
    monkeypatch.setattr("jitserve.engine.limits.monotonic", itertools.count(0, 50).__next__)
    with pytest.raises(LimitError, match="load_seconds"):
        _ = module.warnings


def test_a_container_has_less_memory_than_its_machine(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.available_bytes(tmp_path) > 1 << 20
    (tmp_path / "memory.max").write_text("4096\n")
    assert memory.available_bytes(tmp_path) == 4096
