import pytest

from jitserve.engine.errors import JitError
from jitserve.service.repository.triton.config import MAX_CONFIG_BYTES, read_config
from jitserve.service.repository.triton.text_format import parse_text_format
from tests.api.triton.models import CLASSIFIER


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("a: 1, b: -2; c: 0x1F d: 010 e: 1.5e-3f", {"a": 1, "b": -2, "c": 31, "d": 8, "e": 1.5e-3}),
        ("a: true # b: 1\nc: KIND_CPU", {"a": True, "c": "KIND_CPU"}),
        ("a: 1 a: [2, 3,] a: 4 b: []", {"a": [1, 2, 3, 4], "b": []}),
        ("a { b: 1 } a: < b: 2 > a [{}]", {"a": [{"b": 1}, {"b": 2}, {}]}),
        (r"""a: "#}" 'x\'' "\303\251\x9\n" """, {"a": "#}x'é\t\n"}),
    ],
)
def test_the_text_format(text, fields):
    assert parse_text_format(text) == fields


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_may_be_saved_on_windows(encoding):
    saved = CLASSIFIER.replace("\n", "\r\n").encode(encoding)
    assert read_config(saved) == read_config(CLASSIFIER.encode())


def test_another_encoding_may_be_in_a_comment_and_never_garbles_a_name():
    assert read_config('# é\nname: "m"'.encode("cp1252"))[0].name == "m"
    with pytest.raises(JitError, match="line 2: expected a string saved as UTF-8"):
        read_config('# é\nname: "é"'.encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name: "a\nb: 1', "line 1: expected a value"),
        ("input {\n name: 'x'\n", "line 3: expected a field's name or '}', and found the end"),
        ("max_batch_size 8", "expected ':' or '{' after max_batch_size"),
        ("input { dims: [1 2] }", "expected ',' or ']'"),
        ("a {" * 1000, "levels of nesting"),
        ("a: " + "[" * 1000, "expected a value"),
        ("#" * (MAX_CONFIG_BYTES + 1), "larger than"),
        ("max_batch_size: " + "9" * 5000, "max_batch_size: "),
        ("max_batch_size: 1 max_batch_size: 2", "max_batch_size: .* valid integer"),
        ("input { name: 'x' data_type: TYPE_UINT64 }", "input.0.data_type: "),
        ("input { name: 'x' data_type: TYPE_FP32 dims: -2 }", "input.0.dims.0: "),
        ("backend: 'python' input { data_type: TYPE_UINT64 }", "its backend is 'python'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_configuration_names_the_cause(text, cause):
    with pytest.raises(JitError, match=cause):
        read_config(text.encode())
