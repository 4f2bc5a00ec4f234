"""What a compiled group does with unusual inputs, many shapes, threads and memory."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitserve.engine import get_num_threads, set_num_threads
from jitserve.engine.backends.llvm import linking
from jitserve.engine.backends.protocol import MISFIT
from jitserve.engine.ir.refusal import Refusal
from jitserve.engine.prims import weights as shared
from tests.engine.groups import Script, floats, weights
from tests.oracle import assert_same


@pytest.fixture
def compilations(monkeypatch):
    """Weak references to the machine code that is made during the test."""
    made, real = [], linking.MachineCode

    def record(module):
        code = real(module)
        made.append(weakref.ref(code))
        return code

    monkeypatch.setattr(linking, "MachineCode", record)
    return made


@pytest.fixture
def three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


def test_inputs_in_any_layout(compilations):
    x = floats(6, 6)
    compiled = Script("x * 2 + 1", x=floats(6, 12)[:, ::2]).compile()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 6)
    for other in (
        x,
        x[::-1],
        np.broadcast_to(x[0], (6, 6)),
        unaligned,
        pickle.loads(pickle.dumps(x)),
    ):
        compiled.assert_answers(other)
    assert len(compilations) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_declines_what_does_not_fit_its_sizes(dynamic):
    x = floats(6, 6)
    (compiled,) = Script("x * scale", x=x, scale=2.0).compile(dynamic).backend.compiled
    for arguments in [(x[:0], 2.0), (x.T, 2.0), (x, 2), (x,)]:
        assert compiled(*arguments) is MISFIT
    assert (compiled(floats(6, 7), 2.0) is MISFIT) != dynamic


def test_declines_a_result_past_the_allocation_limit(limits):
    limits(allocation_bytes=1 << 20)
    compiled = Script("x + x.t()", x=floats(5, 1)).compile(dynamic=True)
    assert compiled(floats(100, 1)) is not None
    assert compiled(floats(1000, 1)) is None


def test_many_shapes_need_one_compilation(compilations):
    script = Script("(x - x.mean([1], keepdim=True)).relu()", x=floats(5, 8))
    script.check(*([(1 + n % 3, n)] for n in range(1, 60)))
    assert len(compilations) == 1


def test_specialisations_are_bounded(compilations):
    script = Script("x + y", x=floats(2, 2, 2, 2), y=floats(2, 2, 2, 2))
    compiled = script.compile(dynamic=True, depth=3)
    for sizes in [*np.ndindex(2, 2, 2, 2)] * 2:
        compiled.assert_agrees(floats(2, 2, 2, 2), floats(*np.add(sizes, 1)))
    assert len(compilations) == 3


def test_results_are_fresh_and_nothing_leaks():
    x = floats(5)
    (compiled,) = Script("x, x + 1, x + 1", x=x).compile().backend.compiled
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    first, second = compiled(x), compiled(-x)
    arrays = [x, *first, *second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    result = weakref.ref(first[1])
    del first, second, arrays
    assert result() is None
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == references


def test_code_is_freed_with_the_group(compilations):
    compiled = Script("x @ w", {"w": weights(4, 4)}, x=floats(1, 4)).check([(3, 4)])
    gc.collect()
    assert compilations and all(code() for code in compilations)
    del compiled
    gc.collect()
    assert not any(code() for code in compilations)


def test_specialisations_share_packed_weights_and_let_go_of_them():
    gc.collect()
    before = len(shared.IN_USE)
    script = Script("x @ w", {"w": weights(20, 20)}, x=floats(30, 20))
    static, dynamic = script.compile(), script.compile(dynamic=True)
    assert len(shared.IN_USE) == before + 1
    del static
    gc.collect()
    dynamic.assert_answers(floats(7, 20))
    del dynamic
    gc.collect()
    assert len(shared.IN_USE) == before


def test_a_call_keeps_neither_its_inputs_nor_its_results():
    x = floats(300, 200)
    compiled = Script("x @ w", {"w": weights(200, 30)}, x=x.copy()).compile()
    (result,) = compiled(x)
    copy = result.copy()
    compiled(-x)
    np.testing.assert_array_equal(result, copy)
    references = [weakref.ref(x), weakref.ref(result)]
    del x, result
    assert [reference() is None for reference in references] == [True, True]


def test_a_view_past_its_buffer_is_never_compiled():
    (lowered,) = Script("x[1:] * 2", x=floats(9)).compile().backend.lowered
    lowered._program.inputs[0].buffer.length -= 1
    with pytest.raises(Refusal, match="out of bounds"):
        lowered.compile()


def test_large_kernels_on_several_threads_from_several_callers(three_threads):
    body = "(x @ w).tanh().softmax(1), (x * x).exp().sum([0]), x.sigmoid()"
    script = Script(body, {"w": weights(96, 150)}, x=floats(2001, 96) / 4)
    compiled = script.compile(dynamic=True)
    inputs = [floats(rows, 96) / 4 for rows in (2001, 5, 3000, 777)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled.run, inputs))
    assert_same(results, list(map(compiled.expected, inputs)))
    assert compiled.groups[0].runs == len(inputs)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(three_threads):
    x = floats(300_000)
    compiled = Script("x.tanh()", x=x).compile()
    (expected,) = compiled(x)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(compiled(x)[0], expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_the_estimate_follows_the_work():
    scripts = (Script("x.exp()", x=floats(n)) for n in (9, 10**6))
    small, large = (script.compile().backend.lowered[0].seconds for script in scripts)
    assert 1e-7 < small < 2e-6
    assert 1e-4 < large < 1e-2


def test_a_group_that_is_not_worth_compiling_does_not_load_llvm():
    code = """if True:
        import sys, numpy
        from jitserve.engine import compile_source
        module = compile_source("def forward(x): return x.t()")
        for _ in range(3):
            module(numpy.ones((3, 3)))
        assert module.forward.get_executor().is_optimized and "llvmlite" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
