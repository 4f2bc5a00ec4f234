"""The one description of the machine, from which every estimate of time is made.

`python -m benchmarks.machine` measures these figures. Only their ratios matter: they decide what is
compiled, what is shared between threads, and when a loop pauses.
"""

from typing import NamedTuple


class Machine(NamedTuple):
    """Of one core."""

    numpy_call_seconds: float = 1.5e-6  # an operator's kernel, on tiny tensors
    numpy_element_seconds: float = 3e-10  # each one that a NumPy pass reads or writes
    numpy_multiply_add_seconds: float = 4e-11  # in a large product of float32
    group_call_seconds: float = 4e-7
    kernel_launch_seconds: float = 2e-8
    instruction_seconds: float = 1.5e-11  # of a compiled formula, for each element
    multiply_add_seconds: float = 2e-11  # in a compiled product of float32
    cached_byte_seconds: float = 8e-12
    uncached_byte_seconds: float = 2.5e-11
    strided_element_seconds: float = 3e-10  # one that no vector can load or store
    hand_over_seconds: float = 1e-6  # of a share of a kernel to another thread
    cache_bytes: int = 1 << 19  # that a kernel may count on keeping in the second level


MACHINE = Machine()
