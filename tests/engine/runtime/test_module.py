import gc
import weakref
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from jitserve.engine import (
    ArgumentError,
    ExecutionError,
    Module,
    NotFoundError,
    compile_source,
    load,
    parse_ir,
)
from tests.oracle import archive_of

SOURCE = """
def forward(x: Tensor, scale: float = 2.0, *, shift: int = 0):
    return x * scale + shift

def nested(table: Dict[str, List[Tuple[int, Optional[float]]]]):
    return table

def grow(items: List[int]):
    items.append(1)
    return items

def either(value: Union[float, int, str]):
    return value
"""
X = np.ones(2, np.float32)


@pytest.fixture
def module():
    return compile_source(SOURCE)


class Reading(NamedTuple):
    level: Tensor
    history: list[int]


class Meter(nn.Module):
    history: list[int]

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
        self.history = [0]
        self.register_buffer("level", torch.zeros(4))
        self.head = self.level[:2]

    def forward(self, x):
        self.history.append(len(self.history))
        self.head.add_(x)
        return Reading(self.level.clone(), self.history)

    @torch.jit.export
    def project(self, x):
        return self.layer(x)


@pytest.fixture(scope="module")
def meter_archive():
    return archive_of(torch.jit.script(Meter().eval()))


def test_a_method_describes_itself(module):
    method = module.get_method("forward")
    assert (method.name, method.owner, method.num_inputs) == ("forward", module, 4)
    assert method.argument_names == ["x", "scale", "shift"]
    assert method.graph is method.function.graph and len(method.graph.inputs) == 4
    assert module.method_names == ["forward", "nested", "grow", "either"]
    with pytest.raises(NotFoundError, match="it has: forward, nested"):
        module.get_method("backward")


def test_a_method_keeps_its_owner_alive():
    method = compile_source(SOURCE).get_method("forward")
    gc.collect()
    assert method.owner(X).tolist() == [2, 2]


def test_arguments_come_from_positions_keywords_and_defaults(module):
    assert module(X).tolist() == [2, 2]
    assert module(X, 3, shift=1).tolist() == [4, 4]
    assert module(scale=np.float32(0.5), x=X).tolist() == [0.5, 0.5]
    assert module(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, 1.0, 2), {}, "at most 2 arguments"),
        ((), {}, "missing argument 'x'"),
        ((X,), {"size": 1}, "no argument 'size'"),
        ((X,), {"x": X}, "both by position and by name"),
        (([1.0],), {}, "x must be Tensor, not list"),
        ((X, "2"), {}, "scale must be float, not str"),
        ((X,), {"shift": 1.5}, "shift must be int, not float"),
        ((X,), {"shift": 2**63}, "64 bits"),
        ((X.astype(np.uint64),), {}, "dtype uint64"),
        ((X.astype(">f4"),), {}, "dtype >f4"),
    ],
)
def test_bad_arguments_are_named(module, args, kwargs, message):
    with pytest.raises(ArgumentError, match=message):
        module(*args, **kwargs)


def test_an_error_points_into_containers(module):
    assert module.nested({}) == {}
    assert module.nested({"a": [[1, 2], (3, None)]}) == {"a": [(1, 2.0), (3, None)]}
    with pytest.raises(ArgumentError) as caught:
        module.nested({"a": [(1, None), (2, "x")]})
    assert caught.value.path == "table['a'][1][1]"


def test_a_union_keeps_the_type_that_it_is_given(module):
    assert [type(module.either(value)) for value in (1, 1.0, "1")] == [int, float, str]


def test_lists_are_copied_as_in_torch(module):
    items, args = [0], [[0]]
    assert (module.grow(items), items) == ([0, 1], [0])
    assert (module.grow.run_async(args).result(60), args) == ([0, 1], [[0]])


def test_run_takes_a_stack_of_exactly_the_arguments(module):
    stack = [X, 3.0, 1]
    module.forward.run(stack)
    assert [result.tolist() for result in stack] == [[4, 4]]
    with pytest.raises(ArgumentError):
        module.forward.run([X])


