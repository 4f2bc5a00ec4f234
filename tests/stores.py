"""A real PostgreSQL and a real S3 server, on loopback. Tests skip if the program is missing."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path

import boto3
import httpx
import psycopg
import pytest

from tests.api.server import PATIENCE_SECONDS, Server, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _find(program, *folders):
    path = shutil.which(program, path=os.pathsep.join([*folders, os.environ["PATH"]]))
    return Path(path).resolve() if path else pytest.skip(f"{program} is not installed; see .ci/run")


class Postgres:
    def __init__(self, *options):
        self._programs = _find("initdb", *glob("/usr/lib/postgresql/*/bin")).parent
        self._user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
        self._options, self._numbers = options, itertools.count()
        self.port = free_port()

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="jitserve-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        initdb = [self._programs / "initdb", "-D", ".", "-U", "test", "-A", "trust", "-E", "UTF8"]
        subprocess.run([*initdb, "--no-sync", "--no-locale"], check=True, **self._place)
        return self.start()

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    @property
    def _place(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return {"cwd": self._folder, "user": self._user, **quiet}

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command = [self._programs / "postgres", "-D", ".", *address, *self._options]
        self.process = subprocess.Popen(command, **self._place)
        wait_until(self._answers)
        return self

    def crash(self):
        """With no checkpoint, so that the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE_SECONDS)

    @property
    def children(self):
        listed = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        return [int(child) for child in listed.split()]

    def url_of(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def query(self, url, statement):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test{next(self._numbers)}"
        self.query(self.url_of("postgres"), f"CREATE DATABASE {name}")
        return self.url_of(name)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL did not start"
        with suppress(psycopg.OperationalError):
            return self.query(self.url_of("postgres"), "SELECT 1")


class S3:
    """MinIO. `env` gives a server its endpoint and credentials, so that it looks for no others."""

    def __init__(self, folder):
        self._command = [_find("minio"), "server", "--quiet", "--certs-dir", folder / "certs"]
        self._folder = folder
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
            "AWS_ACCESS_KEY_ID": "jitserve",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        url, user, password, region, _ = self.env.values()
        quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        self._process = subprocess.Popen(
            [*self._command, "--address", url.removeprefix("http://"), self._folder / "data"],
            env=quiet
            | {"HOME": self._folder, "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password},
        )
        wait_until(self._answers)
        session = boto3.Session(user, password, region_name=region)
        self.client = session.client("s3", endpoint_url=url)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := secrets.token_hex(8)))
        return name

    def keys(self, bucket):
        return [each["Key"] for each in self.client.list_objects(Bucket=bucket).get("Contents", [])]

    def _answers(self):
        assert self._process.poll() is None, "MinIO did not start"
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.env['AWS_ENDPOINT_URL']}/minio/health/cluster").is_success


@contextmanager
def fronts_on(folder, database_url, *arguments, files_url=None, env=None, lease=3, kind=Server):
    """Two, which start at the same moment."""
    store = [
        "--database-url",
        database_url,
        "--files-url",
        files_url or (folder / "files").as_uri(),
    ]
    flags = [*store, "--front-lease-seconds", lease, *arguments]
    with ExitStack() as running, ThreadPoolExecutor() as pool:
        fronts = [kind(folder / name, *flags, env=env) for name in "ab"]
        yield list(pool.map(running.enter_context, fronts))
    assert not [each for front in fronts for each in front.log_entries if "exception" in each]
