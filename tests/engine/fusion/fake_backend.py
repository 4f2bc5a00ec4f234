from jitserve.engine.ir.context import KernelContext
from jitserve.engine.runtime.code import Code
from jitserve.engine.runtime.run import Run, Strand


class FakeBackend:
    """Takes every operator but `refused` at no cost, so that tests can state the exact groups.

    Like a real backend it returns new contiguous arrays, which exposes lost aliasing.
    """

    name = "fake"

    def __init__(self, *refused, declines=lambda *inputs: False):
        self.refused = refused
        self.declines = declines

    def lowers(self, kind):
        return True

    def refusal(self, node):
        return "it is on the test's list" if node.kind in self.refused else None

    def estimate(self, group):
        return -1.0

    def compile(self, group):
        code = Code(group)

        def fresh(result):
            results = [result] if len(group.outputs) == 1 else result
            return [r if isinstance(r, int) else r.copy(order="C") for r in results]

        def run(*inputs):
            return (
                None if self.declines(*inputs) else fresh(code.function(KernelContext(), *inputs))
            )

        def run_loop(*inputs):
            strand = Strand(Run(), None, (), None)
            return fresh((yield from code.function(strand, *inputs)))

        return run_loop if code.suspends else run
