import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitserve.api.wire.arguments import decode_arguments, decode_value
from jitserve.api.wire.documents import JSON, parse_document
from jitserve.api.wire.packing import pack, tag_types, unpack
from jitserve.api.wire.tensors import read_tensor
from jitserve.engine.errors import ArgumentError
from jitserve.engine.ir.dtypes import SCALAR_TYPES
from jitserve.engine.ir.schema import parse_schema
from jitserve.engine.ir.types import INT, TupleType
from jitserve.engine.runtime.signature import Signature
from jitserve.service.errors import TooLargeError
from jitserve.service.runners.protocol import MethodDescription
from jitserve.service.store import codec
from tests.oracle import assert_same


def decode(type_, value):
    """What a method with one parameter of this type would receive."""
    schema = parse_schema(f"f({type_} x) -> int")
    arguments = decode_arguments(MethodDescription(schema, False, (False,)), [value], {})
    Signature(schema).bind(*arguments)
    return arguments[0][0]


def through_json(value):
    return parse_document(JSON.encode({"value": value}))["value"]


@pytest.mark.parametrize("dtype", [entry.dtype for entry in SCALAR_TYPES], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (40, 5)])
def test_any_bit_pattern_survives_both_formats(dtype, shape):
    highest = 2 if dtype.kind == "b" else 256
    raw = np.random.default_rng(0).integers(0, highest, math.prod(shape) * dtype.itemsize, np.uint8)
    tensor = raw.view(dtype).reshape(shape).T
    assert unpack(pack(tensor)).tobytes() == tensor.tobytes()
    with np.errstate(invalid="ignore"):
        back = read_tensor(through_json(tensor))
        assert (back.dtype, back.shape, back.flags.writeable) == (dtype, tensor.shape, True)
        assert repr(back.tolist()) == repr(tensor.tolist())


@pytest.mark.parametrize("name", ["float32", "float", "FP32", "torch.float32", "TYPE_FP32"])
def test_spellings_of_a_dtype(name):
    assert_same(read_tensor({"dtype": name, "data": [1, 2]}), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([[1, 2]], np.int64([[1, 2]])),
        ([1, 2.5], np.float32([1, 2.5])),
        ([True, False], np.array([True, False])),
        (3, np.array(3)),
        ([], np.float32([])),
        ({"dtype": "int64", "data": [2**53 + 1, 2.0]}, np.int64([2**53 + 1, 2])),
        ({"dtype": "uint8", "shape": [2, 1], "data": [1, 255]}, np.uint8([[1], [255]])),
        ({"shape": [1.0], "data": [1.5]}, np.float32([1.5])),
        ({"shape": [], "data": [1.5]}, np.array(1.5, np.float32)),
    ],
)
def test_tensors_that_leave_something_out(value, expected):
    assert_same(read_tensor(value), expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([[1, 2], [3]], "not all of length 2"),
        ([1.0, [2.0]], "where a number belongs"),
        ([1.0, None], "holds null"),
        (["1.5"], "holds '1.5'"),
        ([2**63], "does not fit int64"),
        ({"dtype": "int64", "data": [1.5]}, "1.5, which does not fit"),
        ({"dtype": "uint8", "data": [256]}, "256, which does not fit"),
        ({"dtype": "bool", "data": [2]}, "2, which does not fit"),
        ({"dtype": "int", "data": [1]}, "int32 to torch and int64 to NumPy"),
        ({"dtype": "object", "data": [1]}, "none of bool"),
        ({"shape": [3], "data": [1, 2]}, "3 elements, not 2"),
        ({"shape": [0, 10**30], "data": []}, "not a valid Tensor"),
        ({"shape": [-1], "data": [1, 2]}, "not a list of sizes"),
        ({"shape": [2, 1], "data": [[1, 2]]}, "nested as"),
        ({"dtype": "float32", "data": b"abc"}, "3 bytes"),
        ({"values": [1]}, "this has"),
    ],
)
def test_a_malformed_tensor_is_refused_with_its_cause(value, cause):
    with pytest.raises(ArgumentError, match=cause) as raised:
        decode("Dict(str, Tensor[])", {"a": [[0], value]})
    assert raised.value.path == "x['a'][1]"


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        ("float", "-Infinity", -math.inf),
        ("str", "NaN", "NaN"),
        ("int", 3.0, 3),
        ("int?", None, None),
        ("(int, Tensor?)", [1, [2]], (1, np.int64([2]))),
        ("Dict(int, float)", {"7": 1}, {7: 1.0}),
        ("Dict(str, int)", {"7": 1}, {"7": 1}),
        ("Union(Tensor, int)", 1, 1),
        ("Union(Tensor, int[])", [1], [1]),
        ("Union(Tensor, int[])", [1.5], np.float32([1.5])),
        ("Union(float, int)", 1, 1),
        ("complex", {"real": 1, "imag": 2}, 1 + 2j),
        ("Any", [{"dtype": "int8", "data": [1]}, [2]], [np.int8([1]), [2]]),
    ],
)
def test_values_are_decoded_by_the_schema(type_, value, expected):
    assert_same(decode(type_, value), expected)


def test_a_named_tuple_may_be_an_object():
    assert decode_value({"b": 2, "a": 1}, TupleType((INT, INT), ("a", "b")), "x") == (1, 2)


def test_tags_restore_what_msgpack_lacks():
    value = {1: (np.float32([1]), [2j, ()], "tuple"), "data": ["tuple", 1]}
    assert_same(unpack(pack(tag_types(value))), value)


def test_json_keys_and_floats():
    reply = JSON.encode({1: math.nan, True + 1: -0.0, 0.5: (1j,), False: 0.1})
    expected = {"1": "NaN", "2": -0.0, "0.5": [{"real": 0, "imag": 1}], "false": 0.1}
    assert json.loads(reply) == expected


def test_an_empty_tensor_cannot_demand_a_billion_lists():
    with pytest.raises(TooLargeError, match="msgpack"):
        JSON.encode(np.empty((10**9, 0)))


WORDS = st.sampled_from(["dtype", "shape", "data", "real", "imag", "1", "NaN", "int8", "cfloat"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.binary(max_size=8)
DOCUMENTS = st.recursive(LEAVES, lambda x: st.lists(x, max_size=3) | st.dictionaries(WORDS, x))
TYPES = ["Tensor", "Any", "Scalar", "Device", "Dict(float, Tensor?)", "Union(str[], (int, Tensor))"]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.sampled_from(TYPES), DOCUMENTS)
def test_any_document_is_refused_or_can_be_stored(type_, document):
    with suppress(ArgumentError):
        decoded = decode(type_, document)
        assert repr(codec.unpack(codec.pack(decoded))) == repr(decoded)
