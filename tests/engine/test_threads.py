import os

import pytest
from threadpoolctl import threadpool_info

from jitserve.engine import (
    ArgumentError,
    ThreadPoolLauncher,
    cgroups,
    get_num_threads,
    set_num_threads,
)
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


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/system.slice/jitserve.service\n",
            {
                "system.slice/cpu.max": "200000 100000\n",
                "system.slice/memory.max": "8192\n",
                "system.slice/jitserve.service/cpu.max": "max 100000\n",
                "system.slice/jitserve.service/memory.max": "4096\n",
                "user.slice/memory.max": "1\n",
            },
        ),
        (
            "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/\n",
            {
                "cpu/cpu.cfs_quota_us": "-1\n",
                "cpu/cpu.cfs_period_us": "100000\n",
                "cpu/slurm/job_7/cpu.cfs_quota_us": "100000\n",
                "cpu/slurm/job_7/cpu.cfs_period_us": "50000\n",
                "memory/slurm/job_7/memory.limit_in_bytes": "4096\n",
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712\n",
            },
        ),
    ],
    ids=["systemd", "slurm"],
)
def test_the_least_limit_above_the_process_counts(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    assert (cgroups.cpu_limit(tmp_path), cgroups.memory_limit(tmp_path)) == (2, 4096)
