"""Failures in TorchServe's format."""

from typing import Any

from ...engine.errors import NotFoundError
from ...service.errors import Failure

_TYPES = {
    400: "BadRequestException",
    401: "InvalidKeyException",
    403: "InvalidKeyException",
    404: "ModelNotFoundException",
    405: "MethodNotAllowedException",
    409: "ConflictStatusException",
    413: "RequestTooLargeException",
    429: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
}


class VersionNotFoundError(NotFoundError):
    """TorchServe tells a missing version from a missing model."""

    code = "version_not_found"


def error_format(failure: Failure, status: int) -> tuple[Any, int]:
    if failure.code == VersionNotFoundError.code:
        status, kind = 404, "ModelVersionNotFoundException"
    else:
        status = 400 if status == 422 else status
        kind = _TYPES.get(status, "InternalServerException")
    return {"code": status, "type": kind, "message": failure.full_text}, status