def test_a_module_from_ir_text_takes_torchs_own_graph():
    @torch.jit.script
    def function(x, n: int):
        return x * n, n + 1

    module = Module.from_graph(parse_ir(str(function.graph)))
    scaled, following = module(x=X, n=3)
    assert (scaled.tolist(), following) == ([3, 3], 4)


def test_sessions_have_their_own_state_over_shared_weights_and_plans(meter_archive):
    module = load(meter_archive)
    module(X)
    session = module.new_session()
    for _ in range(3):
        reading = session(X)
    assert (reading.level.tolist(), reading.history) == ([4, 4, 0, 0], [0, 1, 2, 3, 4])
    assert module(X).level.tolist() == [2, 2, 0, 0]
    assert session.forward.function is module.forward.function
    assert session.forward.get_executor() is module.forward.get_executor()
    assert np.shares_memory(*(m.named_tensors()["layer.weight"] for m in (module, session)))


def test_a_later_call_leaves_an_earlier_result_alone(meter_archive):
    module = load(meter_archive)
    first = module(X)
    module(X)
    assert first.history == [0, 1]
    assert first._fields == ("level", "history")


def test_state_is_what_methods_change(meter_archive):
    module = load(meter_archive)
    assert sorted(module.state_names) == ["head", "history", "level"]
    assert (module.forward.is_stateful, module.project.is_stateful) == (True, False)
    module.forward.profile([X], runs=2)
    assert module.attribute("history") == [0]
    assert not module.named_tensors()["level"].flags.writeable


def test_dropping_a_module_frees_its_weights(meter_archive):
    module = load(meter_archive)
    for _ in range(3):
        module.project(X)
    weight = weakref.ref(module._object.attributes["layer"].attributes["weight"])
    del module
    gc.collect()
    assert weight() is None


def test_flush_starts_every_method_over(module):
    module(X), module(X)
    assert module.forward.get_executor().is_optimized
    module.flush()
    assert not module.forward.get_executor().is_optimized


def test_a_profile_counts_the_calls_of_each_operator():
    module = compile_source("def forward(x: Tensor):\n    return x.cummax(0)[0].nonzero()")
    entries = {entry.name: entry for entry in module.forward.profile([X], runs=3)}
    assert {name: entry.calls for name, entry in entries.items()} == {
        "aten::cummax": 3,
        "aten::nonzero": 3,
    }
    assert entries["aten::cummax"].location.startswith("<string>:2:")


@pytest.mark.parametrize(
    ("body", "bounded"),
    [
        ("x + n", True),
        ("x.nonzero()", False),
        ("[x * i for i in range(n)]", False),
        ("torch.ones(int(x))", False),
        ("torch.ones(9999, 9999) if bool(x.sum() > 0) else x", False),
        ("torch.arange(float(x))", False),
    ],
)
def test_bounded_cost(body, bounded):
    module = compile_source(f"def forward(x: Tensor, n: int):\n    return {body}")
    assert module.forward.has_bounded_cost is bounded


def test_warns_of_training_mode_only_where_it_changes_answers():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.5), nn.Dropout(0.0))
    warnings = load(archive_of(torch.jit.script(model))).warnings
    assert [text.split()[2] for text in warnings] == ["aten::batch_norm", "aten::dropout"]
    assert load(archive_of(torch.jit.script(model.eval()))).warnings == []
    assert load(archive_of(torch.jit.script(nn.Linear(2, 2)))).warnings == []


class Tracker:
    def __init__(self, log: Tensor, digit: int):
        self.log = log
        self.digit = digit

    def __enter__(self):
        return self.digit

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.log.mul_(10).add_(self.digit)


def guarded(log):
    with Tracker(log, 1), Tracker(log, 2):
        log[5] = 1
    return log


def test_with_blocks_are_exited_innermost_first_on_failure():
    module = load(archive_of(torch.jit.script(guarded)))
    for _ in range(3):
        log = np.zeros(1)
        with pytest.raises(ExecutionError):
            module(log)
        assert log.tolist() == [21]
