"""Failures in TorchServe's format."""

from typing import Any

from ...service.errors import Failure
from ...service.repository.torchserve.registration import VersionNotFoundError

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


def error_format(failure: Failure, status: int) -> tuple[Any, int]:
    if failure.code == VersionNotFoundError.code:
        status, kind = 404, "ModelVersionNotFoundException"
    else:
        status = 400 if status == 422 else status
        kind = _TYPES.get(status, "InternalServerException")
    return {"code": status, "type": kind, "message": failure.full_text}, status
