"""`jitserve bench`."""

import copy
from array import array
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Annotated

import numpy as np
import typer

from ...engine import Method, get_num_threads
from ...service.errors import InvalidRequestError
from ...service.runners.breakdown import outside_groups
from ...service.runners.protocol import Arguments
from ...service.values import leaves
from .bench_remote import Load, bench_server
from .inputs import Inputs, given_or_guessed
from .latencies import Report, show_latency, statistics_of
from .locating import model_file
from .opening import (
    DeviceOption,
    JsonOption,
    MethodOption,
    PrecisionOption,
    ThreadsOption,
    open_method,
)
from .run import running
from .terminal import (
    format_seconds,
    print_json,
    print_table,
    progress_bar,
    reporting_errors,
    say,
    waiting,
)

_REDRAW_SECONDS = 0.2
_PROFILE_SECONDS, _MOST_PROFILED_RUNS = 1.0, 1000
_REGIONS_SHOWN = 15


def bench(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="As for run, or with --url a module's name.")
    ],
    inputs: Inputs = None,
    method: MethodOption = None,
    seconds: Annotated[float, typer.Option(min=0, max=86_400, help="How long to measure.")] = 3.0,
    runs: Annotated[
        int | None, typer.Option("--runs", "-n", min=1, help="Measure this many calls instead.")
    ] = None,
    warm_up: Annotated[int, typer.Option(min=1, help="Calls before measuring.")] = 5,
    profile: Annotated[bool, typer.Option(help="Also time each operator and fusion group.")] = True,
    url: Annotated[str | None, typer.Option(help="Load this running server instead.")] = None,
    concurrency: Annotated[
        int, typer.Option("--concurrency", "-c", min=1, max=4096, help="Callers, with --url.")
    ] = 1,
    api_key: Annotated[
        str | None, typer.Option(envvar="JITSERVE_API_KEY", help="The server's key, with --url.")
    ] = None,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a method's latency, one call at a time, and show where the time goes.

    \b
    jitserve bench resnet.pt random:1x3x224x224
    jitserve bench encoder.pt inputs.npz --threads 1 --runs 200 --json
    jitserve bench resnet --url http://127.0.0.1:8000 --concurrency 16
    """
    if url is not None:
        name = model.stem if model.is_file() else model.name
        load = Load(concurrency, seconds, runs, warm_up)
        bench_server(url, api_key, name, method, inputs or [], load, as_json)
        return
    with reporting_errors(as_json):
        if concurrency > 1:
            raise InvalidRequestError("--concurrency needs --url")
        started = perf_counter()
        with model_file(model) as file:
            chosen = open_method(file, method, device, precision, threads)
        report: Report = {"method": chosen.name, "device": device, "threads": get_num_threads()}
        report["load_seconds"] = perf_counter() - started
        arguments = given_or_guessed(chosen, inputs)
        with running(chosen, arguments):
            timer = _Timer(chosen, arguments)
            with waiting("Warming up and compiling"):
                report["warm_up_seconds"] = [timer.time_call() for _ in range(warm_up)]
            report |= statistics_of(_measure(timer.time_call, seconds, runs))
            plans = chosen.get_executor().report()
            report["compile_seconds"] = plans.compile_seconds
            report["fusion_groups"] = list(map(asdict, plans.fusion_groups))
            if profile:
                with waiting("Profiling"):
                    report |= _profile(chosen, arguments, report)
    if as_json:
        print_json(report)
    else:
        _show(report)


class _Timer:
    """Times calls with the same arguments, even if the method writes to them."""

    def __init__(self, method: Method, arguments: Arguments) -> None:
        self._method = method
        self._arguments = arguments
        self._writes_arguments: bool | None = None  # not known before the first call

    def time_call(self) -> float:
        is_safe = self._writes_arguments is False
        args, kwargs = given = self._arguments if is_safe else copy.deepcopy(self._arguments)
        started = perf_counter()
        self._method(*args, **kwargs)
        elapsed = perf_counter() - started
        if self._writes_arguments is None:
            self._writes_arguments = _tensor_bytes(given) != _tensor_bytes(self._arguments)
        return elapsed


def _tensor_bytes(arguments: Arguments) -> list[bytes]:
    return [leaf.tobytes() for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)]


def _measure(time_call: Callable[[], float], seconds: float, runs: int | None) -> "array[float]":
    latencies = array("d")
    with progress_bar("Measuring") as show:
        started = drawn = perf_counter()
        while True:
            latencies.append(time_call())
            now = perf_counter()
            done, goal = (len(latencies), runs) if runs else (now - started, seconds)
            if done >= goal:
                return latencies
            if now - drawn > _REDRAW_SECONDS:
                show(done / goal)
                drawn = now


def _profile(method: Method, arguments: Arguments, report: Report) -> Report:
    affordable = max(int(_PROFILE_SECONDS * report["calls_per_second"]), 1)
    runs = min(affordable, report["runs"], _MOST_PROFILED_RUNS)
    entries = method.profile(*arguments, runs=runs)
    total = sum(entry.seconds for entry in entries)
    rows = [
        {
            "name": entry.name,
            "location": entry.location,
            "calls_per_run": entry.calls / runs,
            "seconds_per_run": entry.seconds / runs,
            "share": entry.seconds / total,
        }
        for entry in entries
    ]
    return {"profile": rows, "outside_groups": outside_groups(entries)}


def _show(report: Report) -> None:
    say(f"{report['method']} on {report['device']}, threads: {report['threads']}")
    first_call = report["warm_up_seconds"][0]
    start = report["load_seconds"], first_call, report["compile_seconds"]
    say("load {}, first call {}, compiling {}".format(*map(format_seconds, start)))
    show_latency(report)
    _show_groups(report["fusion_groups"])
    if report.get("profile"):
        _show_profile(report["profile"])
        _show_outside(report["outside_groups"])


def _show_groups(groups: list[Report]) -> None:
    runs, declines = (sum(group[count] for group in groups) for count in ("runs", "declines"))
    say(f"\nCompiled groups: {len(groups)}, with {runs} runs and {declines} declines", bold=True)
    for group in groups:
        if group["declines"]:
            operators = sum(group["operators"].values())
            share = f"{group['declines']} of {group['runs'] + group['declines']} calls"
            say(f"  a group of {operators} operators declined {share}: {group['last_decline']}")


def _show_outside(outside: Report) -> None:
    say(f"\nOutside compiled groups: {outside['share']:.1%} of a call", bold=True)
    if operators := outside["operators"][:_REGIONS_SHOWN]:
        rows = [(f"{each['share']:.1%}", each["name"], each["reason"]) for each in operators]
        print_table(("share", "operator", "reason"), rows, numeric=("share",))


def _show_profile(entries: list[Report]) -> None:
    say("\nProfile of one call", bold=True)
    rows = [
        (
            f"{entry['share']:.1%}",
            format_seconds(entry["seconds_per_run"]),
            f"{entry['calls_per_run']:g}",
            entry["name"],
            entry["location"],
        )
        for entry in entries[:_REGIONS_SHOWN]
    ]
    headings = "share", "time", "calls", "region", "source"
    print_table(headings, rows, numeric=headings[:3])
    if rest := entries[_REGIONS_SHOWN:]:
        share = sum(entry["share"] for entry in rest)
        say(f"  and {len(rest)} more, {share:.1%} together; --json lists them all")
