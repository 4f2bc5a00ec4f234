"""Imports run one way, and the light entry points stay light."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
# Each layer may import those before it.
LAYERS = [
    *(
        "engine.errors",
        "engine.cgroups",
        "engine.memory",
        "engine.allocator",
        "engine.garbage",
        "engine.forking",
        "engine.limits",
        "engine.cache",
        "engine.threads",
        "engine.machine",
        "engine.ir",
        "engine.ops",
    ),
    *(
        "engine.frontend",
        "engine.passes",
        "engine.prims",
        "engine.backends",
        "engine.autograd",
        "engine.fusion",
        "engine.runtime",
    ),
    *("engine", "service", "api"),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("engine", "service", "api")
    for path in (ROOT / package).rglob("*.py")
}


def run_time_statements(node):
    """All but those under `if TYPE_CHECKING`."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from run_time_statements(child)


def imports_of(module):
    path = FILES[module]
    package = ".".join(["jitserve", *path.parent.relative_to(ROOT).parts])
    for node in run_time_statements(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            source = source.removeprefix("jitserve.")
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def layer_of(module):
    return next(i for i, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))


def test_no_module_imports_a_higher_layer():
    pairs = ((module, other) for module, others in IMPORTS.items() for other in others)
    assert [(a, b) for a, b in pairs if layer_of(b) > layer_of(a)] == []


def test_there_are_no_import_cycles():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(FILES)


def test_no_two_packages_import_each_other():
    """Within a folder, each subfolder counts as one, whichever of its files are involved."""
    siblings = defaultdict(set)
    for module, others in IMPORTS.items():
        for other in others:
            ours, theirs = module.split("."), other.split(".")
            for depth, (a, b) in enumerate(zip(ours, theirs, strict=False), start=1):
                if a != b:
                    siblings[".".join(ours[:depth])].add(".".join(theirs[:depth]))
                    break
    TopologicalSorter({a: b for a, b in siblings.items() if not a.startswith("engine.")}).prepare()


@pytest.mark.parametrize(
    "path", ["errors", "families", "model_store", "processors.images", "processors.loading"]
)
def test_released_import_paths_still_work(path):
    module = import_module(f"jitserve.api.{path}")
    assert module is sys.modules[module.__name__]
    assert Path(module.__file__).is_file()


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("jitserve.api.client", ["fastapi", "jitserve.engine", "jitserve.service"]),
        ("jitserve.api.app", ["torch", "PIL"]),
        ("jitserve.engine", ["torch", "llvmlite", "fastapi", "pydantic"]),
        ("jitserve.service", ["torch", "fastapi", "starlette", "ray"]),
    ],
)
def test_an_import_leaves_heavy_packages_alone(module, spared):
    code = f"import sys, {module}; print([name for name in {spared} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_first_answer_waits_for_no_part_of_the_compiler(tmp_path):
    torch.jit.script(torch.nn.Linear(64, 64)).save(tmp_path / "model.pt")
    parts = ["autograd", "fusion.fuser", "prims.lower", "backends.llvm.lowering"]
    code = f"""
import sys, numpy, jitserve.api.app
model = jitserve.engine.load(sys.argv[1])
for _ in range(2):
    model(numpy.ones((8, 64), "float32"))
    print(sum(f"jitserve.engine.{{part}}" in sys.modules for part in {parts}))
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.pt"])
    assert printed.split() == [b"0", b"4"]
