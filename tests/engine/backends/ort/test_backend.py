import gc
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jitserve.engine.backends.ort import weights
from jitserve.engine.ir import parse_ir

from .groups import BACKEND, assert_answers, compiled, floats, group_of, refusals

WEIGHT = floats(300, 200)
PRELUDE = """
import sys
from jitserve.engine import set_num_threads
from jitserve.engine.backends.ort import OrtBackend
from jitserve.engine.fusion import specialize
from jitserve.engine.ir import parse_ir
import numpy as np

x = np.ones((200, 200), np.float32)
text = "graph(%x : Tensor):\\n  %y : Tensor = aten::matmul(%x, %x)\\n  return (%y)"
group, backend = specialize(parse_ir(text), [x]), OrtBackend()
"""


def linear(aten, x):
    return aten.linear(x, WEIGHT)


def run_in_new_process(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_asking_loads_no_onnx_library():
    run_in_new_process("""
        assert all(backend.lowers(n.kind) and backend.refusal(n) is None for n in group.nodes)
        assert backend.estimate(group) > 0
        assert not [name for name in sys.modules if "onnx" in name or name.endswith("ort.native")]
    """)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads in /proc")
def test_sessions_share_a_pool_and_leave_other_users_of_onnxruntime_alone():
    run_in_new_process("""
        import os

        set_num_threads(3)
        runs = [backend.compile(group)]
        threads = len(os.listdir("/proc/self/task"))
        runs += [backend.compile(group), backend.compile(group)]
        assert len(os.listdir("/proc/self/task")) == threads
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

        import onnx.parser, onnxruntime

        header = '<ir_version: 10, opset_import: ["" : 21]>'
        model = onnx.parser.parse_model(header + "g (float[N,N] x) => (float[N,N] y) {y = Neg(x)}")
        assert onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        for count in (1, 2):
            set_num_threads(count)
            runs.append(backend.compile(group))
        assert all((run(x)[0] == 200).all() for run in runs)
    """)


def test_specialisations_share_their_weights_and_let_go_of_them():
    weight = floats(16, 16, 3, 3, seed=7)

    def convolve(aten, x):
        return aten.convolution(x, weight, None, [1], [1], [1], False, [0], 1)

    gc.collect()
    before, x = len(weights._weights), floats(1, 16, 4, 4)
    static, dynamic = compiled(convolve, [x]), compiled(convolve, [x], dynamic=True)
    assert len(weights._weights) == before + 1
    del static
    assert_answers(dynamic, convolve, [x])
    del dynamic
    assert len(weights._weights) == before


def test_packed_weights_outlive_the_session_that_packed_them():
    first, second = (compiled(linear, [floats(rows, 200)]) for rows in (1, 2))
    del first
    gc.collect()
    assert_answers(second, linear, [floats(2, 200)])


@pytest.mark.parametrize("rows", [3, 300])
def test_inputs_may_be_strided_unaligned_or_read_only(rows):
    x = floats(rows, 200)
    run = compiled(linear, [x])
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in (np.asfortranarray(x), np.broadcast_to(x[0], x.shape), unaligned):
        assert_answers(run, linear, [form])


@pytest.mark.parametrize("rows", [3, 300])
def test_a_call_keeps_neither_its_inputs_nor_its_results(rows):
    x = floats(rows, 200)
    run = compiled(linear, [x])
    (result,) = run(x)
    copy = result.copy()
    run(-x)
    np.testing.assert_array_equal(result, copy)
    references = [weakref.ref(x), weakref.ref(result)]
    del x, result
    assert [reference() is None for reference in references] == [True, True]


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_do_not_fit_are_declined(dynamic):
    x = floats(3, 200)
    run = compiled(linear, [x], dynamic)
    for wrong in (x.astype(np.float64), x[None], x[:, :100], x[:0]):
        assert run(wrong) is None


def test_many_threads_and_many_shapes():
    def double(aten, x):
        return aten.add(x, x)

    run = compiled(double, [floats(3, 200)], dynamic=True)
    inputs = [floats(1 + i // 3, 200, seed=i) for i in range(450)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: assert_answers(run, double, [x]), inputs))


def test_an_allocation_past_the_limit_is_declined(limits):
    def grow(aten, x, rows):
        return aten.sum(aten.repeat(x, [rows, 1]))

    run = compiled(grow, [floats(1, 4), 2])
    limits(allocation_bytes=1000)
    assert_answers(run, grow, [floats(1, 4), 10])
    assert run(floats(1, 4), 100) is None


def test_conditions_on_sizes():
    group = parse_ir("""
        graph(%x : Float(*), %y : Float(*)):
          %0 : int = prim::Constant[value=0]()
          %1 : int = prim::Constant[value=1]()
          %size : int = aten::size(%y, %0)
          %is_long : bool = aten::gt(%size, %1)
          = prim::Expect(%is_long)
          %root : float = aten::sqrt(%size)
          %scaled : Float(*) = aten::div(%y, %root)
          %sum : Float(*) = aten::add(%x, %scaled, %1)
          %stored : Float(*) = prim::AsInPlace(%sum, %x)
          return (%stored)""")
    assert not refusals(group)
    run, x = BACKEND.compile(group), floats(4)
    np.testing.assert_allclose(run(x, x)[0], 1.5 * x, rtol=1e-6)
    assert run(x, x[:1]) is None
    assert run(x[:1], x) is None


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda aten, x: aten.slice(x, 0, 3, 5, 1),
        lambda aten, x: aten.cat([x, floats(0, 2)], 0),
        lambda aten, x: aten.constant_pad_nd(x, [-1, 0]),
    ],
)
def test_what_would_decline_at_its_typical_sizes_is_refused(function, dynamic):
    assert refusals(group_of(function, [floats(3, 2)], dynamic))


def test_the_estimate_follows_the_work():
    one, many = (BACKEND.estimate(group_of(linear, [floats(n, 200)])) for n in (1, 10_000))
    assert 1e-5 < one < 1e-4 < many
