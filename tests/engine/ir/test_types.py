import numpy as np
import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir.objects import Device, is_instance, type_of
from jitserve.engine.ir.type_parser import parse_type
from jitserve.engine.ir.types import TensorType, unify, unshaped


@pytest.mark.parametrize(
    "text",
    [
        *("Tensor", "int[]", "Tensor?[]", "(int, (float, str))", "()", "Dict(str, Tensor[])"),
        *("Future(int)", "Union(int, str)", "NamedTuple(a : int, b : Tensor)", "Scalar", "Any"),
        *("Float", "Float(*, 3)", "Long()", "Tensor(*)", "__torch__.Model", "Enum<__torch__.Mode>"),
        "Half(2, 3, strides=[3, 1], requires_grad=0, device=cuda:0)",
    ],
)
def test_text_round_trip(text):
    assert str(parse_type(text)) == text


@pytest.mark.parametrize("text", ["", "Tensr", "Dict(int)", "int[", "Float(2,", "int int"])
def test_malformed_text(text):
    with pytest.raises(IRError, match="line 1"):
        parse_type(text)


def test_annotations_are_source_text():
    type_ = parse_type("Dict(str, (Float(2)?, Scalar[]))")
    assert type_.annotation == "Dict[str, Tuple[Optional[Tensor], List[number]]]"


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        *[("int", "Scalar"), ("int", "int?"), ("NoneType", "int?"), ("int[]", "Any")],
        *[("Float(2, 3)", "Float(*, 3)"), ("Float(2)", "Tensor"), ("Float(2)[]", "Tensor[]")],
        *[("(int, NoneType)", "(int?, int?)"), ("NamedTuple(a : int)", "(int)")],
        *[("int?", "Union(int, str, NoneType)"), ("Future(int)", "Future(int?)")],
        *[("int[]", "list"), ("(int, str)", "tuple")],
    ],
)
def test_strict_subtypes(narrow, wide):
    narrow, wide = parse_type(narrow), parse_type(wide)
    assert narrow.is_subtype_of(wide)
    assert not wide.is_subtype_of(narrow)


@pytest.mark.parametrize(
    ("a", "b"),
    [("int", "float"), ("bool", "int"), ("int[]", "int?[]"), ("Double(2)", "Float(2)")],
)
def test_unrelated_types(a, b):
    assert not parse_type(a).is_subtype_of(parse_type(b))
    assert not parse_type(b).is_subtype_of(parse_type(a))


@pytest.mark.parametrize(
    ("a", "b", "unified"),
    [
        ("int", "NoneType", "int?"),
        ("Float(2, 3)", "Float(4, 3)", "Float(*, 3)"),
        ("Double(2)", "Tensor(2)", "Tensor(2)"),
        ("(int, NoneType)", "(NoneType, str)", "(int?, str?)"),
        ("int", "str", "None"),
    ],
)
def test_unify(a, b, unified):
    assert str(unify(parse_type(a), parse_type(b))) == unified


def test_unshaped_reaches_into_containers():
    assert unshaped(parse_type("(Float(2)[], Long(1)?)")) == parse_type("(Tensor[], Tensor?)")


def test_the_type_of_a_tensor_has_strides_in_elements():
    type_ = TensorType.of(np.zeros((2, 3), np.float32).T)
    assert str(type_) == "Float(3, 2, strides=[1, 3], requires_grad=0, device=cpu)"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(True, "bool"), ([], "Tensor[]"), ([1, None], "int?[]"), ((1, "a"), "(int, str)")],
        *[({"a": [1.0]}, "Dict(str, float[])"), (Device(), "Device")],
    ],
)
def test_type_of(value, text):
    assert str(type_of(value)) == text
    assert is_instance(value, parse_type(text))
    assert not is_instance(value, parse_type("int"))


def test_any_list_and_any_tuple():
    assert is_instance([1], parse_type("list"))
    assert is_instance((1,), parse_type("tuple"))
    assert not is_instance((1,), parse_type("list"))


def test_other_python_values_have_no_type():
    with pytest.raises(IRError, match="not a TorchScript value"):
        type_of({1})
