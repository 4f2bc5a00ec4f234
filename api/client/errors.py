"""The client's exception tree. Catching `ClientError` catches every failure."""

from collections.abc import Mapping


class ClientError(Exception):
    """`code`, `path` and `traceback` are the server's. A future's error has no `status`."""

    def __init__(
        self,
        message: str,
        code: str | None = None,
        status: int | None = None,
        path: str | None = None,
        traceback: str | None = None,
    ) -> None:
        super().__init__(f"{message}\n{traceback}" if traceback else message)
        self.message = message
        self.code = code
        self.status = status
        self.path = path
        self.traceback = traceback


class TransportError(ClientError):
    """The server could not be reached, or the connection broke."""


class RequestError(ClientError):
    """The server refused the request, and would refuse it again."""


class NotFoundError(RequestError):
    """No such module, version, method, future or session."""


class AccessError(RequestError):
    """A missing or wrong API key."""


class ArgumentError(RequestError):
    """The arguments do not fit the method's signature."""


class ExecutionError(RequestError):
    """The model raised, or an operator refused its input."""


class DeadlineError(ClientError, TimeoutError):
    """A call passed its timeout, or a wait for a future ran out."""


class CancelledError(ClientError):
    """The future was cancelled."""


class ServerError(ClientError):
    """The server failed, or was stopped during the call."""


class OverloadedError(ServerError):
    """The server had no room, through every retry. The call did not run."""


_BY_CODE: dict[str, type[ClientError]] = {
    "not_found": NotFoundError,
    "unauthorized": AccessError,
    "forbidden": AccessError,
    "invalid_argument": ArgumentError,
    "execution_error": ExecutionError,
    "unsupported_operator": ExecutionError,
    "limit_exceeded": RequestError,
    "timeout": DeadlineError,
    "cancelled": CancelledError,
    "overloaded": OverloadedError,
    "shutting_down": OverloadedError,
}


def error_from(problem: Mapping[str, str], status: int | None = None) -> ClientError:
    code = problem.get("code")
    general = RequestError if status is not None and status < 500 else ServerError
    kind = _BY_CODE.get(code or "", general)
    return kind(problem["message"], code, status, problem.get("path"), problem.get("traceback"))
