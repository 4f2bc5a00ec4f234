"""A server that starts again has its plans by the time that it is ready."""

import pytest

from tests.api.server import Server, wait_until

SOURCE = "def forward(x: Tensor):\n    return float((torch.sigmoid(x * 2 + 1) * x.tanh()).sum())"
SIZES = (4096, 5000)


@pytest.mark.parametrize("flags", [[], ["--runner", "process", "--cache-dir", "plans"]])
def test_every_size_is_fused_from_its_first_call(flags, tmp_path):
    with Server(tmp_path, *flags, cwd=tmp_path) as server:

        def runs_of_a_call(size):
            before = server.metric("jitserve_group_runs_total")
            server.run("gate", "forward", [0.5] * size)
            return server.metric("jitserve_group_runs_total") - before

        server.register("gate", SOURCE)
        for size in SIZES:
            wait_until(lambda size=size: runs_of_a_call(size))
        server.crash_and_restart()
        wait_until(lambda: server.http.get("/readyz").is_success)
        assert [runs_of_a_call(size) for size in (*SIZES, 6000)] == [1, 1, 1]
        assert server.metric("jitserve_group_runs_total") == 3
    assert (tmp_path / "plans").exists() != (server.data_dir / "cache").exists()
