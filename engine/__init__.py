"""A TorchScript runtime that needs no torch."""

from .cache import CacheWarning, set_cache_dir
from .errors import (
    ArchiveError,
    ArgumentError,
    CompileError,
    DeviceError,
    ExecutionError,
    FusionWarning,
    IRError,
    JitError,
    LimitError,
    NotFoundError,
    RunCancelledError,
    RunTimeoutError,
    StateError,
    UnsupportedOperatorError,
)
from .ir import Block, Graph, Node, ProfileIValueOp, Value, parse_ir
from .ir.objects import Device, EnumValue, ScriptObject
from .limits import Limits, get_limits, set_limits
from .ops.custom import register_operator
from .ops.numeric.random import manual_seed
from .runtime.executor import ExecutorExecutionMode, GraphExecutor
from .runtime.future import Future
from .runtime.launchers import AsyncioLauncher, InlineLauncher, Launcher, ThreadPoolLauncher
from .runtime.loading import compile_source, load
from .runtime.method import Method
from .runtime.module import Module
from .runtime.plan import ExecutionPlan
from .runtime.report import ExecutorReport
from .runtime.settings import set_fusion_strategy, set_num_profiled_runs, set_optimize
from .runtime.timing import ProfileEntry
from .threads import get_num_threads, set_num_threads

__all__ = [
    "ArchiveError",
    "ArgumentError",
    "AsyncioLauncher",
    "Block",
    "CacheWarning",
    "CompileError",
    "Device",
    "DeviceError",
    "EnumValue",
    "ExecutionError",
    "ExecutionPlan",
    "ExecutorExecutionMode",
    "ExecutorReport",
    "FusionWarning",
    "Future",
    "Graph",
    "GraphExecutor",
    "IRError",
    "InlineLauncher",
    "JitError",
    "Launcher",
    "LimitError",
    "Limits",
    "Method",
    "Module",
    "Node",
    "NotFoundError",
    "ProfileEntry",
    "ProfileIValueOp",
    "RunCancelledError",
    "RunTimeoutError",
    "ScriptObject",
    "StateError",
    "ThreadPoolLauncher",
    "UnsupportedOperatorError",
    "Value",
    "compile_source",
    "get_limits",
    "get_num_threads",
    "load",
    "manual_seed",
    "parse_ir",
    "register_operator",
    "set_cache_dir",
    "set_fusion_strategy",
    "set_limits",
    "set_num_profiled_runs",
    "set_num_threads",
    "set_optimize",
]
