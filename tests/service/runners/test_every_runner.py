"""What a caller sees is the same on every runner."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
import torch

from tests.api.server import error_of, wait_until
from tests.oracle import archive_of
from tests.programs import ENDLESS, adding, mlp, spin
from tests.service.runners.conftest import ALLOCATION_BYTES
from tests.service.runners.steps import close_session, open_session, result_of

pytestmark = pytest.mark.parametrize("runner", ["local", "process", "ray"])


async def test_tensors_of_any_size_and_type_arrive_intact(server):
    random = np.random.default_rng(0)
    tensors = [
        np.array(True),
        np.zeros((0, 3), np.int64),
        random.standard_normal(5).astype(np.complex64),
        random.standard_normal(100_000).astype(ml_dtypes.bfloat16),
        *(random.standard_normal(size, np.float32) for size in (16_383, 16_384, 3_000_000)),
    ]
    async with server.client() as client:
        results = await asyncio.gather(*map(client.method("faulty", "identity"), tensors))
    for result, tensor in zip(results, tensors, strict=True):
        np.testing.assert_array_equal(result, tensor, strict=True)


@pytest.mark.parametrize("rows", [2, 1000])
async def test_arguments_may_be_written_and_results_may_be_views(server, rows):
    x = np.arange(rows * 300, dtype=np.float32).reshape(rows, 300)
    async with server.client() as client:
        doubled = await client.method("faulty", "double_in_place")(x)
        transposed, (same, row) = await client.method("faulty", "transpose")(x)
    for result, expected in [(doubled, x * 2), (transposed, x.T), (same, x), (row, x[0])]:
        np.testing.assert_array_equal(result, expected)


def test_errors_keep_their_code_path_and_traceback(server):
    raised = error_of(server.post("faulty", "refuse", 1), 422)
    assert raised["code"] == "execution_error"
    assert "x must not be positive" in raised["message"]
    assert "raise ValueError" in raised["traceback"]
    misfit = error_of(server.post("faulty", "add", 1), 422)
    assert (misfit["code"], misfit["path"]) == ("invalid_argument", "b")


def test_the_engines_limits_hold(server):
    error = error_of(server.post("faulty", "zeros", ALLOCATION_BYTES), 422)
    assert f"allocation_bytes={ALLOCATION_BYTES}" in error["message"]


def test_more_futures_than_slots_all_finish(server):
    futures = {steps: server.submit("faulty", "spin", steps) for steps in range(5000, 5060)}
    for steps, future_id in futures.items():
        assert result_of(server, future_id) == spin(steps)


def test_a_deadline_and_a_cancel_stop_a_loop_at_no_cost_to_a_worker(server):
    losses = server.log.count("worker lost")
    assert error_of(server.post("faulty", "spin", ENDLESS, timeout=0.2), 504)["code"] == "timeout"
    future_id = server.submit("faulty", "spin", ENDLESS)
    wait_until(lambda: server.state(future_id) == "running")
    server.http.delete(f"/v1/futures/{future_id}")
    assert server.state(future_id) == "cancelled"
    wait_until(lambda: server.metric("jitserve_running") == 0)
    assert server.log.count("worker lost") == losses


def test_each_session_keeps_its_own_state_and_order(server):
    sessions = [open_session(server) for _ in range(3)]
    for digit in (1, 2, 3, 4):
        last = [server.submit("counter", "append", digit, session=each) for each in sessions]
    assert [result_of(server, future_id) for future_id in last] == [1234] * 3
    for session in sessions:
        close_session(server, session)
        assert server.post("counter", "forward", session=session).status_code == 404


def test_a_module_has_one_state_however_many_workers_hold_it(server):
    before = server.run("counter", "forward")
    futures = [server.submit("counter", "forward", 2000) for _ in range(10)]
    counts = [result_of(server, future_id) for future_id in futures]
    assert counts == list(range(before + 1, before + 11))


def test_plans_can_be_inspected_and_flushed(server):
    method = "/v1/modules/faulty/methods/scale"

    def is_optimized_after_a_call():
        server.run("faulty", "scale", [1.0, 2.0])
        return server.http.get(f"{method}/debug-state").json()["is_optimized"]

    wait_until(is_optimized_after_a_call)
    assert "aten::mul" in server.http.get(f"{method}/graph").text
    assert server.http.post(f"{method}/flush").is_success
    assert not server.http.get(f"{method}/debug-state").json()["is_optimized"]


DECLINING = """
def forward(x: Tensor):
    return torch.nonzero(torch.upsample_linear1d((x * x)[None, None], [8192], False)).size(0)
"""


def test_declines_and_the_time_outside_groups_are_told(server):
    server.register("declining", DECLINING, replicas=1)
    profile = "/v1/modules/declining/methods/forward/profile"
    assert "call the method first" in error_of(server.http.post(profile), 400)["message"]

    def count_after_a_call(name, element):
        server.run("declining", "forward", [element] * 4096)
        return server.metric(f"jitserve_group_{name}_total", module="declining")

    wait_until(lambda: count_after_a_call("declines", 1e30))
    reason = "the input of a linear resize is not finite"
    assert server.metric("jitserve_last_decline", module="declining", reason=reason) == 1
    wait_until(lambda: count_after_a_call("runs", 1.0))
    outside = server.http.post(profile).json()
    assert outside["share"] == pytest.approx(sum(each["share"] for each in outside["operators"]))
    assert "aten::nonzero" in [each["name"] for each in outside["operators"]]


def test_a_new_version_takes_over_unless_it_fails_to_load(server):
    server.register("adder", adding(1), replicas=1)
    assert server.run("adder", "forward", 10) == 11
    server.register("adder", adding(2), replicas=1)
    broken = server.http.put("/v1/modules/adder?replicas=1", content=b"PK\x03\x04 and no more")
    assert error_of(broken, 400)["code"] == "invalid_archive"
    assert server.run("adder", "forward", 10) == 12
    assert server.http.delete("/v1/modules/adder").is_success
    assert server.post("adder", "forward", 10).status_code == 404


async def test_batched_calls_to_an_archive_match_torch(server):
    model = mlp(width=50_000)
    server.register("batched", archive_of(model), batch="forward", replicas=1)
    inputs = np.random.default_rng(0).standard_normal((24, 1, 4), np.float32)
    async with server.client() as client:
        results = await asyncio.gather(*map(client.method("batched"), inputs))
    expected = model(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)
    assert server.metric("jitserve_batch_size_count", module="batched") < len(inputs)
    server.http.delete("/v1/modules/batched")
