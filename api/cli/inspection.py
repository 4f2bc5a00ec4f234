"""`jitserve inspect`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ...engine import Method, Module
from ...engine.passes.pipeline import canonicalize
from ...service.runners.description import describe
from ...service.sources import kind_of
from ..wire.tensors import dtype_name
from .opening import JsonOption, ModelPath, open_model
from .terminal import FAILED, print_json, print_table, reporting_errors, say, waiting

Report = dict[str, Any]

_WEIGHTS_SHOWN = 12


def inspect(
    model: ModelPath,
    method: Annotated[
        str | None, typer.Option("--method", "-m", metavar="NAME", help="Show only this method.")
    ] = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Add each method's IR, with its calls inlined.")
    ] = False,
    weights: Annotated[
        bool, typer.Option("--weights", help=f"List every tensor, not only {_WEIGHTS_SHOWN}.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if there is any warning.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a model's methods, weights and state, and whatever would stop it from running.

    \b
    jitserve inspect model.pt
    jitserve inspect model.pt --graph -m forward
    """
    with reporting_errors(as_json):
        module = open_model(model)
        with waiting("Compiling"):
            report = _report(model, module, method, graph)
    if as_json:
        print_json(report)
    else:
        _show(report, all_weights=weights)
    if check and report["warnings"]:
        raise typer.Exit(FAILED)


def _report(path: Path, module: Module, only: str | None, with_graph: bool) -> Report:
    description = describe(module)
    methods = [module.get_method(name) for name in ([only] if only else description.methods)]
    return {
        "file": str(path),
        "kind": kind_of(path),
        "archive_version": module.archive_version,
        "methods": [_method_report(method, with_graph) for method in methods],
        "weights": [_weight_report(*item) for item in module.named_tensors().items()],
        "state": module.state_names,
        "extra_files": {name: len(data) for name, data in module.extra_files.items()},
        "unsupported_operators": description.unsupported_operators,
        "warnings": description.warnings,
    }


def _method_report(method: Method, with_graph: bool) -> Report:
    report = {
        "name": method.name,
        "signature": str(method.schema),
        "arguments": [
            {"name": each.name, "type": each.type.annotation, "required": not each.has_default}
            for each in method.schema.arguments
        ],
        "returns": ", ".join(result.type.annotation for result in method.schema.returns),
        "stateful": method.is_stateful,
    }
    if with_graph:
        canonicalize(inlined := method.graph.copy())
        report["graph"] = str(inlined)
    return report


def _weight_report(name: str, tensor: np.ndarray[Any, Any]) -> Report:
    sizes = {"shape": list(tensor.shape), "elements": tensor.size, "bytes": tensor.nbytes}
    return {"name": name, "dtype": dtype_name(tensor.dtype), **sizes}


def _show(report: Report, all_weights: bool) -> None:
    version = f", version {report['archive_version']}" if report["archive_version"] else ""
    say(f"{report['file']} ({report['kind']}{version})")
    methods = report["methods"]
    _show_list("Methods", [m["signature"] + "  [stateful]" * m["stateful"] for m in methods])
    _show_weights(report["weights"], all_weights)
    _show_list("State", report["state"])
    files = report["extra_files"].items()
    _show_list("Extra files", [f"{name}, {_format_bytes(size)}" for name, size in files])
    _show_list("Unsupported operators", report["unsupported_operators"] or ["none"])
    _show_list("Warnings", report["warnings"])
    for method in methods:
        if "graph" in method:
            _show_list(f"Graph of {method['name']}", method["graph"].splitlines())


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}", bold=True)
        say("\n".join(f"  {line}" for line in lines))


def _show_weights(weights: list[Report], show_all: bool) -> None:
    if not weights:
        return
    elements, size = (sum(weight[key] for weight in weights) for key in ("elements", "bytes"))
    say(f"\nWeights: {elements:,} elements, {_format_bytes(size)}", bold=True)
    shown = weights if show_all else weights[:_WEIGHTS_SHOWN]
    rows = [(w["name"], w["dtype"], str(w["shape"]), _format_bytes(w["bytes"])) for w in shown]
    print_table(("name", "dtype", "shape", "size"), rows, numeric={"size"})
    if len(shown) < len(weights):
        say(f"  and {len(weights) - len(shown)} more; --weights lists them all")


def _format_bytes(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
