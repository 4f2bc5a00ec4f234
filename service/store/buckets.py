"""Where several fronts keep their files: a folder that all of them mount, or an S3 bucket.

Everything here blocks.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..errors import StorageError
from ..extras import needs_extra
from .failures import storage_errors
from .files import sync_directory


class Bucket(Protocol):
    def check(self) -> None:
        """See that it can be reached."""

    def put(self, key: str, source: Path) -> None:
        """It is whole and durable on return."""

    def get(self, key: str, target: Path) -> None: ...

    def delete(self, key: str) -> None:
        """It need not be there."""


def bucket_at(url: str) -> Bucket:
    parts = urlsplit(url)
    if parts.scheme == "s3":
        return S3Bucket(parts.netloc, url.removeprefix(f"s3://{parts.netloc}").strip("/"))
    return Folder(Path(url2pathname(parts.path)))


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def check(self) -> None:
        with storage_errors(f"open {self._root}"):
            self._root.mkdir(parents=True, exist_ok=True)

    def put(self, key: str, source: Path) -> None:
        target, partial = self._root / key, self._root / f"{secrets.token_hex(16)}.partial"
        with storage_errors(f"write to {self._root}"):
            try:
                shutil.copyfile(source, partial)
                with partial.open("rb+") as file:
                    os.fsync(file)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            sync_directory(self._root)

    def get(self, key: str, target: Path) -> None:
        with storage_errors(f"copy {self._root / key}"):
            shutil.copyfile(self._root / key, target)

    def delete(self, key: str) -> None:
        with storage_errors(f"delete {self._root / key}"), suppress(FileNotFoundError):
            (self._root / key).unlink()


class S3Bucket:
    """The endpoint and the credentials come from AWS's usual variables and files."""

    def __init__(self, name: str, prefix: str = "") -> None:
        with needs_extra("s3"):
            import boto3
            from botocore.config import Config

        # Without credentials, boto3 would ask the instance metadata address for some, unbidden.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        self._name, self._prefix = name, prefix and f"{prefix}/"
        with self._errors("open", ""):
            config = Config(connect_timeout=5, retries={"mode": "standard"})
            self._client = boto3.Session().client("s3", config=config)

    def check(self) -> None:
        with self._errors("open", ""):
            self._client.head_bucket(Bucket=self._name)

    def put(self, key: str, source: Path) -> None:
        with self._errors("write", key):
            self._client.upload_file(str(source), self._name, self._prefix + key)

    def size_of(self, key: str) -> int:
        with self._errors("read", key):
            head = self._client.head_object(Bucket=self._name, Key=self._prefix + key)
        return int(head["ContentLength"])

    def get(self, key: str, target: Path) -> None:
        with self._errors("read", key):
            self._client.download_file(self._name, self._prefix + key, str(target))

    def delete(self, key: str) -> None:
        with self._errors("delete", key):
            self._client.delete_object(Bucket=self._name, Key=self._prefix + key)

    @contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, OSError, ValueError) as error:
            place = f"s3://{self._name}/{self._prefix}{key}"
            raise StorageError(f"cannot {verb} {place}: {error}") from error
