"""What the service adds to the engine's exception tree, and a failure as plain data."""

from dataclasses import dataclass

from ..engine.errors import ArgumentError, ExecutionError, JitError
from ..engine.limits import out_of_memory, too_deep
from .values import valid_text


class InvalidRequestError(JitError):
    """A request that is malformed, whatever the module."""

    code = "invalid_request"


class ConflictError(JitError):
    """A request that contradicts an earlier one."""

    code = "conflict"


class TooLargeError(JitError):
    """An upload, a request or a reply past its size limit."""

    code = "too_large"


class TooManyError(JitError):
    """One session or stored future more than the settings allow."""

    code = "too_many"


class OverloadedError(JitError):
    """A full queue. The call did not start, so it is safe to send again."""

    code = "overloaded"


class ShuttingDownError(JitError):
    """A service that is draining. The call did not start, so it is safe to send again."""

    code = "shutting_down"


class RunInterruptedError(JitError):
    """A run that was lost with its process, and may have had part of its effect."""

    code = "interrupted"


class WorkerLostError(JitError):
    """A call or a load during which workers kept dying."""

    code = "worker_lost"


class StateLostError(JitError):
    """A session, or a module's own state, that died with its worker."""

    code = "state_lost"


class StorageError(JitError):
    """A data directory that cannot be opened, read or written."""

    code = "storage_error"


class DamagedFileError(StorageError):
    """A stored file that is missing, or no longer what was stored."""

    code = "damaged_file"


class DatabaseAwayError(StorageError):
    """A shared database that does not answer. A write may or may not have happened."""

    code = "database_away"


class VerificationError(JitError):
    """A new version that fails a call which the present one answers."""

    code = "verification_failed"


class RelayedError(JitError):
    """What a call ended with on another front."""

    def __init__(self, failure: "Failure") -> None:
        super().__init__(failure.message)
        self.failure, self.code = failure, failure.code


class HandedOverError(JitError):
    """A future that another front is to run. Only the metrics see it."""

    code = "handed_over"


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    path: str | None = None
    traceback: str | None = None

    @property
    def full_text(self) -> str:
        """For a protocol whose errors are a single string."""
        return f"{self.message}\n{self.traceback}" if self.traceback else self.message

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        match error:
            case RelayedError():
                return error.failure
            case ArgumentError():
                return cls(
                    error.code, valid_text(str(error)), error.path and valid_text(error.path)
                )
            case ExecutionError():
                traceback = valid_text(error.script_traceback) or None
                return cls(error.code, valid_text(error.reason), traceback=traceback)
            case MemoryError():
                return cls.of(out_of_memory(error))
            case RecursionError():
                return cls.of(too_deep())
            case JitError():
                return cls(error.code, valid_text(str(error)))
        return cls("internal_error", f"unexpected {type(error).__name__}; see the server's log")
