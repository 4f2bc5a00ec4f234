"""Model archives, made by the real archiver."""

import json
import tempfile
from pathlib import Path

import torch
from model_archiver import ModelArchiver, ModelArchiverConfig
from torch import Tensor, nn

from tests.api.pictures import CLASSES

LABELS = {"index_to_name.json": json.dumps({i: ["n0", name] for i, name in enumerate(CLASSES)})}


class Segmenter(nn.Module):
    def forward(self, x: Tensor):
        return {"out": x[:, :, ::56, ::56]}


class Detector(nn.Module):
    def forward(self, images: list[Tensor]):
        losses: dict[str, Tensor] = {}
        height, width = float(images[0].size(1)), float(images[0].size(2))
        found = {
            "boxes": torch.tensor([[0.0, 0.0, width, height], [1.0, 1.0, 2.0, 2.0]]),
            "labels": torch.tensor([2, 1]),
            "scores": torch.stack([images[0].max(), torch.tensor(0.25)]),
        }
        return losses, [found]


def make_archive(store, name, module, handler="image_classifier", files=LABELS, **options):
    """`files` holds texts by name. The handler, and any option, may name one of them."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = {file: str(Path(scratch, file)) for file in [*files, "model.pt"]}
        for file, text in files.items():
            Path(paths[file]).write_text(text)
        torch.jit.script(module).save(paths["model.pt"])
        options = {"version": "1.0", "handler": handler, **options}
        extra = [paths[file] for file in files if file not in options.values()]
        config = ModelArchiverConfig(
            model_name=name,
            serialized_file=paths["model.pt"],
            extra_files=",".join(extra) or None,
            export_path=str(store),
            force=True,
            **{option: paths.get(value, value) for option, value in options.items()},
        )
        ModelArchiver.generate_model_archive(config)
    return store / f"{name}.mar"
