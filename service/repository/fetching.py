"""Downloads a source that the config file names. No request can reach this."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from ..errors import InvalidRequestError
from ..store.buckets import S3Bucket

_HUB_FILE = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")
_PATIENCE_SECONDS = 30


def is_url(text: str) -> bool:
    return bool(re.match(r"\w+://", text))


def fetch(url: str, folder: Path, max_bytes: int) -> Path:
    """The file keeps its name, whose ending says what it is. It blocks."""
    scheme, _, place = url.partition("://")
    name = PurePosixPath(unquote(urlsplit(f"///{place}").path)).name
    target = folder / (name if name.strip(".") else "model")
    if scheme == "s3":
        bucket_name, _, key = place.partition("/")
        bucket = S3Bucket(bucket_name)
        _check_size(bucket.size_of(key), max_bytes)
        bucket.get(key, target)
    elif scheme == "https":
        _download(url, {}, target, max_bytes)
    elif found := _HUB_FILE.fullmatch(url):
        hub, token = os.getenv("HF_ENDPOINT", "https://huggingface.co"), os.getenv("HF_TOKEN")
        address = f"{hub.rstrip('/')}/{found[1]}/resolve/{found[2] or 'main'}/{quote(found[3])}"
        _download(address, {"authorization": f"Bearer {token}"} if token else {}, target, max_bytes)
    else:
        raise InvalidRequestError(
            "a source is a path, https://…, s3://BUCKET/KEY or hf://OWNER/REPOSITORY[@REVISION]/FILE"
        )
    return target


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InvalidRequestError(f"it exceeds the limit max_upload_bytes={max_bytes}")


def _download(url: str, headers: dict[str, str], target: Path, max_bytes: int) -> None:
    """Errors never quote the URL, which may hold a secret."""
    import httpx

    def refuse_downgrade(request: httpx.Request) -> None:
        if url.startswith("https:") and request.url.scheme != "https":
            raise InvalidRequestError("the download was redirected to plain HTTP")

    hooks = {"request": [refuse_downgrade]}
    try:
        with (
            httpx.Client(
                follow_redirects=True, timeout=_PATIENCE_SECONDS, event_hooks=hooks
            ) as web,
            web.stream("GET", url, headers=headers) as response,
            target.open("wb") as file,
        ):
            if not response.is_success:
                status = f"{response.status_code} {response.reason_phrase}"
                raise InvalidRequestError(f"{response.url.host} answered {status}")
            _check_size(int(response.headers.get("content-length", 0)), max_bytes)
            for block in response.iter_bytes():
                _check_size(file.tell() + len(block), max_bytes)
                file.write(block)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InvalidRequestError(f"the download failed: {error!r}") from error
