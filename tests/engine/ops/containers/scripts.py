"""Runs the same few lines of TorchScript here and in torch."""

import math  # noqa: F401 (torch looks the names of a script up in its caller)

import pytest
import torch

from jitserve.engine import compile_source
from tests.oracle import assert_follows


def source_of(parameters, body):
    """`body` is an expression, or statements and then an expression, separated by `;`."""
    *statements, result = body.split("; ")
    return "\n    ".join([f"def f({parameters}):", *statements, f"return {result}"]) + "\n"


def compiled(parameters, body):
    return compile_source(source_of(parameters, body)).get_method("f")


def assert_script_follows_torch(parameters, body, calls):
    theirs = torch.jit.CompilationUnit(source_of(parameters, body)).f
    assert_follows(compiled(parameters, body), theirs, *calls)


def each_body(*bodies):
    return pytest.mark.parametrize("body", bodies)
