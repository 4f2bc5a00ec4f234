"""The console at `/`: the static files in `static/`, which call the native API."""

from pathlib import Path

from fastapi import HTTPException
from fastapi.responses import FileResponse

from ..http.families import OwnFamily

family = OwnFamily("console")

_STATIC = Path(__file__).with_name("static")
# The system's own table may not call a `.js` file JavaScript, and browsers then refuse the module.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so that no string can be parsed as markup
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@family.public.get("/", include_in_schema=False)
async def page() -> FileResponse:
    """Its links are relative, so they hold under any prefix."""
    return _response(_STATIC / "index.html")


@family.public.get("/console/{name}", include_in_schema=False)
async def asset(name: str) -> FileResponse:
    for file in _STATIC.iterdir():
        if file.name == name and file.suffix in _MEDIA_TYPES:
            return _response(file)
    raise HTTPException(404)


def _response(file: Path) -> FileResponse:
    return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])
