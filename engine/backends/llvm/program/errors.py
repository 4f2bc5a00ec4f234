"""The two ways in which a group fails to become a program."""

from ....errors import JitError


class NotLowerableError(JitError):
    """A form of an operator that this backend leaves to others, whatever the inputs."""


class MismatchError(JitError):
    """Sizes that the program cannot take. NumPy then gives the answer, or torch's error."""
