"""What a kernel may know of the run that calls it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ExecutionError, JitError
from .operators import Kernel, Operator


class KernelContext:
    """Passed explicitly and never thread-local, because a suspended run changes threads."""

    generator: Any = None  # set when the model seeds itself; otherwise the process's is used
    tape: Any = None  # only a run that takes gradients has one: see `engine/autograd`
    grad_enabled = False  # without a tape, only a flag that models read back

    def call(self, operator: Operator, kernel: Kernel, arguments: Sequence[Any]) -> list[Any]:
        """Run one kernel outside a plan, and return its results as a list."""
        try:
            with np.errstate(all="ignore"):
                result = kernel(self, *arguments) if operator.takes_context else kernel(*arguments)
        except JitError:
            raise
        except Exception as error:
            raise ExecutionError(f"{operator.schema.name}: {error}") from error
        count = len(operator.schema.returns)
        return [result] if count == 1 else list(result) if count else []
