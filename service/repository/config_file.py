"""The config file: settings at the top, and a table `[modules.NAME]` for each module."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, ValidationError

from ...engine.errors import JitError
from .. import ModuleOptions, Settings
from ..errors import InvalidRequestError
from ..registry import check_name
from ..sources import decode_text
from .fetching import is_url


def _by_method(value: Any) -> Any:
    return value if isinstance(value, dict) else {"forward": value}


class ConfigError(InvalidRequestError):
    """A mistake in the config file. It names the key."""


class Declaration(ModuleOptions, strict=True):
    path: str = Field(min_length=1)
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    processor: Annotated[dict[str, str], BeforeValidator(_by_method)] = Field(default={})
    warm_up: Annotated[dict[str, list[Any]], BeforeValidator(_by_method)] = Field(default={})
    default: bool = True
    verify: bool = False

    @property
    def options(self) -> ModuleOptions:
        return ModuleOptions(**self.model_dump(include=set(ModuleOptions.model_fields)))


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    settings: dict[str, Any]
    modules: dict[str, Declaration]
    is_empty: bool = False

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        try:
            document = tomllib.loads(text := decode_text(path.read_bytes()))
        except UnicodeDecodeError as error:
            raise ConfigError(f"{path} must be saved as UTF-8: {error}") from error
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path}: {error}{_odd_character(text, error)}") from error
        except (OSError, ValueError, RecursionError) as error:
            raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
        config = cls(path, {}, {}, is_empty=not document)
        with config.about("modules"):
            modules = _table(document.pop("modules", {}))
        for key, value in document.items():
            with config.about(key):
                _check_known(key, [*Settings.model_fields, "modules"])
                config.settings[key] = config._setting(key, value)
        for name, table in modules.items():
            with config.about("modules", name):
                check_name(name)
                for key in _table(table):
                    with config.about("modules", name, key):
                        _check_known(key, Declaration.model_fields)
                config.modules[name] = Declaration.model_validate(table)
        return config

    @property
    def settings_beside_variables(self) -> dict[str, Any]:
        """A variable wins over the file."""
        given = {name.lower() for name, value in os.environ.items() if value}
        return {key: each for key, each in self.settings.items() if f"jitserve_{key}" not in given}

    def locate(self, text: str) -> Path:
        """A path is relative to the file."""
        return self.path.parent / os.path.expanduser(text)

    def source_of(self, name: str) -> Path | str:
        """A path, or else a URL."""
        text = self.modules[name].path
        return text if is_url(text) else self.locate(text)

    @contextmanager
    def about(self, *keys: str) -> Iterator[None]:
        """Blames a key for what goes wrong."""
        try:
            yield
        except ConfigError:
            raise
        except ValidationError as error:
            problem = error.errors()[0]
            raise self._error([*keys, *map(str, problem["loc"])], problem["msg"]) from error
        except (JitError, OSError) as error:
            raise self._error([*keys], str(error)) from error

    def _error(self, keys: list[str], problem: str) -> ConfigError:
        dotted = ".".join(key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in keys)
        return ConfigError(f"{self.path}: {dotted}: {problem}")

    def _setting(self, key: str, value: Any) -> Any:
        type_ = Settings.model_fields[key].annotation
        types = (type_, *get_args(type_))
        if isinstance(value, bool) and bool not in types:
            raise InvalidRequestError("it cannot be true or false")
        if Path in types and isinstance(value, str):
            return self.locate(value)
        if key == "model_store" and isinstance(value, list | str):
            folders = [value] if isinstance(value, str) else value
            return [str(self.locate(str(folder))) for folder in folders]
        if key == "limits" and isinstance(value, dict):
            return [f"{name}={number}" for name, number in value.items()]
        return value


def _odd_character(text: str, error: Exception) -> str:
    """Names a pasted quote or space, which looks right. The line itself may hold a key."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f": it has a {unicodedata.name(found, repr(found))} there"
    return ""


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidRequestError("it must be a table, as in [modules.NAME]")
    return value


def _check_known(key: str, known: Collection[str]) -> None:
    if key in known:
        return
    if key in Settings.model_fields:
        raise InvalidRequestError("it is a setting of the server, so put it above the first table")
    similar = difflib.get_close_matches(key, known, 1)
    advice = f"did you mean {similar[0]}?" if similar else "see docs/operations.md"
    raise InvalidRequestError(f"there is no such key; {advice}")
