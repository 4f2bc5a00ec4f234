"""Follows the Dockerfile without a container engine.

A scratch folder stands for `/`, a fresh virtual environment for the base image, and nothing
runs as root. An instruction that is not understood here is an error.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "docker" / "Dockerfile"

_IMAGE_PATH = re.compile(r"(?<![\w/])/(?=(src|opt|data|shared)\b)")
_IMAGE_USER = 10001


def instructions():
    """Each instruction's name and text."""
    lines = [line for line in DOCKERFILE.read_text().splitlines() if not line.startswith("#")]
    joined = "\n".join(lines).replace("\\\n", "")
    return [tuple(line.split(maxsplit=1)) for line in joined.splitlines() if line]


class Image:
    def __init__(self, scratch, python):
        self.root = scratch / "root"
        self.user = os.getuid() or _IMAGE_USER
        self.group = os.getgid() or _IMAGE_USER
        self.commands = {}  # ENTRYPOINT, CMD and HEALTHCHECK
        self._scratch = scratch
        self.stages = {}  # the root of each finished one, by name
        self._stage = None
        self.environment = self._base_environment()
        self._own(scratch)
        self.run([python, "-m", "venv", scratch / "base"])

    def build(self):
        for name, text in instructions():
            getattr(self, f"_{name.lower()}")(self._relocated(text))
        return self

    def start(self, command, variables=None, **options):
        """Starts a process as the image's user, with the image's environment."""
        if os.getuid() == 0:
            options |= {"user": self.user, "group": self.group, "extra_groups": []}
        environment = self.environment | (variables or {})
        return subprocess.Popen(command, env=environment, cwd=self._scratch, text=True, **options)

    def run(self, command, variables=None):
        assert self.start(command, variables).wait() == 0, command

    def _base_environment(self):
        return {"PATH": f"{self._scratch}/base/bin:/usr/bin:/bin", "HOME": "/nonexistent"}

    def _relocated(self, text):
        text = text.replace(f"-o {_IMAGE_USER} -g {_IMAGE_USER}", f"-o {self.user} -g {self.group}")
        return _IMAGE_PATH.sub(f"{self.root}/", text)

    def _own(self, folder):
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, self.user, self.group, follow_symlinks=False)

    def _from(self, text):
        """An earlier stage is moved aside, so that only what is copied from it can be used."""
        if self._stage:
            self.stages[self._stage] = self.root.rename(self._scratch / self._stage)
        self._stage = text.partition(" AS ")[2]
        self.environment = self._base_environment()
        self.root.mkdir()
        self._own(self.root)

    def _copy(self, text):
        *sources, target = text.split()
        if sources[0].startswith("--from="):
            stage = self.stages[sources.pop(0).removeprefix("--from=")]
            paths = [stage / Path(source).relative_to(self.root) for source in sources]
            ignore = None
        else:
            paths, ignore = (
                [ROOT / source for source in sources],
                shutil.ignore_patterns("__pycache__"),
            )
        for path in paths:
            if path.is_dir():
                shutil.copytree(path, target, symlinks=True, ignore=ignore)
            else:
                os.makedirs(target, exist_ok=True)
                shutil.copy(path, target)
        self._own(self.root)

    def _run(self, text):
        """Only pip's own settings get through, so that it can find its index."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        self.run(["sh", "-c", text], settings)

    def _arg(self, text):
        self._env(text)

    def _env(self, text):
        for pair in shlex.split(text):
            name, value = pair.split("=", 1)
            self.environment[name] = value.replace("$PATH", self.environment["PATH"])

    def _user(self, text):
        assert text == f"{_IMAGE_USER}:{_IMAGE_USER}"

    def _volume(self, text):
        assert Path(text).stat().st_uid == self.user

    def _expose(self, text):
        assert text == self.environment["JITSERVE_PORT"]

    def _healthcheck(self, text):
        self.commands["HEALTHCHECK"] = json.loads(text.partition(" CMD ")[2])

    def _entrypoint(self, text):
        self.commands["ENTRYPOINT"] = json.loads(text)

    def _cmd(self, text):
        self.commands["CMD"] = json.loads(text)
