import pytest
import torch

from jitserve.engine.errors import IRError
from jitserve.engine.ir.schema import parse_schema
from jitserve.engine.ir.type_parser import parse_type

POOL = "a::pool.out(Tensor self, int[2] size=2, float eps=1, *, Tensor(a!) out) -> Tensor(a!)"


def bind(schema, *types):
    return parse_schema(schema).bind([parse_type(text) for text in types])


def test_parts():
    schema = parse_schema(POOL)
    _, size, eps, out = schema.arguments
    assert (schema.name, schema.overload_name) == ("a::pool", "out")
    assert (size.default, repr(eps.default)) == ([2, 2], "1.0")
    assert (out.kwarg_only, out.alias, out.has_default) == (True, "a!", False)


@pytest.mark.parametrize(
    "name", ["add", "conv2d", "split", "sort", "format", "__getitem__", "div", "pad", "keys"]
)
def test_torch_schemas_parse_and_round_trip(name):
    for theirs in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
        if "Dimname" not in str(theirs):
            ours = parse_schema(str(theirs))
            assert [a.name for a in ours.arguments] == [a.name for a in theirs.arguments]
            assert len(ours.returns) == len(theirs.returns)
            assert parse_schema(str(ours)) == ours


@pytest.mark.parametrize("text", ["a::f", "a::f(int x)", "a::f(int x=what) -> ()", "() -> int"])
def test_malformed_schemas(text):
    with pytest.raises(IRError):
        parse_schema(text)


def test_fill_takes_positions_keywords_and_defaults():
    schema = parse_schema(POOL)
    assert schema.fill(["x"], {"out": "o"}) == ["x", [2, 2], 1.0, "o"]
    assert schema.fill(["x"], {}) is None
    assert schema.fill(["x"], {"out": "o", "self": "x"}) is None
    assert schema.fill([1, 2, 3, 4, 5], {}) is None


def test_type_variables_carry_over_to_the_results():
    schema = "a::get(Dict(str, t) self, t fallback) -> t[]"
    bindings = bind(schema, "Dict(str, int?)", "int")
    assert parse_schema(schema).return_types(bindings) == [parse_type("int?[]")]
    assert bind(schema, "Dict(str, int)", "str") is None


def test_the_liberties_of_operators():
    assert bind("a::f(Tensor?[] indices) -> ()", "Tensor[]") is not None
    assert bind("a::f(Scalar value) -> ()", "bool") is not None
    assert bind("a::f(float value) -> ()", "int") is None
    assert bind("a::f(str text, ...) -> ()", "str", "int", "Tensor") is not None


def test_a_method_may_take_more_and_give_less_than_its_interface():
    declared = parse_schema("f(Any self, int x) -> int?")
    assert parse_schema("f(Any self, int? x) -> int").can_stand_in_for(declared)
    assert not parse_schema("f(Any self, int x) -> Any").can_stand_in_for(declared)
    assert not parse_schema("f(Any self) -> int").can_stand_in_for(declared)
