"""The server's certificate, which can be renewed while it serves."""

import ssl

from ...service import Settings
from ...service.errors import InvalidRequestError
from ...service.logs import log


def create_context(settings: Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load_certificate(context, settings)
    if settings.tls_client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(settings.tls_client_ca)
        except OSError as error:
            problem = f"cannot use --tls-client-ca {settings.tls_client_ca}: {error}"
            raise InvalidRequestError(problem) from error
    return context


async def renew_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    """Later connections get the files as they are now. Bad files change nothing."""
    create_context(settings)
    _load_certificate(context, settings)
    log("certificate read again")


def _load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    assert settings.tls_cert
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # Never prompt.
    except OSError as error:
        raise InvalidRequestError(
            f"cannot use --tls-cert {settings.tls_cert} with the key in "
            f"{settings.tls_key or 'that file'}: {error}; they must be PEM files that belong "
            "together, with no passphrase"
        ) from error
