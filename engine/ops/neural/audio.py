"""The recursive filter of torchaudio, under each name that its releases gave it."""

import numpy as np

from ...ir.dtypes import FLOAT64, Tensor
from ..checks import check_rank, check_same_dtype, require
from ..registry import check_writable, op
from .arrays import check_floating

_BLOCK = 128  # samples that one matrix product filters


@op(
    "torchaudio::_lfilter_core_loop(Tensor input_signal_windows, Tensor a_coeff_flipped, "
    "Tensor(a!) padded_output_waveform) -> ()"
)
def feed_back(signal: Tensor, flipped: Tensor, output: Tensor) -> None:
    """Each output is its input less a weighted sum of the outputs before it.

    `signal` is (batch, channel, time). `output` starts with the samples that came before.
    """
    check_rank(3, signal, output)
    check_rank(2, flipped)
    check_floating("lfilter", signal)
    check_same_dtype(signal, flipped, output)
    check_writable(output)
    (batch, channels, length), order = signal.shape, flipped.shape[1] - 1
    fits = len(flipped) == channels and output.shape == (batch, channels, order + length)
    require(fits and order >= 0, "the sizes of the signal, coefficients and output do not agree")
    weights = flipped[:, :order].astype(FLOAT64)
    wide = np.concatenate([output[..., :order], signal], -1, dtype=FLOAT64)
    if length > 4 * _BLOCK and order < _BLOCK and np.isfinite(wide).all():
        _recur_in_blocks(wide, weights)
    else:  # a product would spread a NaN to earlier samples
        _recur(wide, weights)
    output[...] = wide


def _recur(samples: Tensor, weights: Tensor) -> None:
    order = weights.shape[1]
    for now in range(order, samples.shape[-1]):
        samples[..., now] -= np.vecdot(samples[..., now - order : now], weights)


def _recur_in_blocks(samples: Tensor, weights: Tensor) -> None:
    """A block's outputs are linear in its inputs and in the outputs just before it."""
    channels, order = weights.shape
    responses = np.eye(order + _BLOCK)[:, None].repeat(channels, 1)
    _recur(responses, weights)
    by_channel, matrices = samples.swapaxes(0, 1), responses.swapaxes(0, 1).copy()
    for start in range(0, samples.shape[-1] - order, _BLOCK):
        block = by_channel[..., start : start + order + _BLOCK]
        size = block.shape[-1]
        block[..., order:] = block @ matrices[:, :size, order:size]


@op("torchaudio::_lfilter(Tensor waveform, Tensor a_coeffs, Tensor b_coeffs) -> Tensor")
def lfilter(waveform: Tensor, denominator: Tensor, numerator: Tensor) -> Tensor:
    check_rank(3, waveform)
    check_rank(2, denominator, numerator)
    check_same_dtype(waveform, denominator, numerator)
    require(denominator.shape == numerator.shape, "a_coeffs and b_coeffs must have one size")
    order, gain = numerator.shape[1] - 1, denominator[:, :1]
    padded = np.pad(waveform, [(0, 0), (0, 0), (order, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, order + 1, -1)
    signal = np.einsum("bctk,ck->bct", windows, (numerator / gain)[:, ::-1])
    feed_back(signal, (denominator / gain)[:, ::-1], padded)
    return padded[..., order:].copy()
