"""Each program gives torch's answers, compiled from an archive and from its own text."""

from pathlib import Path

import pytest
import torch

from jitserve.engine import compile_source
from tests.oracle import assert_archive_follows_torch, assert_follows

from . import programs


@pytest.fixture(scope="module")
def from_text():
    text = Path(programs.__file__).read_text(encoding="utf-8")
    # The decorator that collects the calls is Python, and not part of any program.
    return compile_source(text.replace("def called_with", "@torch.jit.ignore\ndef called_with"))


@pytest.mark.parametrize("name", programs.CALLS)
def test_archive_follows_torch(name):
    scripted = torch.jit.script(getattr(programs, name))
    module = assert_archive_follows_torch(scripted, *programs.CALLS[name])
    module.get_method("forward").graph.check()


@pytest.mark.parametrize("name", programs.CALLS)
def test_text_follows_torch(from_text, name):
    method = from_text.get_method(name)
    method.graph.check()
    assert_follows(method, torch.jit.script(getattr(programs, name)), *programs.CALLS[name])
