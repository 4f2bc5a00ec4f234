"""TorchServe's built-in handlers, as processors."""

import base64
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ...engine.errors import ExecutionError
from ...engine.ir import types
from ...service.errors import InvalidRequestError
from ...service.pipelines import Processor, Request, images
from ...service.pipelines.envelopes import instances_in
from ...service.repository.torchserve.handlers import Labels
from ...service.runners.protocol import Arguments
from ...service.values import leaves, map_leaves
from ..wire.arguments import decode_arguments
from ..wire.tensors import Array, read_tensor

if TYPE_CHECKING:
    from PIL.Image import Image

_TOP_CLASSES = 5
_DETECTION_THRESHOLD = 0.5


class TensorHandler(Processor):
    """For a module with no other: arguments as JSON in, nested lists out."""

    def __init__(self, advice: str, takes_bare: bool) -> None:
        self._advice = advice
        self._takes_bare = takes_bare

    async def process(self, request: Request) -> Any:
        (args, kwargs), count = await request.in_thread(self._arguments, request)
        result = await request.run(*args, **kwargs)
        return result if count is None else {"predictions": _rows_of(result, count)}

    def _arguments(self, request: Request) -> tuple[Arguments, int | None]:
        """Also how many instances they hold, if they came in KServe's envelope."""
        try:
            document = _unwrapped(request.json())
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{error}; {self._advice}") from error
        method = request.target.description
        names = {argument.name for argument in method.schema.arguments}
        has_stack = isinstance(document, dict) and isinstance(document.get("stack"), list)
        if not (has_stack or self._takes_bare):  # Its sender expects the handler's answer.
            raise InvalidRequestError(self._advice)
        instances = None if "instances" in names else instances_in(document)
        if instances is not None:
            document = _as_batch(instances if "data" in names else [*map(_unwrapped, instances)])
        stack, kwargs = [document], {}
        if isinstance(document, dict) and document.keys() <= names:
            stack, kwargs = [], document
        elif has_stack:
            stack = document["stack"]
        return decode_arguments(method, stack, kwargs), len(instances) if instances else None


class ImageHandler(Processor):
    transform: Callable[["Image"], Array] = staticmethod(images.as_imagenet_tensor)

    def __init__(self, labels: Labels) -> None:
        self._labels = labels

    def preprocess(self, request: Request) -> Any:
        pixels = self._pixels(request)
        arguments = request.target.description.schema.arguments
        takes_list = arguments and isinstance(arguments[0].type, types.ListType)
        return [pixels] if takes_list else pixels[np.newaxis]

    def postprocess(self, result: Any, request: Request) -> Any:
        try:
            return self._answer(result)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            problem = f"the model's result does not suit its handler, {type(self).__name__}"
            raise ExecutionError(f"{problem}: {error!r}") from error

    def _answer(self, result: Any) -> Any:
        raise NotImplementedError

    def _label(self, index: int) -> str:
        return self._labels.get(str(index), str(index))

    def _pixels(self, request: Request) -> Array:
        """From an image file, the same in base64, or nested lists that need no transform."""
        try:
            return self.transform(images.open_image(request.body))
        except images.NotAnImageError:
            encoded = request.body
        with suppress(InvalidRequestError):  # It may be bare base64.
            if isinstance(content := _unwrapped(request.json()), list):
                return read_tensor(content, np.dtype(np.float32))
            encoded = str(content).encode()
        try:
            decoded = base64.b64decode(encoded.rpartition(b"base64,")[2])
        except ValueError:
            decoded = b""  # Then the error is that it is no image, which says more.
        return self.transform(images.open_image(decoded))


class ImageClassifier(ImageHandler):
    def _answer(self, result: Any) -> dict[str, float]:
        scores = result[0] if isinstance(result, tuple) else result  # Scripted Inception has two.
        probabilities = images.softmax(scores[0].reshape(-1))
        best = np.argsort(-probabilities, kind="stable")[:_TOP_CLASSES]
        answer: dict[str, float] = {}
        for index in best.tolist():  # Of two classes with one label, the likelier stays.
            answer.setdefault(self._label(index), probabilities[index].item())
        return answer


class ImageSegmenter(ImageHandler):
    def _answer(self, result: Any) -> Array:
        probabilities = images.softmax(result["out"][0], axis=0)
        return np.stack([probabilities.argmax(0), probabilities.max(0)], axis=-1)


class ObjectDetector(ImageHandler):
    transform = staticmethod(images.as_tensor)

    def _answer(self, result: Any) -> list[dict[str, Any]]:
        # A scripted torchvision detector returns its losses first.
        [found] = result[1] if isinstance(result, tuple) else result
        columns = (found[key].tolist() for key in ("labels", "boxes", "scores"))
        return [
            {self._label(label): box, "score": score}
            for label, box, score in zip(*columns, strict=True)
            if score >= _DETECTION_THRESHOLD
        ]


BUILT_IN: dict[str, type[ImageHandler]] = {
    "image_classifier": ImageClassifier,
    "image_segmenter": ImageSegmenter,
    "object_detector": ObjectDetector,
}


def _as_batch(instances: list[Any]) -> Any:
    """Each instance is one row: of the first argument, or of several by name."""
    if not instances:
        raise InvalidRequestError("instances is empty")
    if not isinstance(first := instances[0], dict):
        return instances
    if not all(isinstance(each, dict) and each.keys() == first.keys() for each in instances):
        raise InvalidRequestError("the instances must all have the same keys")
    return {name: [each[name] for each in instances] for name in first}


def _rows_of(result: Any, count: int) -> Any:
    """A prediction for each instance, if every tensor of the result has a row for each."""
    tensors = list(leaves(result))
    if all(isinstance(each, np.ndarray) and each.shape[:1] == (count,) for each in tensors):
        return [map_leaves(itemgetter(row), result) for row in range(count)]
    return result


def _unwrapped(document: Any) -> Any:
    """TorchServe's clients put their input under `data` or `body`."""
    is_wrapped = isinstance(document, dict) and list(document) in (["data"], ["body"])
    return next(iter(document.values())) if is_wrapped else document
