"""Captures, buffers, shared weights, and what a bad call can do to the next one."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import (
    DeviceError,
    ExecutionError,
    InlineLauncher,
    RunTimeoutError,
    compile_source,
    load,
    set_fusion_strategy,
)
from jitserve.engine.backends.cuda.captures import MAX_CAPTURES, CaptureCache
from jitserve.engine.backends.cuda.checks import Checks
from jitserve.engine.backends.cuda.group import MAX_CAPTURED_ITERATIONS
from tests.engine.backends.cuda.modules import (
    CALLS_TO_REPLAY,
    assert_agrees,
    assert_answered,
    on_device,
    report_of,
)
from tests.oracle import archive_of, assert_same


def affine(x):
    return x * 2 + 1


@pytest.fixture
def warm_affine():
    def warm():
        assert_agrees(method := on_device(affine), affine, torch.ones(3))
        return method

    return warm


def test_a_static_call_is_one_replay_and_one_wait(host, warm_affine):
    method = warm_affine()
    host.counts.clear()
    assert_same(method(np.float32([1, 2, 3])), np.float32([3, 5, 7]))
    assert host.counts == {"replays": 1, "transfers": 2, "waits": 1}


def test_a_later_call_leaves_earlier_results_alone(accelerator, warm_affine):
    method = warm_affine()
    inputs = [np.full(3, n, np.float32) for n in range(4)]
    assert_same(list(map(method, inputs)), list(map(affine, inputs)))


def test_inputs_may_be_strided_read_only_or_unaligned(accelerator, warm_affine):
    method = warm_affine()
    unaligned = np.frombuffer(b"." + np.float32([4, 5, 6]).tobytes(), np.float32, offset=1)
    for x in (np.arange(6, dtype=np.float32)[::2], np.broadcast_to(np.float32(2), 3), unaligned):
        assert_same(method(x), affine(x))


def test_threads_get_their_own_answers_while_others_capture(accelerator, warm_affine):
    method = warm_affine()
    inputs = [np.full(3 + n % 7, n, np.float32) for n in range(400)]
    with ThreadPoolExecutor(6) as threads:
        assert_same(list(threads.map(method, inputs)), list(map(affine, inputs)))


def test_a_dynamic_group_keeps_a_bounded_number_of_captures(host):
    set_fusion_strategy([("DYNAMIC", 1)])
    method = on_device(affine)
    for size in range(2, 3 * MAX_CAPTURES):
        assert_agrees(method, affine, torch.randn(size))
    assert host.counts["captures"] == MAX_CAPTURES
    for _ in range(10):  # which makes this size by far the most common
        assert_agrees(method, affine, torch.randn(99))
    assert host.counts["captures"] == MAX_CAPTURES + 1


def test_the_cache_follows_a_change_of_traffic():
    cache = CaptureCache(capacity=2)
    for signature in "ab" * 5000 + "cb" * 5000:
        if cache.find(signature) is None and cache.wants(signature):
            cache.add(signature, signature.upper())
    assert [cache.find(signature) for signature in "abc"] == [None, "B", "C"]


def scaled(x, factor: float):
    return 1 / (x * factor)


def test_a_capture_serves_any_value_of_a_float(accelerator):
    method = on_device(scaled)
    for factor in (2.0, 3.0, 0.0, -0.0):
        assert_agrees(method, scaled, torch.ones(2), factor)
    assert_answered(method, 3 * CALLS_TO_REPLAY)


def test_a_change_of_tf32_gets_a_new_capture(host, warm_affine, matmul_settings):
    method = warm_affine()
    matmul_settings.fp32_precision = "tf32"
    assert_agrees(method, affine, torch.ones(3))
    assert host.counts["captures"] == 2


def counted(x, steps: int):
    for _ in range(steps):
        x = x + 1
    return x


def test_a_long_loop_is_not_captured_and_can_time_out(host):
    set_fusion_strategy([("DYNAMIC", 1)])
    method = on_device(counted)
    assert_agrees(method, counted, torch.ones(2), MAX_CAPTURED_ITERATIONS + 1)
    assert host.counts["waits"] > 0
    assert host.counts["captures"] == 0
    with pytest.raises(RunTimeoutError):
        method.run_async(
            [np.ones(2, np.float32), 2**62], {}, InlineLauncher(), timeout=0.02
        ).result()
    assert_agrees(method, counted, torch.ones(2), 0)


class TwoMethods(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 80)

    def forward(self, x):
        return self.layer(x).tanh()

    @torch.jit.export
    def other(self, x):
        return self.layer(x).exp()


def test_methods_and_specialisations_share_one_copy_of_a_weight(host):
    module = load(archive_of(torch.jit.script(model := TwoMethods().eval())), "cuda")
    for name in ("forward", "other"):
        for rows in (1, 2, 3):
            assert_agrees(module.get_method(name), getattr(model, name), torch.randn(rows, 32))
    assert len(host.weights) == 2
    del module
    gc.collect()
    assert len(host.weights) == 0


@pytest.mark.parametrize("bad", [3, -4, 2**40])
@pytest.mark.parametrize(
    "lookup",
    [
        *("torch.embedding(x, i)", "x.index_select(0, i)", "x[0].gather(0, i)", "x[:, i]"),
        *("x[0].scatter(0, i, 1.0)", "x[0].scatter_add(0, i, x[1])"),
    ],
)
def test_a_bad_index_fails_only_its_own_call(lookup, bad, accelerator):
    method = compile_source(f"def f(x, i):\n    return {lookup} * 2", "cuda").get_method("f")
    x, good = np.arange(9, dtype=np.float32).reshape(3, 3), np.int64([2, 0])
    expected, *_ = (method(x, good) for _ in range(CALLS_TO_REPLAY))
    with pytest.raises(ExecutionError, match=r"(?i)index"):
        method(x, np.int64([1, bad]))
    (group,) = report_of(method).fusion_groups
    assert (group.declines, group.last_decline) == (1, "an index is out of range")
    assert_same(method(x, good), expected)


def test_no_bad_index_reaches_a_kernel():
    checks = Checks(torch.device("cpu"))
    assert checks.bounded(torch.tensor([0, 2]), 3).tolist() == [0, 2]
    assert all(checks.passed.values())
    assert checks.bounded(torch.tensor([-1, 3]), 3).tolist() == [0, 2]
    assert not any(checks.passed.values())


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("places", torch.tensor([0, 3]))

    def forward(self, x):
        return x.index_select(0, self.places) * 2


def test_a_constant_index_is_checked_only_where_it_may_not_fit(host):
    set_fusion_strategy([("DYNAMIC", 1)])
    assert_agrees(method := on_device(model := Positions()), model, torch.randn(9))
    assert host.last_capture == {"index": 1, "formula": 1}
    with pytest.raises(ExecutionError, match=r"(?i)index"):
        method(np.ones(3, np.float32))
    assert report_of(method).fusion_groups[0].declines == 1


def run_out_of_memory(*args):
    raise torch.OutOfMemoryError("tried to allocate 1 TiB")


def test_running_out_of_memory_fails_one_call(host, warm_affine, monkeypatch):
    method = warm_affine()
    with monkeypatch.context() as patch:
        patch.setattr(host, "host_buffer", run_out_of_memory)
        with pytest.raises(DeviceError, match="out of memory: tried to allocate"):
            method(np.ones(3, np.float32))
    assert_agrees(method, affine, torch.ones(3))
    assert (report_of(method).guard_misses, host.counts["captures"]) == (0, 2)


def test_weights_that_found_no_room_are_loaded_later(host, monkeypatch):
    method, x = on_device(model := TwoMethods()), torch.randn(1, 32)
    with monkeypatch.context() as patch:
        patch.setattr(host, "place", run_out_of_memory)
        with pytest.raises(DeviceError):
            assert_agrees(method, model, x)
    assert_agrees(method, model, x)
    assert host.counts["replays"] > 0


def test_a_failed_capture_costs_no_answer(host, warm_affine, monkeypatch):
    monkeypatch.setattr(host, "capture", run_out_of_memory)
    with pytest.warns(RuntimeWarning, match="runs uncaptured") as caught:
        warm_affine()
    assert sum(warning.category is RuntimeWarning for warning in caught) == 1
