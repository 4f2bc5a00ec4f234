"""Makes a flag of every setting, so that none is declared twice."""

import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ...service import Settings

if TYPE_CHECKING:
    from ...service.repository.config_file import ConfigFile

Command = TypeVar("Command", bound=Callable[..., None])


def with_setting_flags(command: Command) -> Command:
    """Shows typer one option for each setting, in place of the command's `**flags`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    flags = [_flag(name, field) for name, field in Settings.model_fields.items()]
    command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
    return command


def settings_from(flags: dict[str, Any], config: "ConfigFile | None" = None) -> Settings:
    """A flag that was given wins over its variable, and that over the config file."""
    given = {name: value for name, value in flags.items() if value is not None}
    filed = config.settings_beside_variables if config else {}
    try:
        return Settings(**filed | given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if config and name not in given and not os.getenv(f"JITSERVE_{name.upper()}"):
            with config.about():
                raise
        hint = f"--{name.replace('_', '-')} or JITSERVE_{name.upper()}"
        raise typer.BadParameter(problem["msg"], param_hint=hint) from error


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    has_default = field.default not in (None, [], False)
    option = typer.Option(
        help=field.description, show_default=str(field.default) if has_default else False
    )
    annotation: Any = Annotated[_optional(field.annotation), option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _optional(type_: Any) -> Any:
    return type_ if type(None) in get_args(type_) else type_ | None
