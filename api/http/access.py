"""Who may call what: API keys, and the checks that keep other sites' pages out."""

import hmac
from enum import Enum
from functools import lru_cache
from ipaddress import ip_address

from ...service import Settings
from .errors import ForbiddenError, UnauthorizedError

Headers = dict[bytes, bytes]


class Role(Enum):
    PUBLIC = "public"  # health checks and static pages
    INFERENCE = "inference"  # running models, and reading about them
    MANAGEMENT = "management"  # changing what is served, and seeing other callers' work


class AccessPolicy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._management_keys = _keys(settings.api_key, settings.management_key)
        self._inference_keys = _keys(settings.inference_key) + self._management_keys
        self._guards_inference = bool(settings.api_key or settings.inference_key)
        self.check_site = lru_cache(maxsize=256)(self._check_site)

    def authorize(self, role: Role, headers: Headers, server: str | None) -> None:
        """`server` is the local address that the request came to."""
        if role is Role.INFERENCE and self._guards_inference:
            _require_key(headers, self._inference_keys)
        elif role is Role.MANAGEMENT and self._management_keys:
            _require_key(headers, self._management_keys)
        elif role is Role.MANAGEMENT and (self._guards_inference or self._is_exposed(server)):
            raise ForbiddenError(
                "management needs an API key here; restart with --api-key or --management-key"
            )

    def _is_exposed(self, server: str | None) -> bool:
        """A mounted app does not know where its host listens, so the connection counts too."""
        came_from_outside = server is not None and _is_address(server) and not is_loopback(server)
        return came_from_outside or not is_loopback(self._settings.host)

    def _check_site(self, host: bytes, origin: bytes | None, server: str | None) -> None:
        """A page can point its own name at loopback, and can post to any address."""
        settings, authority = self._settings, host.decode("latin-1").lower()
        name = _without_port(authority)
        is_known = (
            name in ("", server) or is_loopback(name) or _is_listed(name, settings.allowed_hosts)
        )
        if not is_known and (settings.allowed_hosts or not self._is_exposed(server)):
            raise ForbiddenError(f"the Host {name!r} is not this server's; see --allowed-hosts")
        if origin is not None:
            site = origin.decode("latin-1").lower()
            is_own = site in (f"http://{authority}", f"https://{authority}")
            if not is_own and not _is_listed(site, settings.allowed_origins):
                raise ForbiddenError(f"the Origin {site!r} is another site; see --allowed-origins")


def is_loopback(host: str) -> bool:
    return ip_address(host).is_loopback if _is_address(host) else host == "localhost"


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _is_listed(name: str, allowed: list[str]) -> bool:
    return any(entry.lower() in ("*", name) for entry in allowed)


def _without_port(authority: str) -> str:
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0]


def _keys(*keys: str | None) -> list[bytes]:
    return [key.encode() for key in keys if key]


def _require_key(headers: Headers, accepted: list[bytes]) -> None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    given = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
    if not given:
        raise UnauthorizedError("this route needs an API key, as 'Authorization: Bearer KEY'")
    if not any(hmac.compare_digest(given, key) for key in accepted):
        raise UnauthorizedError("the API key is not valid for this route")
