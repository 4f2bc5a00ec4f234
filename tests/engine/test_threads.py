import os

import pytest
from threadpoolctl import threadpool_info

from jitserve.engine import ArgumentError, ThreadPoolLauncher, get_num_threads, set_num_threads
from jitserve.engine.threads import available_cpus


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_the_quota_bounds_the_affinity(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path) == cpus


def test_the_budget_covers_blas_and_the_launcher():
    before = get_num_threads()
    set_num_threads(1)
    try:
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {1}
        with ThreadPoolLauncher() as launcher:
            assert launcher.workers == 1
    finally:
        set_num_threads(before)


def test_a_budget_must_be_positive():
    with pytest.raises(ArgumentError):
        set_num_threads(0)
