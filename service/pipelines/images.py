"""Images as torchvision prepares them. What cannot be used raises a `ValueError`."""

import io
from typing import TYPE_CHECKING

import numpy as np

from ..values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 1 << 26
# Pillow knows many more, and hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)


class NotAnImageError(ValueError):
    """Bytes that are in none of the `FORMATS`."""


def open_image(data: bytes) -> "Image":
    """In RGB, whatever it was saved as."""
    import PIL.Image

    try:
        image: Image = PIL.Image.open(io.BytesIO(data), formats=FORMATS)
        _check_size(*image.size)
        if image.mode.startswith("I;16"):  # Converting would clip it to white.
            image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")
    except PIL.UnidentifiedImageError:
        raise NotAnImageError(f"the body is not an image: {', '.join(FORMATS)} are read") from None
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"the image cannot be read: {error}") from error


def as_tensor(image: "Image") -> Array:
    """Channels first, from 0 to 1."""
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1), np.float32) / np.float32(255)


def as_imagenet_tensor(image: "Image", short_side: int = 256, crop: int = 224) -> Array:
    """Resized, cropped at the centre, and normalised with ImageNet's statistics."""
    from PIL.Image import Resampling

    width, height = (short_side * side // min(image.size) for side in image.size)
    _check_size(width, height)
    left, top = round((width - crop) / 2), round((height - crop) / 2)
    resized = image.resize((width, height), Resampling.BILINEAR)
    cropped = resized.crop((left, top, left + crop, top + crop))
    return (as_tensor(cropped) - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def softmax(scores: Array, axis: int = -1) -> Array:
    powers = np.exp(scores - scores.max(axis, keepdims=True), dtype=np.float32)
    probabilities: Array = powers / powers.sum(axis, keepdims=True)
    return probabilities


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"an image of {width} x {height} exceeds the limit of {MAX_PIXELS} pixels")
