import math

import pytest
import torch

from jitserve.engine.errors import ExecutionError
from jitserve.engine.ops.containers.formatting import to_text
from tests.oracle import to_numpy

from ..structure.calls import T, rand
from .scripts import assert_script_follows_torch, compiled, each_body, source_of

TEXTS = ("green tea", "grüner Tee", "", "  two\tgaps\u00a0here \r\n", "A1", "-12", "2.5e3", "茶t")


@each_body(
    "len(s), s.find('t'), s.rfind('e'), s.find('e', 3, -2), s.count('e'), 'ee' in s",
    "s.index('t')",
    "s.upper(), s.lower(), s.title(), s.capitalize(), s.swapcase()",
    "s.isalpha(), s.isalnum(), s.isdigit(), s.islower(), s.isupper(), s.isspace(), s.istitle()",
    "s.strip(), s.lstrip(' g'), s.rstrip(), s.replace('e', 'ü', 2), s.expandtabs(4)",
    "s.split(), s.split(' '), s.split('e', 1), s.rsplit('e', 1), s.splitlines()",
    "s.partition('e'), s.rpartition('e'), s.startswith('gr'), s.endswith('t')",
    "s.ljust(13, '.'), s.rjust(13), s.center(30, '*'), s.zfill(5)",
    "s[:3] + s[3:], ''.join(list(s)), len(s[::2]), s < 'h', s == 'A1'",
    "int(s)",
    "float(s)",
)
def test_strings_are_utf8_bytes(body):
    assert_script_follows_torch("s: str", body, [(text,) for text in TEXTS])


@pytest.mark.parametrize(
    "value",
    [
        *(2.0, -0.0, 1 / 3, 1e-7, 1e15, 1e20, -math.inf, math.nan, True, None),
        *(["a", "b"], [1.0, 2.5], (1,), (1, "a"), {"a": [1]}),
        *(T(2.5), T([1, 200]), T([True]), T([math.nan, 1.5]), T([1e-6, 5.0]), T([1e12])),
        *(rand(0, 3), rand(2, 3), rand(2, 12), rand(2, 2, 2), rand(1, 2, 12)),
        *(rand(3) / 1e3, rand(2, 2).abs() / 1e3, rand(2, 2, 2).abs() * 1e6),
    ],
)
def test_values_print_as_in_torch(value):
    theirs = torch.jit.CompilationUnit(source_of("x: Any", "str(x)")).f
    assert to_text(to_numpy(value)) == theirs(value)


@each_body(
    "'{} and {}'.format(a, [b]), '{}={}'.format(a, b, a)",
    "'{} {}'.format(a)",
    "'%d %i%% %f %e %s %c' % (a, b, a, b, a, b)",
    "'%d' % (a, b)",
    "'%x' % b",
)
def test_formatting(body):
    assert_script_follows_torch("a: float, b: int", body, [(2.0, 65), (-0.125, 97)])


def test_print_joins_its_values(capsys):
    compiled("a: float", "print('a is', a, [a]); a")(2.0)
    assert capsys.readouterr().out == "a is 2. [2.]\n"


def test_a_warning_in_a_loop_is_logged_once(caplog):
    method = compiled("a: int", "for _ in range(a): warnings.warn('mind the gap'); a")
    method(3)
    assert caplog.messages == ["a model warns 'mind the gap'"]


def test_a_raise_names_the_class_and_message():
    with pytest.raises(ExecutionError, match="AssertionError: 3 is too many"):
        compiled("a: int", "assert a < 2, '{} is too many'.format(a); a")(3)
