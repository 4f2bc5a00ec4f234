from itertools import count

import numpy as np
import pytest

from jitserve.engine import (
    ArgumentError,
    ExecutionError,
    IRError,
    compile_source,
    register_operator,
)
from tests.oracle import RUNS_TO_FINAL_PLAN, assert_same

_numbers = count()


def script_using(signature, function, body, **options):
    """Registers a new operator, and compiles `f(x)` with a body that calls it `OP`."""
    name = f"op{next(_numbers)}"
    register_operator(f"custom::{name}{signature}", function, **options)
    lines = "\n    ".join(["def f(x):", *body]).replace("OP", f"torch.ops.custom.{name}")
    return compile_source(lines).get_method("f")


def test_a_model_calls_it_with_defaults_and_gets_every_result():
    f = script_using(
        "(Tensor x, float scale=2.) -> (Tensor, int)",
        lambda x, scale: (x.sum() * scale, np.int64(x.size)),
        ["total, size = OP(x)", "return total + 1, size"],
    )
    for _ in range(RUNS_TO_FINAL_PLAN):
        assert_same(f(np.ones(3, np.float32)), (np.array(7, np.float32), 3))


@pytest.mark.parametrize(("pure", "calls_a_run"), [(False, 3), (True, 1)])
def test_only_pure_calls_are_merged_or_dropped(pure, calls_a_run):
    seen = []

    def negate(x):
        seen.append(x)
        return -x

    f = script_using("(Tensor x) -> Tensor", negate, ["OP(x)", "return OP(x) * OP(x)"], pure=pure)
    for _ in range(RUNS_TO_FINAL_PLAN):
        seen.clear()
        f(np.ones(2))
    assert len(seen) == calls_a_run


def test_a_result_never_shares_memory_that_the_schema_does_not_mention():
    f = script_using("(Tensor x) -> Tensor", lambda x: x[::-1], ["return OP(x).mul_(2)"])
    x = np.array([1.0, 2.0])
    assert f(x).tolist() == [4, 2]
    assert x.tolist() == [1, 2]


def test_writing_needs_the_mark():
    def clear(x):
        x.fill(0)

    x = np.ones(2)
    with pytest.raises(ExecutionError, match="read-only"):
        script_using("(Tensor x) -> ()", clear, ["OP(x)", "return x"])(x)
    script_using("(Tensor(a!) x) -> ()", clear, ["OP(x)", "return x"], pure=True)(x)
    assert not x.any()


@pytest.mark.parametrize(
    ("returns", "function", "message"),
    [
        ("Tensor", lambda x: [1.0], "returned a list, but declares Tensor"),
        ("Tensor", lambda x: x.astype(str), "dtype"),
        ("(Tensor, Tensor)", lambda x: x, "must return 2 results"),
        ("Tensor", lambda x: {}["missing"], "custom::op.*missing"),
    ],
)
def test_a_faulty_function_is_named(returns, function, message):
    with pytest.raises(ExecutionError, match=message):
        script_using(f"(Tensor x) -> {returns}", function, ["return OP(x)"])(np.ones(2))


@pytest.mark.parametrize(
    ("schema", "function", "error", "message"),
    [
        ("twice(Tensor x) -> Tensor", abs, ArgumentError, "mylib::twice"),
        ("aten::relu(Tensor self) -> Tensor", abs, ArgumentError, "already registered"),
        ("custom::twice(Tensor x) -> Tensor", 2, ArgumentError, "callable"),
        ("custom::twice(Tensor x)", abs, IRError, "->"),
    ],
)
def test_bad_registrations(schema, function, error, message):
    with pytest.raises(error, match=message):
        register_operator(schema, function)
