import copy

import numpy as np

from jitserve.engine import ExecutorExecutionMode, GraphExecutor, compile_source
from jitserve.engine.runtime.executor import Toolchain
from tests.engine.groups import Eager
from tests.oracle import assert_same

_BOOKKEEPING = {"size", "eq", "ne", "__not__", "dim", "__is__", "__isnot__"}


class Subject:
    """A method whose groups are all compiled, checked on every call against a SIMPLE plan."""

    def __init__(self, source, backend=None):
        graph = compile_source(source).forward.graph
        self.executor = GraphExecutor(graph, "forward", toolchain=Toolchain(backend or Eager()))
        self.reference = GraphExecutor(graph, "forward", ExecutorExecutionMode.SIMPLE)

    def __call__(self, *args, runs=3):
        """The writes to the arguments must agree too."""
        for _ in range(runs):
            theirs = copy.deepcopy(args)
            result = self.executor.call(None, *args)
            with np.errstate(all="ignore"):
                assert_same((result, args), (self.reference.call(None, *theirs), theirs))
        return result

    @property
    def report(self):
        return self.executor.report()

    @property
    def groups(self):
        """The tensor operators of each group."""
        names = (
            [kind[6:] for kind in group.operators if kind.startswith("aten::")]
            for group in self.report.fusion_groups
        )
        return [" ".join(name for name in group if name not in _BOOKKEEPING) for group in names]

    def assert_one_group_answered(self):
        assert self.report.unfused == []
        assert [(group.runs, group.declines) for group in self.report.fusion_groups] == [(2, 0)]
