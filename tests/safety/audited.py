"""Loads and runs models that name a canary in every place that takes a name.

As a program, it prints what Python's audit hooks saw meanwhile.
"""

import json
import sys
from contextlib import suppress

import numpy as np

from jitserve.engine import JitError, Module, compile_source, load, parse_ir
from tests.engine.frontend.archives import archive, holding, tensor, text
from tests.fuzz import seeds

CANARY = "canary"
_PATH = f"../../{CANARY}"
_OUTWARD = ("socket.", "subprocess.", "os.", "shutil.", "tempfile.", "pickle.", "ctypes.dlopen")
_WATCHED = ("open", "import", "compile", *_OUTWARD)
_HEADER = "def forward(x: Tensor, n: int):\n  "
_RETURNS = f"{_HEADER}return x"

SOURCES = [
    f"import {CANARY}\nfrom {CANARY} import a\n{CANARY}.run()\n{_RETURNS}",
    f"import {CANARY}\n{_HEADER}return {CANARY}.run(x)",
    f"A = open('{CANARY}', 'w')\n{_HEADER}return A",
    f"@__import__('{CANARY}').wrap\n{_RETURNS}",
    f"def forward(x: \"__import__('{CANARY}')\", n=eval('{CANARY}')): return x",
    f"{_HEADER}return x.__class__.__base__.__subclasses__()",
    f"{_HEADER}return '{{0.__class__.{CANARY}}}'.format(x)",
    f"{_HEADER}torch.save(x, '{CANARY}')",
    f"{_HEADER}return torch.from_file('{CANARY}', size=1)",
    f"{_HEADER}{CANARY} = '\\n{CANARY}()'\n  return {{{CANARY}: x}}",
    f"class {CANARY}(NamedTuple):\n  {CANARY}: int\n{_HEADER}return {CANARY}(n)",
]
GRAPHS = [
    f"graph(%{CANARY} : Tensor, %n : int):\n  %y : Any = {node}(%{CANARY})\n  return (%y)"
    for node in (
        'prim::GetAttr[name="__class__"]',
        f'prim::CallMethod[name="{CANARY}"]',
        f'prim::PythonOp[name="{CANARY}"]',
        f"{CANARY}::run",
    )
]
ARCHIVES = [
    holding("Any", f"c{CANARY}\nrun\n)R".encode()),
    holding("Any", b"cbuiltins\nopen\n" + text(CANARY) + text("w") + b"\x86R"),
    holding("Any", f"c__torch__.{_PATH}\nM\n)\x81".encode("latin-1")),
    holding("Tensor", tensor(0, [1], [1], key=_PATH)),
    archive(_RETURNS.replace("(x", "(self, x"), **{f"extra/{_PATH}": b"", f"/{CANARY}.py": b""}),
]


def try_all():
    """Gives the number of models that ran."""
    ordinary = [source.decode() for source in seeds.sources()]
    formats = (
        (compile_source, SOURCES + ordinary),
        (lambda graph: Module.from_graph(parse_ir(graph)), GRAPHS),
        (load, [*ARCHIVES, seeds.ARCHIVE]),
    )
    ran = 0
    for open_module, models in formats:
        for model in models:
            with suppress(JitError):
                module = open_module(model)
                for _ in range(3):
                    module(np.ones((2, 3), np.float32), 3)
                ran += 1
    return ran


def main():
    events = []

    def record(event, arguments):
        is_only_parsed = event == "compile" and arguments[1] == "<unknown>"  # `ast.parse`
        if event.startswith(_WATCHED) and not is_only_parsed:
            events.append([event, repr(arguments)])

    sys.addaudithook(record)
    try_all()
    first = events.copy()  # It holds our own imports, which are made on first use.
    events.clear()
    ran = try_all()
    print(json.dumps({"first": first, "second": events.copy(), "ran": ran}))


if __name__ == "__main__":
    main()
