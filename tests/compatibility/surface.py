"""All that users may rely on: Python names, flags, config keys and routes. To record what is new:

python -m tests.compatibility.surface
"""

import re
import sys
from pathlib import Path

import typer

from jitserve.api import cli, create_app
from jitserve.api.http.errors import STATUSES
from jitserve.service.repository.config_file import Declaration
from tests.compatibility.python_names import describe_packages

SNAPSHOT = Path(__file__).with_name("surface.txt")
PROMISE = (
    "jitserve promises that code, scripts and requests that work with one version work with every "
    "later one. Keep these as they are, and add a new name or an optional parameter beside them:"
)

_CALLABLE = re.compile(r"([\w.]+)\((.*)\)( async)?")


def current():
    return {*describe_packages(), *_flags(), *_config_keys(), *_routes()}


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


def broken(old_lines, new_lines):
    """The old lines that are gone, and did not merely gain optional parameters."""
    added = new_lines - old_lines
    return sorted(old for old in old_lines - new_lines if not any(_extends(n, old) for n in added))


def _extends(new_line, old_line):
    new, old = _CALLABLE.fullmatch(new_line), _CALLABLE.fullmatch(old_line)
    if not new or not old or new.group(1, 3) != old.group(1, 3):
        return False
    (positional, named), (old_positional, old_named) = _parameters(new[2]), _parameters(old[2])
    gained = [*positional[len(old_positional) :], *(named - old_named)]
    keeps_all = positional[: len(old_positional)] == old_positional and old_named <= named
    return keeps_all and all("=" in each or each.startswith("*") for each in gained)


def _parameters(text):
    """Those whose order matters, and the rest."""
    parameters = text.split(", ") if text else []
    star = next((i for i, each in enumerate(parameters) if each.startswith("*")), len(parameters))
    return parameters[:star], set(parameters[star:])


def _flags():
    root = typer.main.get_command(cli.app)
    yield from (f"jitserve {flag}" for parameter in root.params for flag in parameter.opts)
    for name, command in root.commands.items():
        yield f"jitserve {name}"
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                shown = flag if flag.startswith("-") else flag.upper()
                yield f"jitserve {name} {shown}" + (" (required)" if parameter.required else "")
            if variable := getattr(parameter, "envvar", None):
                yield f"jitserve {name} ${variable}"


def _config_keys():
    return (f"config modules.NAME.{key}" for key in Declaration.model_fields)


def _routes():
    app = create_app()
    document = app.openapi()
    yield from _unlisted_routes(app)
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            route = f"route {path} {verb.upper()}"
            yield route
            yield from (f"{route} {detail}" for detail in _details(operation, document))
    yield from (f"status of {code} is {status}" for code, status in STATUSES.items())


def _unlisted_routes(router):
    """Such as pages, which the OpenAPI document leaves out."""
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from _unlisted_routes(included)
        elif not getattr(route, "include_in_schema", True):
            yield from (f"route {route.path} {verb}" for verb in route.methods)


def _details(operation, document):
    for parameter in operation.get("parameters", ()):
        if parameter["in"] != "path":
            yield f"{parameter['in']} {parameter['name']}"
    yield from (f"takes {name}" for name in _fields(operation.get("requestBody", {}), document))
    for status, response in operation["responses"].items():
        if status.startswith("2"):
            yield from (f"{status} gives {name}" for name in _fields(response, document))


def _fields(body, document):
    schema = body.get("content", {}).get("application/json", {}).get("schema", {})
    if reference := schema.get("$ref"):
        schema = document["components"]["schemas"][reference.rpartition("/")[2]]
    return schema.get("properties", ())


def record():
    lines = current()
    if lost := broken(recorded(), lines):
        sys.exit("\n".join([PROMISE, *lost]))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    record()
