"""`jitserve inspect`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ...engine import Method, Module
from ...engine.errors import JitError
from ...engine.passes.pipeline import canonicalize
from ...engine.runtime.expected import expected_inputs
from ...service.runners.description import describe
from ...service.sources import checksum_warnings, kind_of
from ..wire.tensors import dtype_name
from .locating import model_file, sources_in
from .opening import JsonOption
from .terminal import FAILED, print_json, print_table, reporting_errors, say, waiting

Report = dict[str, Any]

_WEIGHTS_SHOWN = 12


def inspect(
    model: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH",
            exists=True,
            help="Archives or source files, .mar files, folders of those, or Triton repositories.",
        ),
    ],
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
    """Show a model's methods, inputs, weights and state, and whatever would stop it from running.

    \b
    jitserve inspect model.pt
    jitserve inspect model.pt --graph -m forward
    jitserve inspect model_repository/
    """
    with reporting_errors(as_json):
        sources = [source for path in model for source in sources_in(path)]
        examine = _report if len(sources) == 1 else _report_or_failure
        reports = [examine(source, method, graph) for source in sources]
    if as_json:
        print_json(reports[0] if len(reports) == 1 else {"models": reports})
    else:
        for report in reports:
            _show(report, all_weights=weights)
            if report is not reports[-1]:
                say()
    if any("error" in report or (check and report["warnings"]) for report in reports):
        raise typer.Exit(FAILED)


def _report_or_failure(source: Path, only: str | None, with_graph: bool) -> Report:
    try:
        return _report(source, only, with_graph)
    except JitError as error:
        return {"file": str(source), "error": str(error)}


def _report(source: Path, only: str | None, with_graph: bool) -> Report:
    with model_file(source) as file, waiting(f"Loading {source.name}"):
        report = _module_report(file.open(), only, with_graph)
        report["warnings"] = [*checksum_warnings(file.path), *file.warnings, *report["warnings"]]
        return {"file": str(source), "kind": kind_of(file.path), **report}


def _module_report(module: Module, only: str | None, with_graph: bool) -> Report:
    description = describe(module)
    methods = [module.get_method(name) for name in ([only] if only else description.methods)]
    return {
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
        "inputs": [
            each.as_json() | {"text": str(each)} for each in expected_inputs(method).values()
        ],
        "has_example": method.example is not None,
        "returns": ", ".join(result.type.annotation for result in method.schema.returns),
        "stateful": method.is_stateful,
    }
    if with_graph:
        canonicalize(inlined := method.function.graph.copy())
        report["graph"] = str(inlined)
    return report


def _weight_report(name: str, tensor: np.ndarray[Any, Any]) -> Report:
    sizes = {"shape": list(tensor.shape), "elements": tensor.size, "bytes": tensor.nbytes}
    return {"name": name, "dtype": dtype_name(tensor.dtype), **sizes}


def _show(report: Report, all_weights: bool) -> None:
    if "error" in report:
        say(f"{report['file']} cannot be loaded: {report['error']}")
        return
    version = f", version {report['archive_version']}" if report["archive_version"] else ""
    say(f"{report['file']} ({report['kind']}{version})")
    methods = report["methods"]
    _show_list("Methods", [m["signature"] + "  [stateful]" * m["stateful"] for m in methods])
    for method in methods:
        _show_list(f"Inputs of {method['name']}", [*map(_input_line, method["inputs"])])
    _show_weights(report["weights"], all_weights)
    _show_list("State", report["state"])
    files = report["extra_files"].items()
    _show_list("Extra files", [f"{name}, {_format_bytes(size)}" for name, size in files])
    _show_list("Unsupported operators", report["unsupported_operators"] or ["none"])
    _show_list("Warnings", report["warnings"])
    for method in methods:
        if "graph" in method:
            _show_list(f"Graph of {method['name']}", method["graph"].splitlines())


def _input_line(tensor: Report) -> str:
    example = tensor["example_shape"]
    exported = f"as exported, with an example of {list(example)}" if example else "as exported"
    sources = {"export": exported, "trace": "as traced", "layers": "going by its first layers"}
    return f"{tensor['path']}: {tensor['text']}, {sources[tensor['source']]}"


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
