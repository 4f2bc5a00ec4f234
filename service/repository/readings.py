"""Tells whether a source has changed since it was last read, whatever was uploaded over it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ..catalog import ModuleEntry
from ..store.files import digest_of
from ..store.modules import Reading


def fingerprint_of(source: Path) -> str:
    """The SHA-256 of a file, or one of all the files that a model's folder may hold. It blocks."""
    if not source.is_dir():
        return digest_of(source)
    inner = list(filter(Path.is_dir, _visible(source)))
    innermost = [path for folder in inner for path in _visible(folder) if path.is_dir()]
    folders = [source, *inner, *(path for path in innermost if path.name != "__pycache__")]
    files = [path for folder in folders for path in _visible(folder) if path.is_file()]
    return digest_of_json({file.relative_to(source).as_posix(): digest_of(file) for file in files})


def digest_of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def last_reading(entry: ModuleEntry | None, source: str) -> Reading | None:
    return (entry.record.readings or {}).get(source) if entry else None


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
