"""Discrete Fourier transforms, whole and short-time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import COMPLEX64, FLOAT32, FLOAT64, Tensor, dtype_of_code, is_complex
from ..checks import check_allocation, require, wrap_dims
from ..dispatch import Aten, aten
from ..laying_out import in_order
from ..layouts import transformed
from ..promotion import floating, math_type, promote_types
from ..registry import composite, op
from .strided import unfold
from .views import contiguous, view_as_complex, view_as_real

Transform = Callable[[Tensor, list[int], list[int], Any], Tensor]

_OPPOSITE_NORM: dict[str, Any] = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
_SMALLEST_WINDOW_OVERLAP = 1e-11


def _hfftn(x: Tensor, sizes: list[int], dims: list[int], norm: str) -> Tensor:
    return np.fft.irfftn(x.conj(), sizes, dims, _OPPOSITE_NORM[norm])


def _ihfftn(x: Tensor, sizes: list[int], dims: list[int], norm: str) -> Tensor:
    return np.fft.rfftn(x, sizes, dims, _OPPOSITE_NORM[norm]).conj()


def _by_numpy(name: str) -> Transform:
    return lambda *args: getattr(np.fft, name)(*args)  # `np.fft` is imported on first use


def _signal(x: Tensor) -> Tensor:
    require(math_type(x.dtype) == x.dtype, f"Fourier transforms do not support {x.dtype}")
    return x.astype(floating(x.dtype), copy=False)


def _sizes_and_dims(
    x: Tensor, sizes: list[int] | None, dims: list[int] | None, is_half_spectrum: bool
) -> tuple[list[int], list[int]]:
    if dims is None:
        dims = list(range(-(x.ndim if sizes is None else len(sizes)), 0))
    dims = wrap_dims(dims, x.ndim)
    require(sizes is None or len(sizes) == len(dims), "dim and shape must have the same length")
    whole = [x.shape[dim] for dim in dims]
    if is_half_spectrum and dims:
        whole[-1] = 2 * (whole[-1] - 1)
    chosen = [own if n == -1 else n for n, own in zip(sizes or whole, whole, strict=True)]
    require(min(chosen, default=1) > 0, f"Invalid number of data points ({chosen}) specified")
    others = [size for dim, size in enumerate(x.shape) if dim not in dims]
    check_allocation([2, *others, *chosen], x.dtype)
    return chosen, dims


def _define_transforms(
    name: str, transform: Transform, takes_real: bool = False, gives_real: bool = False
) -> None:
    norm_argument = "str? norm=None"

    @op(
        f"aten::fft_{name}2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], {norm_argument})"
        " -> Tensor",
        f"aten::fft_{name}n(Tensor self, int[1]? s=None, int[1]? dim=None, {norm_argument})"
        " -> Tensor",
        out=True,
        layout=None,
    )
    def over_dims(
        x: Tensor, sizes: list[int] | None, dims: list[int] | None, norm: str | None
    ) -> Tensor:
        require(norm is None or norm in _OPPOSITE_NORM, f"Invalid normalization mode: {norm}")
        require(not (takes_real and is_complex(x.dtype)), f"{name} expects a real input tensor")
        x = _signal(x)
        sizes, dims = _sizes_and_dims(x, sizes, dims, gives_real)
        if not dims:
            require(not takes_real and not gives_real, f"{name} must transform at least one axis")
            return x.astype(promote_types(x.dtype, COMPLEX64))
        result = transform(x, sizes, dims, norm or "backward")
        return in_order(result, transformed(x, dims, takes_real or gives_real))

    @op(
        f"aten::fft_{name}(Tensor self, int? n=None, int dim=-1, {norm_argument}) -> Tensor",
        out=True,
        layout=None,
    )
    def over_one_dim(x: Tensor, n: int | None, dim: int, norm: str | None) -> Tensor:
        require(n != -1, "Invalid number of data points (-1) specified")
        return over_dims(x, None if n is None else [n], [dim], norm)


_define_transforms("fft", _by_numpy("fftn"))
_define_transforms("ifft", _by_numpy("ifftn"))
_define_transforms("rfft", _by_numpy("rfftn"), takes_real=True)
_define_transforms("irfft", _by_numpy("irfftn"), gives_real=True)
_define_transforms("hfft", _hfftn, gives_real=True)
_define_transforms("ihfft", _ihfftn, takes_real=True)


def _define_shift(name: str, round_up: int) -> None:
    @composite(f"aten::fft_{name}(Tensor self, int[1]? dim=None) -> Tensor")
    def shift(aten: Aten, x: Tensor, dims: list[int] | None) -> Any:
        dims = list(range(x.ndim)) if dims is None else dims
        return aten.roll(x, [(x.shape[dim] + round_up) // 2 for dim in dims], dims)


_define_shift("fftshift", round_up=0)
_define_shift("ifftshift", round_up=1)


def _define_frequencies(name: str, is_onesided: bool) -> None:
    @op(
        f"aten::fft_{name}(int n, float d=1., *, int? dtype=None, int? layout=None, "
        "Device? device=None, bool? pin_memory=None) -> Tensor"
    )
    def frequencies(n: int, spacing: float, dtype: int | None, *placement: Any) -> Tensor:
        check_allocation([n], FLOAT64)
        cycles = np.arange(n // 2 + 1) if is_onesided else np.roll(np.arange(n) - n // 2, -(n // 2))
        return (cycles / (n * spacing)).astype(FLOAT32 if dtype is None else dtype_of_code(dtype))


_define_frequencies("fftfreq", is_onesided=False)
_define_frequencies("rfftfreq", is_onesided=True)


def _framing(
    n_fft: int, hop: int | None, win_length: int | None, window: Tensor | None, x: Tensor
) -> tuple[int, Tensor]:
    """The hop, and the window centred in a frame of `n_fft` samples."""
    hop = n_fft // 4 if hop is None else hop
    length = n_fft if win_length is None else win_length
    require(hop > 0, f"expected hop_length > 0, but got {hop}")
    require(0 < length <= n_fft, f"expected 0 < win_length <= n_fft, but got {length}")
    check_allocation([n_fft], x.dtype)
    if window is None:
        window = np.ones(length, x.real.dtype)
    require(window.shape == (length,), f"expected a 1D window of size win_length={length}")
    before = (n_fft - length) // 2
    return hop, np.pad(window, (before, n_fft - length - before))


_FRAMING = "int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
_SPECTRUM = (
    "bool normalized=False, bool? onesided=None, bool? return_complex=None, "
    "bool? align_to_window=None"
)


@op(f"aten::stft(Tensor self, {_FRAMING}, {_SPECTRUM}) -> Tensor", layout=None)
def stft(
    x: Tensor,
    n_fft: int,
    hop: int | None,
    win_length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    """Without `return_complex`, real input gives (real, imaginary) pairs, as in old torch."""
    require(x.ndim in (1, 2) and x.dtype.kind in "fc", "stft expects a 1D or 2D float tensor")
    require(0 < n_fft <= x.shape[-1], f"expected 0 < n_fft <= {x.shape[-1]}, but got {n_fft}")
    hop, window = _framing(n_fft, hop, win_length, window, x)
    if align_to_window:
        margin = (n_fft - (win_length or n_fft)) // 2
        x = aten.pad(x, [margin, margin])
    # NumPy's unscaled transform of float32 is several times slower, so the window undoes a scale.
    frames = _signal(unfold(x, -1, n_fft, hop) * (window if normalized else window * n_fft))
    has_complex_frames = is_complex(frames.dtype)
    require(not (has_complex_frames and onesided), "complex input cannot have onesided output")
    transform = np.fft.fft if has_complex_frames or onesided is False else np.fft.rfft
    spectrum = transform(frames, norm="ortho" if normalized else "forward")
    spectrum = contiguous(spectrum).mT
    if return_complex is None:
        return_complex = has_complex_frames
    return spectrum if return_complex else view_as_real(spectrum)


@op(
    f'aten::stft.center(Tensor self, {_FRAMING}, bool center=True, str pad_mode="reflect", '
    f"{_SPECTRUM}) -> Tensor",
    layout=None,
)
def centred_stft(
    x: Tensor,
    n_fft: int,
    hop: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    pad_mode: str,
    *options: Any,
) -> Tensor:
    if center:
        x = aten.pad(x[None], [n_fft // 2] * 2, pad_mode)[0]
    return stft(x, n_fft, hop, win_length, window, *options)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    *batch, count, n_fft = frames.shape
    hops_in_frame = -(-n_fft // hop)
    signal = np.zeros((*batch, count + hops_in_frame - 1, hop), frames.dtype)
    for step in range(hops_in_frame):
        piece = frames[..., step * hop : (step + 1) * hop]
        signal[..., step : step + count, : piece.shape[-1]] += piece
    return signal.reshape(*batch, -1)[..., : n_fft + hop * (count - 1)]


@op(
    f"aten::istft(Tensor self, {_FRAMING}, bool center=True, bool normalized=False, "
    "bool? onesided=None, int? length=None, bool return_complex=False) -> Tensor"
)
def istft(
    x: Tensor,
    n_fft: int,
    hop: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    """Also takes the (real, imaginary) pairs that `stft` gives without `return_complex`."""
    spectrum = x if is_complex(x.dtype) else view_as_complex(x)
    require(spectrum.ndim in (2, 3) and spectrum.size, "istft expects a 2D or 3D spectrogram")
    hop, window = _framing(n_fft, hop, win_length, window, spectrum)
    require(hop <= (win_length or n_fft), "expected hop_length <= win_length")
    bins = spectrum.shape[-2]
    onesided = bins != n_fft if onesided is None else onesided
    require(bins == (n_fft // 2 + 1 if onesided else n_fft), f"{bins} bins do not fit n_fft")
    require(not (return_complex and onesided), "onesided input cannot give a complex signal")
    require(return_complex or not is_complex(window.dtype), "a complex window needs return_complex")

    transform = np.fft.ifft if return_complex else np.fft.irfft
    frames = transform(spectrum.mT, n_fft, norm="ortho" if normalized else None) * window
    squared_windows = np.broadcast_to(window * window, frames.shape[-2:])
    start = n_fft // 2 if center else 0
    kept = slice(start, -start or None) if length is None else slice(start, start + length)
    signal, envelope = (_overlap_add(part, hop)[..., kept] for part in (frames, squared_windows))
    require(abs(envelope).min() >= _SMALLEST_WINDOW_OVERLAP, "the windows overlap-add to zero")
    padded: Tensor = aten.pad(signal / envelope, [0, (length or envelope.size) - envelope.size])
    return padded
