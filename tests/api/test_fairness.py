"""No module's work holds up another's, or the end of the server."""

import gc
import subprocess
import time
import weakref

import pytest

from jitserve.engine import InlineLauncher
from jitserve.service import ModuleOptions
from jitserve.service.runners.heap import return_memory
from jitserve.service.runners.hosted import HostedModule
from jitserve.service.runners.protocol import ModuleSpec
from tests.api.server import COMMAND, wait_until
from tests.programs import BASICS, ENDLESS

LONG_OPERATOR = """
def forward():
    x = torch.ones(16000, 16000, dtype=torch.int8)
    return (x[:4000] @ x).sum()
"""
FUSED = "def forward(x: Tensor):\n    return (x * 3 + 1).relu()\n"
# A processor's file runs inside the server, where it can make LLVM take for ever.
ENDLESS_COMPILE = """
import pathlib, threading
import llvmlite.binding
from jitserve.api.processors import Processor as processor

def emit_object(*_):
    pathlib.Path(__file__).with_name("compiling").touch()
    threading.Event().wait()

llvmlite.binding.TargetMachine.emit_object = emit_object
"""


@pytest.mark.parametrize("runner", ["local", "process"])
def test_a_module_with_nothing_running_gets_its_turn(start_server, runner):
    server = start_server("--concurrency=4", f"--runner={runner}", "--workers=1")
    for name in ("first", "second", "tiny"):
        server.register(name, BASICS)

    def in_sessions():
        for _ in range(8):
            session = server.http.post("/v1/modules/first/sessions").json()["id"]
            yield server.submit("first", "spin", ENDLESS, session=session)

    def in_two_modules():
        return (server.submit(name, "spin", ENDLESS) for name in ["first", "second"] * 4)

    for occupy in (in_sessions, in_two_modules):
        futures = list(occupy())
        wait_until(lambda: server.metric("jitserve_running") >= 4)
        assert server.run("tiny", "add", 1, 2, timeout=60) == 3
        for future in reversed(futures):
            server.http.delete(f"/v1/futures/{future}")
        wait_until(lambda: server.metric("jitserve_running") == 0)


@pytest.mark.parametrize("runner", ["local", "process"])
def test_a_long_operator_does_not_hold_up_the_end(start_server, runner):
    """The operator takes many minutes."""
    server = start_server("--drain-seconds=0.2", f"--runner={runner}", "--workers=1", forks=False)
    server.register("long", LONG_OPERATOR)
    future = server.submit("long", "forward")
    wait_until(lambda: server.state(future) == "running")
    time.sleep(1)  # to get into the product
    assert server.state(future) == "running"
    server.process.terminate()
    assert server.process.wait(10) == 0


@pytest.fixture
def with_endless_compile(tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS_COMPILE)
    return ["--drain-seconds=0.2", f"--processor=other={tmp_path / 'endless.py'}"]


def test_a_compile_does_not_hold_up_the_end(start_server, tmp_path, with_endless_compile):
    server = start_server(*with_endless_compile, forks=False)
    server.register("fused", FUSED)
    for _ in range(4):
        assert server.run("fused", "forward", [1.0, 2.0])["data"] == [4, 7]
    wait_until((tmp_path / "compiling").exists)
    server.process.terminate()
    assert server.process.wait(10) == 0


def test_a_start_that_is_compiling_can_be_ended(tmp_path, with_endless_compile):
    (tmp_path / "fused.py").write_text(FUSED)
    (tmp_path / "j.toml").write_text('modules.m = {path = "fused.py", warm_up = [[1.0, 2.0]]}')
    command = [*COMMAND, "serve", "--port=0", "--config=j.toml", *with_endless_compile]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            wait_until((tmp_path / "compiling").exists)
            process.terminate()
            assert (process.wait(10), process.stdout.read()) == (0, b"")
        finally:
            process.kill()


def test_a_deleted_module_is_freed_without_a_visit_to_the_others(tmp_path):
    def host(name):
        (path := tmp_path / name).write_text(
            BASICS
            + "".join(
                f"def f{n}(x: Tensor):\n    return (x * {n} + 1).relu()\n" for n in range(100)
            )
        )
        return HostedModule(
            ModuleSpec(name, path, "source", ModuleOptions()), "cpu", InlineLauncher()
        )

    def tracked():
        gc.collect()
        return len(gc.get_objects())

    first = host("first")
    graph, before = weakref.ref(first.method("add").graph), tracked()
    others = [host(f"other-{n}") for n in range(3)]
    grown = tracked() - before
    gone, first = [first.heap], None
    return_memory(gone, [each.heap for each in others])
    assert graph() is None
    assert tracked() - before < grown / 10
    assert others[0].method("add")(1, 2) == 3
    graphs = [weakref.ref(each.method("add").graph) for each in others]
    gone, others = [each.heap for each in others], None
    return_memory(gone, [])
    assert [each() for each in graphs] == [None] * 3


def test_modules_go_on_working_as_others_come_and_go(server):
    names = [f"passing-{n}" for n in range(4)]
    for name in names:
        server.register(name, BASICS)
    while names:
        for name in names * 3:
            assert server.run(name, "scale", [1.0], 3)["data"] == [3]
        assert server.http.delete(f"/v1/modules/{names.pop()}").status_code == 204
