"""`jitserve compare`."""

import copy
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Annotated, Any

import typer

from ...engine import get_num_threads, manual_seed
from ...engine.passes.gradients import takes_gradients
from ...engine.runtime.torch_tensors import import_torch, to_torch
from ...service.runners.protocol import Arguments
from ...service.runners.results import plain_result
from .differences import differences
from .inputs import Inputs, given_or_guessed
from .latencies import Report
from .locating import model_file
from .opening import (
    DeviceOption,
    JsonOption,
    MethodOption,
    ModelPath,
    PrecisionOption,
    ThreadsOption,
    open_method,
)
from .run import running
from .terminal import (
    FAILED,
    format_seconds,
    print_json,
    print_table,
    reporting_errors,
    say,
    waiting,
)
from .torch_side import open_in_torch, plain_from_torch

_CALLS_TO_SETTLE = 4  # by then both executors have their final plans
_TURN_SECONDS = 0.1  # The two take turns, so that a busy moment costs both alike.


@dataclass
class _Side:
    """One runtime, and how long it has taken."""

    function: Callable[..., Any]
    arguments: Arguments
    load_seconds: float
    seconds: list[float] = field(default_factory=list)

    def call(self) -> Any:
        args, kwargs = copy.deepcopy(self.arguments)  # The method may write to them.
        started = perf_counter()
        result = self.function(*args, **kwargs)
        self.seconds.append(perf_counter() - started)
        return result

    def call_for(self, seconds: float) -> None:
        until = perf_counter() + seconds
        self.call()
        while perf_counter() < until:
            self.call()

    def report(self) -> Report:
        early, steady = self.seconds[:_CALLS_TO_SETTLE], self.seconds[_CALLS_TO_SETTLE:]
        return {
            "load_seconds": self.load_seconds,
            "first_call_seconds": early[0],
            "seconds_to_full_speed": self.load_seconds + sum(early[:-1]),
            "call_seconds": statistics.median(steady),
        }


def compare(
    model: ModelPath,
    inputs: Inputs = None,
    method: MethodOption = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            show_default="by dtype, 1e-4 for float32",
            help="The difference to allow, as a share of an output's largest value.",
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=86_400, help="How long to measure.")] = 2.0,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a method here and in torch, and compare answers and speed. Exits with 1 if they differ.

    \b
    jitserve compare traced.pt
    jitserve compare model.pt image.npy --precision int8 --tolerance 0.05
    """
    with reporting_errors(as_json), model_file(model) as file:
        torch, started = import_torch(), perf_counter()
        chosen = open_method(file, method, device, precision, threads)
        load_seconds, arguments = perf_counter() - started, given_or_guessed(chosen, inputs)
        ours = _Side(chosen, arguments, load_seconds)
        torch.set_num_threads(get_num_threads())
        grad_mode = torch.set_grad_enabled(takes_gradients(chosen.function.graph))
        with grad_mode, running(chosen, arguments), waiting("Comparing"):
            function, load_seconds = open_in_torch(file, chosen)
            theirs = _Side(function, to_torch(copy.deepcopy(arguments)), load_seconds)
            first, *later = (
                _compare_call(ours, theirs, tolerance) for _ in range(_CALLS_TO_SETTLE)
            )
            group_runs = chosen.get_executor().report().group_runs
            for _ in range(max(round(seconds / _TURN_SECONDS / 2), 1)):
                for side in (ours, theirs):
                    side.call_for(min(_TURN_SECONDS, seconds / 2))
    report: Report = {"method": chosen.name, "threads": get_num_threads(), "group_runs": group_runs}
    report |= {"outputs": _outputs(first, later), "jitserve": ours.report()}
    report |= {"torch": theirs.report(), "agrees": all(o["agrees"] for o in report["outputs"])}
    report["speed_ratio"] = report["torch"]["call_seconds"] / report["jitserve"]["call_seconds"]
    (print_json if as_json else _show)(report)
    if not report["agrees"]:
        raise typer.Exit(FAILED)


def _compare_call(ours: _Side, theirs: _Side, tolerance: float | None) -> dict[str, Report]:
    manual_seed(0)
    import_torch().manual_seed(0)
    found, expected = plain_result(ours.call(), copy=False), plain_from_torch(theirs.call())
    return differences(found, expected, tolerance)


def _outputs(first: dict[str, Report], later: list[dict[str, Report]]) -> list[Report]:
    outputs = []
    for name in dict.fromkeys(name for call in (first, *later) for name in call):
        compiled = [call[name] for call in later if name in call]
        calls = [first[name], *compiled] if name in first else compiled
        outputs.append(
            {
                "name": name,
                "type": calls[0]["type"],
                "first_call_difference": calls[0]["difference"],
                "compiled_difference": max((each["difference"] for each in compiled), default=0.0),
                "allowed": calls[0]["allowed"],
                "agrees": all(each["difference"] <= each["allowed"] for each in calls),
                "mismatch": next(filter(None, (each["mismatch"] for each in calls)), None),
            }
        )
    return outputs


def _show(report: Report) -> None:
    say("Largest difference from torch", bold=True)
    figures = "first_call_difference", "compiled_difference", "allowed"
    rows = [
        (
            *(output["name"], output["type"]),
            *(f"{output[figure]:.2g}" for figure in figures),
            "agrees" if output["agrees"] else f"DIFFERS {output['mismatch'] or ''}",
        )
        for output in report["outputs"]
    ]
    headings = "output", "type", "first call", "compiled", "allowed", ""
    print_table(headings, rows, numeric=headings[2:5])
    if not report["group_runs"]:
        say("  No compiled group answered these calls; `jitserve bench` says why.")
    say(f"\nTime, with threads: {report['threads']}", bold=True)
    times = [(name, *map(format_seconds, report[name].values())) for name in ("jitserve", "torch")]
    headings_ = "", "load", "first call", "to full speed", "a call"
    print_table(headings_, times, numeric=headings_[1:])
    verdict = "The answers agree" if report["agrees"] else "The answers DIFFER"
    say(f"\n{verdict}, and jitserve runs at {report['speed_ratio']:.2f}x torch's speed.")
