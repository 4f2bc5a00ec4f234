"""Writes a data directory for every later version to open. Add one when the format changes:

python -m tests.compatibility.write_data_directory
"""

import io
import json
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import torch

from jitserve.service.store.migrations import FORMAT_VERSION
from tests.api.server import Server
from tests.oracle import archive_of
from tests.programs import ENDLESS, adding

DIRECTORIES = Path(__file__).with_name("data")

_EVERY_TYPE = """
def echo(x: Tensor, rest: Tuple[Dict[int, List[str]], complex, Optional[float]]):
    return x, rest
"""
_IR = "graph(%x : Tensor):\n  %y : Tensor = aten::neg(%x)\n  return (%y)\n"
_COLOURS = ["red", "green", "blue"]
_TRITON_CONFIG = """
max_batch_size: 4
input { name: "IMAGE__0", data_type: TYPE_FP32, dims: [3, -1, -1] }
output { name: "SCORES__0", data_type: TYPE_FP32, dims: [3], label_filename: "labels.txt" }
dynamic_batching { }
"""
ECHOED = [
    {"dtype": "float16", "shape": [1, 2], "data": [[0.5, "-Infinity"]]},
    [{"7": ["é"]}, {"real": 1.0, "imag": 2.0}, None],
]


class Tint(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gains", torch.tensor([1.0, 2.0, 3.0]))
        self.count = 40

    def forward(self, image):
        return image.mean((2, 3)) * self.gains

    @torch.jit.export
    def bump(self) -> int:
        self.count += 1
        return self.count


def _zipped(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _tint_archive():
    """Without its debug records, which hold this file's path."""
    with zipfile.ZipFile(io.BytesIO(archive_of(torch.jit.script(Tint().eval())))) as saved:
        return _zipped({n: saved.read(n) for n in saved.namelist() if not n.endswith(".debug_pkl")})


def _torchserve_archive(archive):
    model = {"modelName": "mar", "modelVersion": "2.5", "handler": "image_classifier"}
    manifest = {"runtime": "python", "model": model | {"serializedFile": "model.pt"}}
    return _zipped(
        {
            "MAR-INF/MANIFEST.json": json.dumps(manifest),
            "index_to_name.json": json.dumps(dict(enumerate(_COLOURS))),
            "model.pt": archive,
        }
    )


def _write_triton_model(folder, archive):
    (folder / "3").mkdir(parents=True)
    (folder / "3" / "model.pt").write_bytes(archive)
    (folder / "config.pbtxt").write_text(_TRITON_CONFIG)
    (folder / "labels.txt").write_text("\n".join(_COLOURS))


def _submit_futures(server):
    """The server runs one call at a time, so all after the endless one stay unfinished."""
    futures = {
        "done": server.submit("text", "echo", *ECHOED, headers={"idempotency-key": "key"}),
        "failed": server.submit("text", "refuse", 1),
    }
    for future in futures.values():
        server.future(future)
    futures |= {
        "overdue": server.submit("text", "spin", ENDLESS, timeout=10),
        "cancelled": server.submit("text", "forward", 0),
        "pending": server.submit("text", "echo", ECHOED[0], kwargs={"rest": ECHOED[1]}),
        "pinned": server.submit("text", "forward", 10, version=2),
        "stateful": server.submit("tint", "bump"),
    }
    server.http.delete(f"/v1/futures/{futures['cancelled']}")
    return futures


def write(target, scratch):
    archive = _tint_archive()
    _write_triton_model(scratch / "repository" / "triton", archive)
    arguments = [scratch / "repository", "--concurrency", 1, "--drain-seconds", 0]
    with Server(scratch, *arguments) as server:
        server.register("tint", archive)
        server.register("mar", _torchserve_archive(archive))
        server.register("graph", _IR.encode())
        server.register("text", adding(1) + _EVERY_TYPE, batch="scale", max_batch_size=4)
        server.register("text", adding(2))
        server.http.patch("/v1/modules/text", json={"version": 1})
        futures = _submit_futures(server)
        server.stop()
    shutil.copytree(server.data_dir / "files", target / "files")
    with closing(sqlite3.connect(server.data_dir / "jitserve.db")) as database:
        database.execute("VACUUM INTO ?", [str(target / "jitserve.db")])
    target.with_suffix(".json").write_text(json.dumps(futures, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(DIRECTORIES / f"format-{FORMAT_VERSION}", Path(folder))
