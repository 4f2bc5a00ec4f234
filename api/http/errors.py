"""The one place where an error becomes an HTTP status."""

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ...engine.errors import JitError
from ...service.errors import Failure


class UnauthorizedError(JitError):
    """A request without the key that its route needs."""

    code = "unauthorized"


class ForbiddenError(JitError):
    """A request that no key would help: from another site, or to a route that is closed."""

    code = "forbidden"


# Any other failure is the caller's mistake, or a model refusing its input: 400.
STATUSES = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "invalid_state": 409,
    "state_lost": 410,
    "too_large": 413,
    "invalid_argument": 422,
    "execution_error": 422,
    "unsupported_operator": 422,
    "limit_exceeded": 422,
    "verification_failed": 422,
    "too_many": 429,
    "cancelled": 499,  # nginx's number for a caller that left; only logs and metrics see it
    "internal_error": 500,
    "device_error": 500,
    "worker_lost": 500,
    "damaged_file": 500,
    "database_away": 503,
    "overloaded": 503,
    "shutting_down": 503,
    "interrupted": 503,
    "timeout": 504,
    "storage_error": 507,
}
_ROUTING_CODES = {404: "not_found", 405: "method_not_allowed"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def failure_of(error: Exception) -> Failure:
    """Translates the framework's errors too."""
    if isinstance(error, HTTPException):
        return Failure(_ROUTING_CODES.get(error.status_code, "invalid_request"), error.detail)
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        path = ".".join(map(str, problem["loc"]))
        return Failure("invalid_request", f"{path}: {problem['msg']}", path)
    return Failure.of(error)


def status_of(failure: Failure) -> int:
    return STATUSES.get(failure.code, 400)


def headers_of(error: Exception, status: int) -> dict[str, str]:
    return {**_HEADERS.get(status, {}), **(getattr(error, "headers", None) or {})}


def error_document(failure: Failure) -> dict[str, str]:
    return {name: value for name, value in vars(failure).items() if value is not None}
