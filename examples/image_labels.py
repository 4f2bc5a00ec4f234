"""An image in, its likeliest labels out, for a classifier that was trained on ImageNet's terms.

LABELS=classes.txt jitserve serve resnet.pt --processor resnet=examples/image_labels.py
curl -T cat.jpg 'http://127.0.0.1:8000/predictions/resnet?top=3'
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jitserve.api.processors import InvalidRequestError, Processor, Request, images


class ImageLabels(Processor):
    def __init__(self, labels: list[str]) -> None:
        self.labels = labels

    def preprocess(self, request: Request) -> Any:
        image = images.open_image(request.body)
        return images.as_imagenet_tensor(image)[np.newaxis]

    def postprocess(self, result: Any, request: Request) -> Any:
        top = request.query.get("top", "5")
        if not top.isdecimal() or len(top) > 9:
            raise InvalidRequestError(f"top must be a whole number, not {top!r}")
        probabilities = images.softmax(result[0])
        best = np.argsort(-probabilities)[: int(top)]
        return [{"label": self.labels[index], "score": probabilities[index]} for index in best]


def processor() -> ImageLabels:
    """LABELS names a file with one label a line."""
    return ImageLabels(Path(os.environ["LABELS"]).read_text("utf-8-sig").splitlines())
