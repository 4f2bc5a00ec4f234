"""Torchvision is no dependency, so these compare with the definitions, written out plainly."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from jitserve.engine import compile_source
from jitserve.engine.errors import ExecutionError
from tests.oracle import assert_same, to_numpy

from .compare import randn, run

FEATURES = to_numpy(randn(2, 3, 8, 10))
ROIS = np.array(
    [[0, 1, 2, 13, 9], [1, -5, -3, 6, 30], [1, 4, 4, 4.5, 4.2], [0, 40, 40, 50, 50]], np.float32
)


def overlap(a, b):
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    return width * height / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - width * height)


@pytest.mark.parametrize("count", [0, 1, 60, 300])
@pytest.mark.parametrize("threshold", [-1.0, 0.0, 0.3, 0.7])
def test_nms(count, threshold):
    corners, scores = to_numpy((randn(count, 2), randn(count).round(decimals=1)))
    boxes, kept = np.hstack([corners, corners + 1 + abs(corners[::-1])]), []
    for index in sorted(range(count), key=lambda index: -scores[index]):
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    assert_same(run("torchvision::nms", boxes, scores, threshold), np.array(kept, np.int64))


# Whole corners give overlaps that equal these, once they are rounded to float32.
@pytest.mark.parametrize("threshold", [0.1, 0.5, -1.0])
def test_compiled_nms_keeps_the_same_boxes_for_any_count(threshold):
    source = "def forward(b, s, t: float):\n    return torch.ops.torchvision.nms(b, s, t)"
    method, draw = compile_source(source).forward, np.random.default_rng(0)
    for call, count in enumerate([300, 300, 200, 200, 77, 45, 500, 33]):
        corners, sizes = draw.integers(0, 6, (2, count, 2)).astype(np.float32)
        boxes, scores = np.hstack([corners, corners + sizes]), draw.random(count).round(1)
        boxes[5, 0] = scores[7] = np.nan
        arguments = boxes, scores, threshold
        before = method.get_executor().report().group_runs
        assert_same(method(*arguments), run("torchvision::nms", *arguments))
        assert call < 3 or method.get_executor().report().group_runs > before
    with pytest.raises(ExecutionError, match="nms expects N boxes"):
        method(boxes, scores[1:], 0.5)


def bilinear(image, y, x):
    _, height, width = image.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return np.zeros(len(image))
    rows = np.maximum(1 - abs(np.arange(height) - np.clip(y, 0, height - 1)), 0)
    columns = np.maximum(1 - abs(np.arange(width) - np.clip(x, 0, width - 1)), 0)
    return (image * np.outer(rows, columns)).sum(axis=(1, 2))


def sample_points(start, stop, index, bins, ratio, aligned):
    size = (stop - start if aligned else max(stop - start, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(size)
    return [start - 0.5 * aligned + size * (index + (i + 0.5) / count) for i in range(count)]


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align(ratio, aligned):
    expected = np.zeros((len(ROIS), 3, 2, 3), np.float32)
    for roi, row, column in np.ndindex(len(ROIS), 2, 3):
        image, (left, top, right, bottom) = FEATURES[int(ROIS[roi, 0])], ROIS[roi, 1:] / 2
        ys = sample_points(top, bottom, row, 2, ratio, aligned)
        xs = sample_points(left, right, column, 3, ratio, aligned)
        samples = [bilinear(image, *point) for point in itertools.product(ys, xs)]
        expected[roi, :, row, column] = np.mean(samples, axis=0)
    assert_same(run("torchvision::roi_align", FEATURES, ROIS, 0.5, 2, 3, ratio, aligned), expected)


def test_roi_pool_is_adaptive_pooling_of_the_crop():
    rois = np.array([[1, 2, 4, 16, 12], [0, 40, 40, 50, 50]], np.float32)
    maxima, positions = run("torchvision::roi_pool", FEATURES, rois, 0.5, 2, 3)
    crop = torch.from_numpy(FEATURES[1, :, 2:7, 1:9])
    assert_same(maxima[0], functional.adaptive_max_pool2d(crop, (2, 3)))
    assert_same(FEATURES[1, 2].take(positions[0, 2]), maxima[0, 2])
    assert not maxima[1].any()
    assert (positions[1] == -1).all()


def test_regions_name_an_image_of_the_batch():
    with pytest.raises(ExecutionError, match="out of range"):
        run("torchvision::roi_align", FEATURES[:1], ROIS, 1.0, 2, 2, 2, False)


def test_deform_conv_with_one_offset_convolves_the_shifted_image():
    x, weight, bias = randn(2, 4, 7, 6), randn(6, 2, 3, 2), randn(6)
    offset = torch.tensor([1.0, 0.25]).repeat(12).view(1, 24, 1, 1).expand(2, 24, 3, 4)
    operands = to_numpy((x, weight, offset, torch.full((2, 12, 3, 4), 0.5), bias))
    result = run("torchvision::deform_conv2d", *operands, 2, 1, 0, 0, 1, 2, 2, 2, True)
    below = functional.pad(x, [0, 1, -1, 1])
    shifted = 0.5 * (0.75 * below[..., :-1] + 0.25 * below[..., 1:])
    assert_same(result, functional.conv2d(shifted, weight, bias, (2, 1), 0, (1, 2), 2))
