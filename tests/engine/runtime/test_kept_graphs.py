"""A later load finds the simplified graphs of the same model, and never those of another."""

import io

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from jitserve.engine import (
    ExecutionError,
    LimitError,
    load,
    register_operator,
    set_cache_dir,
    set_limits,
    set_optimize,
)
from jitserve.engine.frontend.compiler import functions
from jitserve.engine.runtime import executor
from tests.oracle import archive_of, assert_same

X = torch.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The steps that a kept graph spares, as they are taken."""
    steps = []

    def noting(name, step):
        return lambda *args, **kwargs: steps.append(name) or step(*args, **kwargs)

    for module, name in ((functions, "_emit_function"), (executor, "optimize")):
        monkeypatch.setattr(module, name, noting(name, getattr(module, name)))
    previous = set_cache_dir(tmp_path)
    yield steps
    set_cache_dir(previous)


def reloaded(archive, work):
    """A second load, which can tell all that a server asks without compiling."""
    facts = []
    for _ in range(2):
        work.clear()
        module = load(archive)
        for method in map(module.get_method, module.method_names):
            facts.append((method.is_stateful, str(method.get_executor().simplified_graph().copy())))
        facts.append((module.warnings, module.state_names))
    assert not work
    assert facts[: len(facts) // 2] == facts[len(facts) // 2 :]
    return module


class Folded(nn.Module):
    """Its constants are views of a weight, and values computed from it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(12.0).reshape(4, 3))

    def forward(self, x):
        if bool(self.table[0, 0] > 0):
            x = -x
        return x @ self.table[1:].t() + self.table.t()[:, 1:].sin()[1:] * float(self.table.sum())


class Counter:
    def __init__(self, start: Tensor):
        self.total = start

    def add(self, x: Tensor):
        self.total = self.total + x


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(2, 3))
        self.latest = self.history[1]

    def forward(self, x):
        self.history += x
        counter = Counter(self.latest * 2)
        for row in x:
            if bool(row.sum() > 4):
                counter.add(torch.jit.wait(torch.jit.fork(torch.neg, row)))
        return counter.total


class Forces(nn.Module):
    def forward(self, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad([x.sin().sum()], [x])[0]


def quantized():
    layers = nn.Sequential(nn.Linear(3, 4))
    return torch.ao.quantization.quantize_dynamic(layers, dtype=torch.qint8)


@pytest.mark.filterwarnings("ignore:torch.*quantiz")
@pytest.mark.parametrize("build", [Folded, Stateful, Forces, quantized])
def test_a_second_load_neither_compiles_nor_simplifies(build, work):
    scripted = torch.jit.script(build().eval())
    module = reloaded(archive_of(scripted), work)
    for _ in range(3):
        with torch.enable_grad():
            assert_same(module(X.numpy()), scripted(X))
    assert "_emit_function" not in work


def test_an_exported_program_is_kept_too(work):
    model, file = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), io.BytesIO()
    torch.export.save(torch.export.export(model, (X,)), file)
    assert_same(reloaded(file.getvalue(), work)(X.numpy()), model(X).detach())


def test_a_kept_graph_views_the_models_own_weights(work):
    module = reloaded(archive_of(torch.jit.script(Folded())), work)
    (product,) = module.forward.get_executor().simplified_graph().find_all("aten::matmul")
    assert np.shares_memory(product.get("other"), module.table)


def test_an_error_still_shows_the_authors_line(work):
    module = reloaded(archive_of(torch.jit.script(Folded())), work)
    with pytest.raises(ExecutionError, match=r"(?s)test_kept_graphs\.py.*return x @ self\.table"):
        module(np.ones((2, 5), np.float32))


def test_the_graph_as_written_is_compiled_when_asked_for(work):
    module = reloaded(archive_of(torch.jit.script(model := Folded())), work)
    previous = set_optimize(False)
    try:
        assert_same(module(X.numpy()), model(X))
    finally:
        set_optimize(previous)
    assert work == ["_emit_function"]


def test_one_other_element_gives_another_graph(work):
    module = reloaded(archive_of(torch.jit.script(model := Folded())), work)
    model.table[0, 0] = 1
    assert_same(load(archive_of(torch.jit.script(model)))(X.numpy()), model(X))
    model.table[0, 0] = -1
    module.table = model.table.numpy()
    assert_same(module(X.numpy()), model(X))


@pytest.mark.parametrize("edits", [(True, False), (False, True)])
def test_an_edit_of_the_graph_is_neither_kept_nor_ignored(edits):
    archive = archive_of(torch.jit.script(model := Folded()))
    for is_edited in edits:
        module = load(archive)
        if is_edited:
            graph = module.forward.graph
            graph.return_node.replace_input(0, graph.insert("aten::neg", *graph.outputs).output())
        assert_same(module(X.numpy()), -model(X) if is_edited else model(X))


class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = torch.zeros(3)

    @torch.jit.export
    def __getstate__(self):
        return (self.training,)

    @torch.jit.export
    def __setstate__(self, state: tuple[bool]):
        self.training, self.noise = state[0], torch.rand(3)

    def forward(self, x):
        return x + self.noise.exp()


def test_values_that_each_load_draws_anew_are_not_those_of_the_last():
    archive = archive_of(torch.jit.script(Drawn()))
    for module in (load(archive), load(archive)):
        assert_same(module(X.numpy()), X.numpy() + np.exp(module.noise))


def test_an_operator_that_was_missing_is_found_once_it_is_registered(work):
    library = torch.library.Library("kept", "DEF")
    library.define("twice(Tensor x) -> Tensor")

    class Custom(nn.Module):
        def forward(self, x):
            return torch.ops.kept.twice(x)

    archive = archive_of(torch.jit.script(Custom()))
    assert reloaded(archive, work).unsupported_operators == ["kept::twice"]
    register_operator("kept::twice(Tensor x) -> Tensor", lambda x: 2 * x)
    assert_same(reloaded(archive, work)(X.numpy()), 2 * X)


def test_a_tighter_limit_holds_for_a_model_that_was_kept(work):
    reloaded(archive := archive_of(torch.jit.script(Folded())), work)
    previous = set_limits(graph_nodes=10)
    try:
        with pytest.raises(LimitError, match="graph_nodes"):
            load(archive)(X.numpy())
    finally:
        set_limits(graph_nodes=previous.graph_nodes)
