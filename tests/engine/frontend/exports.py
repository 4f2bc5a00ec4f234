"""Exports models with torch, and holds jitserve to what torch makes of the saved file."""

import collections
import io
import json

import pytest
import torch

from jitserve.engine import ArgumentError, load
from tests.engine.frontend.archives import entries_of, zipped
from tests.oracle import RUNS_TO_FINAL_PLAN, assert_same, cloned, to_numpy

PROGRAM = "models/model.json"

Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")
torch.serialization.add_safe_globals([Pair])


def module_of(forward, **members):
    module = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def exported(model, *args, kwargs=None, dynamic=None, decomposed=False, **options):
    """The bytes of a `.pt2` file."""
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic)
    buffer = io.BytesIO()
    torch.export.save(program.run_decompositions() if decomposed else program, buffer, **options)
    return buffer.getvalue()


def edited(archive, edit, entry=PROGRAM):
    """`edit` changes the entry's JSON in place."""
    entries = entries_of(archive)
    edit(document := json.loads(entries[entry]))
    return zipped(entries | {entry: json.dumps(document)})


def assert_export_follows_torch(archive, *calls, kwargs=None):
    """The same results, writes and refusals, from first plan to final plan. Returns ours."""
    ours, theirs = load(archive), torch.export.load(io.BytesIO(archive)).module()
    assert ours.unsupported_operators == []
    for args in calls:
        for _ in range(RUNS_TO_FINAL_PLAN):
            their_args, our_args = cloned(args), to_numpy(cloned(args))
            try:
                with torch.no_grad():
                    expected = theirs(*their_args, **kwargs or {})
            except AssertionError:  # a guard
                with pytest.raises(ArgumentError):
                    ours(*our_args, **to_numpy(kwargs or {}))
            else:
                assert_same(ours(*our_args, **to_numpy(kwargs or {})), expected)
                assert_same(our_args, their_args)
    return ours
