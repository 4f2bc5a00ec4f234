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

from jitserve.engine import get_num_threads, parse_ir, set_num_threads
from jitserve.engine.backends.llvm import LlvmBackend, variant
from jitserve.engine.backends.llvm.group import MAX_VARIANTS
from jitserve.engine.backends.llvm.lowering import trace, typical_inputs
from jitserve.engine.backends.llvm.program.errors import MismatchError
from jitserve.engine.fusion import specialize

from .groups import BACKEND, Script, floats, weights


@pytest.fixture
def compilations(monkeypatch):
    """Weak references to the machine code that is made during the test."""
    made, real = [], variant.MachineCode

    def record(module):
        code = real(module)
        made.append(weakref.ref(code))
        return code

    monkeypatch.setattr(variant, "MachineCode", record)
    return made


@pytest.fixture
def three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


def test_inputs_in_any_layout(compilations):
    x = floats(6, 6)
    script = Script("x * 2 + 1", x=x)
    compiled = script.compile()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 6)
    strided = x.T, x[::-1], floats(6, 12)[:, ::2], np.broadcast_to(x[0], (6, 6))
    for other in (*strided, unaligned, pickle.loads(pickle.dumps(x))):
        script.assert_answers(compiled, other)
    assert len(compilations) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_declines_what_does_not_fit_its_types(dynamic, compilations):
    x = floats(6, 6)
    compiled = Script("x * scale", x=x, scale=2.0).compile(dynamic)
    for other in (x.astype(np.float64), x.view(np.int32), x[0], x[None], x[:0], None, 3):
        assert compiled(other, 2.0) is None
    assert compiled(x, 2) is None
    assert compiled(x) is None
    assert (compiled(floats(6, 7), 2.0) is None) != dynamic
    assert len(compilations) == 1


def test_declines_a_result_past_the_allocation_limit(limits):
    limits(allocation_bytes=1 << 20)
    compiled = Script("(x + x.t()).sum()", x=floats(5, 1)).compile(dynamic=True)
    assert compiled(floats(100, 1)) is not None
    assert compiled(floats(1000, 1)) is None


def test_many_shapes_need_one_compilation(compilations):
    script = Script("(x - x.mean([1], keepdim=True)).relu()", x=floats(2, 8))
    script.check(*([(1 + n % 3, n)] for n in range(1, 60)))
    assert len(compilations) == 1


def test_variants_are_bounded(compilations):
    script = Script("x + y", x=floats(2, 2, 2, 2), y=floats(2, 2, 2, 2))
    compiled = script.compile(dynamic=True)
    answers = [compiled(floats(2, 2, 2, 2), floats(*np.add(s, 1))) for s in np.ndindex(2, 2, 2, 2)]
    assert len(compilations) == MAX_VARIANTS
    assert answers[-1] is not None


def test_results_are_fresh_and_nothing_leaks():
    x = floats(5)
    compiled = Script("x, x + 1, x + 1", x=x).compile()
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
    assert [code() is not None for code in compilations] == [True, True]
    del compiled
    assert [code() for code in compilations] == [None, None]


def test_specialisations_share_packed_weights():
    script = Script("x @ w", {"w": weights(20, 20)}, x=floats(3, 20))
    groups = script.group(), script.group(dynamic=True)
    programs = [trace(group, typical_inputs(group, 0)) for group in groups]
    first, second = (program.steps[0].operands[1].buffer.contents() for program in programs)
    assert np.shares_memory(first, second)


def test_a_view_past_its_buffer_is_never_compiled():
    group = Script("x[1:] * 2", x=floats(9)).group()
    program = trace(group, typical_inputs(group, 0))
    program.inputs[0].buffer.length -= 1
    with pytest.raises(MismatchError, match="out of bounds"):
        variant.Variant(program, threads=1)


def test_large_kernels_on_several_threads_from_several_callers(three_threads):
    body = "(x @ w).tanh().softmax(1), (x * x).exp().sum([0]), x.sigmoid()"
    script = Script(body, {"w": weights(96, 150)}, x=floats(2001, 96) / 4)
    compiled = script.compile(dynamic=True)
    inputs = [floats(rows, 96) / 4 for rows in (2001, 5, 3000, 777)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: script.assert_answers(compiled, x), inputs))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(three_threads):
    x = floats(300_000)
    compiled = Script("x.tanh()", x=x).compile()
    (expected,) = compiled(x)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(compiled(x)[0], expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_the_estimate_follows_the_work():
    small, large = (BACKEND.estimate(Script("x.exp()", x=floats(n)).group()) for n in (9, 10**6))
    assert 1e-7 < small < 2e-6
    assert 1e-4 < large < 1e-2


def test_asking_does_not_load_llvm():
    code = """if True:
        import sys
        from jitserve.engine import parse_ir
        from jitserve.engine.backends.llvm import LlvmBackend
        graph = parse_ir("graph(%x : Float(3)):\\n  %y : Float(3) = aten::erf(%x)\\n  return (%y)")
        backend, node = LlvmBackend(), graph.nodes[0]
        assert backend.lowers(node.kind) and backend.refusal(node) is None
        assert backend.estimate(graph) < 1
        assert "llvmlite" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_later_variant_compiles_on_the_background_launcher():
    text = "graph(%x):\n  %y = aten::exp(%x)\n  return (%y)"
    backend, tasks = LlvmBackend(), []
    backend.background = tasks.append
    run = backend.compile(specialize(parse_ir(text), [np.zeros((1, 3), np.float32)], dynamic=True))
    batch = np.zeros((2, 3), np.float32)
    assert run(batch) is None and run(batch) is None
    (compile_variant,) = tasks
    compile_variant()
    assert run(batch)[0].tolist() == [[1, 1, 1]] * 2
