import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.programs import ENDLESS, mlp

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def result_of(jitserve, method, *inputs, **options):
    return jitserve.json("run", "tools.py", "-m", method, *inputs, **options)["stack"][0]


def test_an_archive_answers_as_torch_does(jitserve):
    np.save("x.npy", X)
    assert jitserve("run", "mlp.pt", "x.npy", "-o", "y.npy").stdout == ""
    expected = mlp()(torch.from_numpy(X)).detach().numpy()
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-5)
    whole_numbers = jitserve.json("run", "mlp.pt", "[[0, 1, 2, 3], [4, 5, 6, 7]]")
    np.testing.assert_allclose(whole_numbers["stack"][0]["data"], expected, rtol=1e-5)


def test_ir_text_and_a_sole_method_need_no_method_option(jitserve):
    Path("g.ir").write_text("graph(%a : int):\n  %b : int = aten::neg(%a)\n  return (%b)\n")
    Path("one.py").write_text("def twice(n: int):\n    return 2 * n\n")
    assert jitserve("run", "g.ir", 3).stdout == "-3\n"
    assert jitserve("run", "one.py", 3).stdout == "6\n"


@pytest.mark.parametrize(
    ("method", "inputs", "expected"),
    [
        ("add", ["-5", "b=9007199254740998"], 2**53 + 1),
        ("add", ['{"stack": [1], "kwargs": {"b": 2}}'], 3),
        ("greet", ["123", "True"], ["123", True]),
        ("greet", ["a=b c"], ["a=b c", False]),
        ("greet", ["tools.py"], ["tools.py", False]),
        ("greet", ["name=null", "loud=true"], [None, True]),
        ("identity", ["ones:2x1:int32"], {"dtype": "int32", "shape": [2, 1], "data": [[1], [1]]}),
        ("identity", ["zeros:"], {"dtype": "float32", "shape": [], "data": 0.0}),
        ("scale", ["(1.0,)", "factor=NaN"], {"dtype": "float32", "shape": [1], "data": ["NaN"]}),
    ],
)
def test_words_become_arguments(jitserve, method, inputs, expected):
    assert result_of(jitserve, method, *inputs) == expected


def test_random_tensors_repeat_between_runs_but_not_between_arguments(jitserve):
    first, again = (result_of(jitserve, "pair", "random:3", "random:3", -1) for _ in range(2))
    assert first == again
    assert all(first[0]["data"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_comes_from_a_file_or_standard_input_in_any_encoding(jitserve, encoding):
    body = '{"stack":\r\n ["é"]}\r\n'.encode(encoding)
    Path("call.json").write_bytes(body)
    assert result_of(jitserve, "greet", "call.json") == ["é", False]
    assert result_of(jitserve, "greet", "-", stdin=body) == ["é", False]


def test_an_npz_holds_arguments_or_the_items_of_one(jitserve):
    np.savez("named.npz", y=X, alpha=2, x=X + 1)
    np.savez_compressed("unnamed.npz", X + 1, X)
    np.savez("items.npz", left=X, right=X + 1)
    assert result_of(jitserve, "pair", "named.npz")[0]["data"] == (3 * X + 1).tolist()
    assert result_of(jitserve, "pair", "unnamed.npz")[0]["data"] == (2 * X + 1).tolist()
    assert result_of(jitserve, "total", "unnamed.npz")["data"] == (2 * X + 1).tolist()
    assert result_of(jitserve, "pick", "items.npz", "right")["data"] == (X + 1).tolist()
    refusal = jitserve("run", "tools.py", "-m", "pair", "items.npz", code=2).stderr
    assert "left, right are not named as the arguments" in refusal


def test_byte_order_and_layout_of_an_npy_do_not_matter(jitserve):
    np.save("x.npy", np.asfortranarray(X.astype(">f4")))
    assert result_of(jitserve, "scale", "x.npy")["data"] == (2 * X).tolist()


def test_each_part_of_a_result_is_named(jitserve):
    call = "run", "tools.py", "-m", "pair", "ones:2:bfloat16", "ones:2:bfloat16"
    assert "output.1.sum: bfloat16[]\n  2.\n" in jitserve(*call).stdout
    jitserve(*call, "-o", "out.npz")
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {"output.0": [2, 2], "output.1.sum": 2, "output.1.a_b": [1, 1]}
    jitserve(*call, "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == jitserve.json(*call)
    assert "use .npz or .json" in jitserve(*call, "-o", "out.npy", code=2).stderr
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("absent.pt", 2, "does not exist"),
        ("cut.npy", 1, "archive"),
        ("tools.py", 2, "give --method one of: identity, scale"),
        ("tools.py -m nope", 2, "no method 'nope'"),
        ("tools.py -m add 1", 2, "add(int a, int b)"),
        ("tools.py -m add 1 2 3", 2, "add(int a, int b)"),
        ("tools.py -m add 1 c=2", 2, "add(int a, int b)"),
        ("tools.py -m add 1 b=2 b=3", 2, "given twice"),
        ("tools.py -m add 1 2.5", 2, "b must be int"),
        ("tools.py -m add 1 2 --jsn", 2, "no option --jsn"),
        ("tools.py -m refuse 1", 1, "x must not be positive"),
        (f"tools.py -m spin {ENDLESS} --timeout 0.01", 1, "error"),
        ("mlp.pt absent.npy", 2, "'absent.npy' is no file"),
        ("mlp.pt [[1,2", 2, "not valid JSON"),
        ("mlp.pt .", 2, "cannot read ."),
        ("mlp.pt tools.py", 2, "not JSON, .npy or .npz"),
        ("mlp.pt cut.npy", 2, "not a usable .npy"),
        ("mlp.pt objects.npy", 2, "not a usable .npy"),
        ("mlp.pt mlp.pt", 2, "needs numpy.save"),
        ("mlp.pt random:1by4", 2, "not a shape"),
        ("mlp.pt random:4:real", 2, "the dtype 'real'"),
        ("mlp.pt zeros:999999x999999", 1, "allocation_bytes"),
        ("mlp.pt random:1x4:float64", 1, "most models take float32"),
        ("mlp.pt random:1x4 -o y.csv", 2, "must end in"),
        ("mlp.pt random:1x4 -o absent/y.npy", 2, "does not exist"),
        ("mlp.pt random:1x4 --device abacus", 1, "abacus"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(jitserve, words, code, message):
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("objects.npy").read_bytes()[:30])
    result = jitserve("run", *words.split(), code=code)
    assert message in result.stderr
    assert result.stdout == ""


def test_an_error_is_json_too(jitserve):
    error = jitserve.json("run", "tools.py", "-m", "refuse", 1, code=1)["error"]
    assert error["code"] == "execution_error"
    assert "raise ValueError" in error["traceback"]


def test_a_model_cannot_send_commands_to_the_terminal(jitserve):
    Path("bell.py").write_text(
        'def f():\n    print("\\a")\n    raise ValueError("\\033[2J[red]")\n'
    )
    shown = jitserve("run", "bell.py", code=1).stderr
    assert "\\x07" in shown
    assert "\\x1b[2J[red]" in shown


def test_the_commands_cost_the_server_no_import_of_rich():
    check = "import sys, jitserve.api.cli; sys.exit('rich.console' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
