"""The engine's exception tree. Catching `JitError` catches every failure."""


class JitError(Exception):
    """Any failure of the engine. `code` is a stable name for its kind."""

    code = "jit_error"


class IRError(JitError):
    """A misuse of the IR, or IR text that is malformed."""

    code = "invalid_ir"


class ArchiveError(JitError):
    """A file that is not a loadable TorchScript archive."""

    code = "invalid_archive"


class CompileError(JitError):
    """TorchScript source that does not compile."""

    code = "invalid_source"


class ArgumentError(JitError):
    """A call that does not fit the signature. `path` points at the value, as in `x[2]`."""

    code = "invalid_argument"

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class NotFoundError(JitError):
    """A method or attribute that the module does not have."""

    code = "not_found"


class StateError(JitError):
    """A request that an executor, future or launcher cannot meet in its present state."""

    code = "invalid_state"


class DeviceError(JitError):
    """A device that is unknown, absent or out of memory."""

    code = "device_error"


class LimitError(JitError):
    """A model or a run that exceeds one of the `Limits`."""

    code = "limit_exceeded"


class ExecutionError(JitError):
    """A run that failed: the model raised, or an operator refused its input."""

    code = "execution_error"

    def __init__(self, reason: str, script_traceback: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.script_traceback = script_traceback

    def __str__(self) -> str:
        return f"{self.reason}\n{self.script_traceback}" if self.script_traceback else self.reason


class UnsupportedOperatorError(ExecutionError):
    """A run that reached an operator, or a form of one, that has no kernel."""

    code = "unsupported_operator"


class RunCancelledError(JitError):
    """A run that was cancelled before it finished."""

    code = "cancelled"


class RunTimeoutError(JitError, TimeoutError):
    """A run that passed its deadline, or a wait that ran out of time."""

    code = "timeout"


class FusionWarning(RuntimeWarning):
    """Something failed to compile. The answers are still right, only slower."""
