"""A model cannot run Python, nor reach a file, a socket or memory that is not its own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitserve.engine import JitError, compile_source, load
from tests.engine.frontend.archives import holding, tensor
from tests.safety.audited import CANARY
from tests.safety.child import report_of

STORED = 6  # elements in the storage of `holding`
NUMBERS = st.integers(-1, 7) | st.sampled_from([2**31, 2**61, 2**62, 2**63 - 1, -(2**63)])
AS_STRIDED = """
def forward(x: Tensor, sizes: List[int], strides: List[int], offset: int):
    return x.as_strided(sizes, strides, offset)
"""


@pytest.fixture(scope="module")
def audit():
    return report_of("audited")


def test_no_name_from_a_model_is_opened_imported_or_compiled(audit):
    assert audit["ran"] >= 8
    assert [event for event in audit["first"] + audit["second"] if CANARY in event[1]] == []


def test_no_socket_or_process_is_opened(audit):
    names = {name for name, _ in audit["first"]}
    assert "import" in names
    assert not [name for name in names if name.startswith(("socket.", "subprocess."))]


def test_once_our_own_imports_are_done_only_plans_are_compiled(audit):
    assert {name for name, _ in audit["second"]} == {"compile"}


def from_an_archive(offset, sizes, strides):
    return load(holding("Tensor", tensor(offset, sizes, strides)))()


def from_as_strided(offset, sizes, strides):
    return compile_source(AS_STRIDED)(np.arange(STORED, dtype=np.float32), sizes, strides, offset)


@pytest.mark.parametrize("view_of", [from_an_archive, from_as_strided])
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(offset=NUMBERS, axes=st.lists(st.tuples(NUMBERS, NUMBERS), max_size=3))
def test_a_view_is_refused_or_lies_inside_its_storage(view_of, offset, axes):
    sizes, strides = [size for size, _ in axes], [stride for _, stride in axes]
    last = offset + sum((size - 1) * stride for size, stride in axes)
    try:
        view = view_of(offset, sizes, strides)
    except JitError:
        numbers = [offset, *sizes, *strides]
        assert min(numbers) < 0 or max(numbers) >= STORED or last >= STORED or 0 in sizes
    else:
        assert view.size == 0 or view.flat[-1] == last < STORED
