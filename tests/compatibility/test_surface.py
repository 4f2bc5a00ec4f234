import re
from pathlib import Path

import pytest

from tests.compatibility import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_public_was_removed_or_changed(current):
    if lost := surface.broken(surface.recorded(), current):
        pytest.fail("\n".join([surface.PROMISE, *lost]), pytrace=False)


def test_everything_public_is_recorded(current):
    advice = (
        "These would become permanent. Make them private, or record them with "
        "`python -m tests.compatibility.surface`:"
    )
    if added := sorted(current - surface.recorded()):
        pytest.fail("\n".join([advice, *added]), pytrace=False)


def test_whatever_the_manual_imports_is_recorded():
    root, recorded = Path(__file__).parents[2], surface.recorded()
    files = [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.py")]
    text = "\n".join(file.read_text() for file in files)
    imports = re.findall(r"^from (jitserve\S*) import (.*)", text, re.MULTILINE)
    taught = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    assert taught - {line.partition("(")[0] for line in recorded} == set()


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=None, *, c=2)", True),
        ("f(a, b=1, *, d=3, c=2, **more)", True),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, b=2, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=1, *, c=2) async", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(new, is_compatible):
    assert (not surface.broken({"f(a, b=1, *, c=2)"}, {new})) is is_compatible
