import os
import subprocess

import pytest

from tests.api.server import COMMAND
from tests.oracle import archive_of
from tests.programs import mlp


def test_latency_and_profile_are_reported(jitserve):
    report = jitserve.json("bench", "mlp.pt", "random:2x4", "--runs", 20)
    latency = report["latency_seconds"]
    assert report["runs"] == 20
    assert (
        0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    )
    assert report["calls_per_second"] == pytest.approx(1 / latency["mean"])
    assert sum(entry["share"] for entry in report["profile"]) == pytest.approx(1)


def test_the_table_names_each_region_and_its_source(jitserve):
    shown = jitserve("bench", "tools.py", "-m", "lookup", "[1, 2]", "--seconds", 0).stdout
    assert "Latency of 1 calls" in shown
    assert "p99" in shown
    assert "aten::index_select" in shown or "prim::FusionGroup" in shown


def test_declines_and_the_time_outside_groups_are_told(jitserve, tmp_path):
    model = tmp_path / "count.py"
    resized = "torch.upsample_linear1d(x * 1e30 * 1e30, [8192], False)"
    model.write_text(f"def forward(x):\n    return {resized}.nonzero()")
    report = jitserve.json("bench", model, "zeros:1x1x4096", "--runs", 3)
    (group,), outside = report["fusion_groups"], report["outside_groups"]
    assert (group["runs"], group["declines"]) == (7, 0)
    assert [each["name"] for each in outside["operators"]] == ["aten::nonzero"]
    assert 0 < outside["share"] < 1

    shown = jitserve("bench", model, "ones:1x1x4096", "--runs", 3).stdout
    assert "declined 7 of 7 calls: the input of a linear resize is not finite" in shown
    assert "Outside compiled groups" in shown


def test_every_measured_call_gets_the_arguments_that_were_given(jitserve):
    call = "bench", "tools.py", "-m", "double_in_place", "ones:1", "-n", 3, "--no-profile"
    assert "profile" not in jitserve.json(*call)


def test_a_served_module_gets_the_same_guesses_as_a_file(jitserve, server):
    server.register("layered", archive_of(mlp()))
    server.register("sole", "def double(n: int):\n    return 2 * n")
    options = "--url", server.url, "-n", 2
    assert jitserve.json("bench", "layered", *options)["runs"] == 2
    assert jitserve.json("bench", "sole", 3, *options)["method"] == "double"


def test_a_failing_model_gives_no_figures(jitserve):
    assert jitserve("bench", "tools.py", "-m", "refuse", 1, code=1).stdout == ""


def test_progress_goes_to_a_terminal_and_leaves_the_json_clean(jitserve):
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    command = [*COMMAND, "bench", "tools.py", "-m", "add", "1", "2", "-n", "1", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        while b"Profiling" not in drawn:
            drawn += os.read(screen, 4096)
        assert run.stdout.read().startswith(b'{"method":"add"')
    os.close(screen)
    assert b"Loading tools.py" in drawn
    assert b"Measuring" in drawn
