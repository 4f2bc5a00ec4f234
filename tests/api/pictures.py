"""A picture, a small classifier, and what torch makes of them."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES = ["cat", "dog", "fox", "owl", "elk", "eel", "åsna"]


def picture(format="PNG", mode="RGB", size=(400, 300)):
    coarse = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(coarse).resize(size).convert(mode).save(buffer, format)
    return buffer.getvalue()


def classifier(seed=0):
    torch.manual_seed(seed)
    layers = nn.AvgPool2d(28), nn.Flatten(), nn.Linear(3 * 8 * 8, len(CLASSES))
    return torch.jit.script(nn.Sequential(*layers).eval())


def transformed(data):
    """Resize(256), CenterCrop(224), ToTensor and Normalize, worked out for 400 x 300."""
    resized = Image.open(io.BytesIO(data)).convert("RGB").resize((341, 256), Image.BILINEAR)
    pixels = torch.tensor(np.array(resized))[16:240, 58:282] / 255
    normalized = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    return normalized.permute(2, 0, 1)


def top_labels(data, count=5, seed=0):
    scores, indices = classifier(seed)(transformed(data)[None])[0].softmax(0).topk(count)
    return dict(zip([CLASSES[index] for index in indices], scores.tolist(), strict=True))
