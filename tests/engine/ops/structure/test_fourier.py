import pytest
import torch

from jitserve.engine.ops.dispatch import aten
from tests.oracle import assert_same

from .calls import assert_agrees, assert_both_refuse, call, each, rand

REAL, COMPLEX = rand(3, 4, 5), rand(3, 4, 5, dtype=torch.complex64)
INPUTS = {
    "fft": COMPLEX,
    "ifft": REAL,
    "rfft": REAL,
    "irfft": COMPLEX,
    "hfft": COMPLEX,
    "ihfft": REAL,
}
SIGNAL, WINDOW = rand(2, 50), torch.hamming_window(12)
SPECTROGRAM = torch.stft(SIGNAL, 16, 5, 12, WINDOW, return_complex=True)


@each(
    *(call(f"fft_{name}", x) for name, x in INPUTS.items()),
    *(call(f"fft_{name}", x, 7, 0, "forward") for name, x in INPUTS.items()),
    *(call(f"fft_{name}2", x, [3, -1], norm="ortho") for name, x in INPUTS.items()),
    *(call(f"fft_{name}n", x, None, [2, 0]) for name, x in INPUTS.items()),
    call("fft_rfft", rand(6, dtype=torch.int64)),
    call("fft_fftn", REAL.double()),
    call("fft_fftshift", REAL),
    call("fft_ifftshift", REAL, [-1]),
    call("fft_fftfreq", 5, 0.1),
    call("fft_rfftfreq", 6),
)
def test_transforms(case):
    assert_agrees(case)


@each(
    call("stft", SIGNAL, 16, 5, 12, WINDOW, True, None, True),
    call("stft", SIGNAL, 16, 5, 12, WINDOW, False, False, False),
    call("stft", SIGNAL, 16, 5, 12, WINDOW, False, None, True, True),
    call("stft", SIGNAL[0], 16, None, None, None, True, "reflect", False, None, True),
    call("stft", COMPLEX[0], 4),
    call("istft", SPECTROGRAM, 16, 5, 12, WINDOW),
    call("istft", SPECTROGRAM[0], 16, 5, 12, WINDOW, normalized=True, length=41),
    call("istft", SPECTROGRAM, 16, center=False, length=70),
    call("istft", COMPLEX, 4, 2, 4, rand(4, dtype=torch.complex64), return_complex=True),
    call("fft_fftn", rand()),
)
def test_short_time_transforms(case):
    assert_agrees(case)


def test_old_archives_get_and_give_spectrograms_as_real_pairs():
    with pytest.raises(RuntimeError, match="return_complex"):
        torch.stft(SIGNAL, 16, 5, 12, WINDOW)
    pairs = aten.stft(SIGNAL.numpy(), 16, 5, 12, WINDOW.numpy(), center=True)
    assert_same(pairs, torch.view_as_real(SPECTROGRAM))
    assert_same(aten.istft(pairs, 16, 5, 12, WINDOW.numpy()), SIGNAL)


@each(
    call("fft_rfft", COMPLEX),
    call("fft_fft", REAL.half()),
    call("fft_fft", REAL, 0),
    call("fft_fft", REAL, None, -1, "sideways"),
    call("fft_fft2", REAL, None, [0, 0]),
    call("stft", SIGNAL, 64, return_complex=True),
    call("stft", SIGNAL, 16, 5, 16, WINDOW, return_complex=True),
    call("istft", SPECTROGRAM, 20),
    call("istft", SPECTROGRAM, 16, 5, 12, WINDOW * 0),
)
def test_refusals(case):
    assert_both_refuse(case)
