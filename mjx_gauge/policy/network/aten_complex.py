"""ATen's Fourier transforms and complex numbers. A graph has no complex type, so they are for constants only."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mjx_gauge.policy.network.aten_constants import fold_constants, fold_elementwise, import_scipy_function
from mjx_gauge.policy.network.functions import conjugate
from mjx_gauge.policy.network.limits import charge_array
from mjx_gauge.policy.network.symbolic import SymbolicArray

_TRANSFORMS = [name + suffix for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for suffix in ("", "2", "n")]


def _compute_transform(name: str, x: np.ndarray, sizes: Any = None, *options: Any) -> np.ndarray:
    """`options` are the axes and the normalisation."""
    if sizes is not None:
        axes = np.ravel(options[0]) if options and options[0] is not None else range(-np.size(sizes), 0)
        lengths = dict(enumerate(x.shape)) | {
            axis % x.ndim: max(size, x.shape[axis]) for axis, size in zip(axes, np.ravel(sizes).tolist(), strict=True)
        }
        charge_array(list(lengths.values()))
    return import_scipy_function(f"fft.{name}")(x, sizes, *options)


def _compute_frequencies(name: str, count: int, spacing: float = 1.0) -> np.ndarray:
    charge_array([count])
    return getattr(np.fft, name)(count, spacing)


def _get_frame_window(size: int, length: int | None, window: Any) -> np.ndarray:
    """Return `window`, by default `length` ones, centred in a frame of `size` samples."""
    charge_array([size])
    window = np.ones(min(length or size, size)) if window is None else window
    return np.pad(window, ((size - len(window)) // 2, (size - len(window) + 1) // 2))


def _compute_stft(x: np.ndarray, size: int, *options: Any) -> np.ndarray:
    """Return (..., frequencies, frames). Python's `torch.stft` has padded `x` already."""
    hop, length, window, normalized, onesided, return_complex, align_to_window = (*options, *[None] * 7)[:7]
    if isinstance(onesided, str) or align_to_window:
        raise NotImplementedError("with center or align_to_window")
    frames = np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., :: hop or size // 4, :]
    charge_array(frames.shape)
    frames = frames * _get_frame_window(size, length, window)
    transform = np.fft.fft if onesided is False or np.iscomplexobj(frames) else np.fft.rfft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    return np.stack([spectra.real, spectra.imag], -1) if return_complex is False else spectra


def _invert_stft(spectra: np.ndarray, size: int, *options: Any) -> np.ndarray:
    """Overlap and add the windowed frames, and divide by the sum of the squared windows."""
    defaults: tuple = (None, None, None, True, False, None, None, False)
    hop, window_length, window, center, normalized, _, length, is_complex = options + defaults[len(options) :]
    window, hop, start = _get_frame_window(size, window_length, window), hop or size // 4, size // 2 * center
    frame_count = spectra.shape[-1]
    charge_array([*spectra.shape[:-2], max(frame_count * max(size, hop), length or 0)])
    frames = (np.fft.ifft if is_complex else np.fft.irfft)(spectra.mT, size, norm="ortho" if normalized else None)
    indices = np.arange(frame_count)[:, None] * hop + np.arange(size)
    stop = start + length if length else indices.max() + 1 - start
    signal = np.zeros((*spectra.shape[:-2], max(stop, indices.max() + 1)), frames.dtype)
    np.add.at(signal, (..., indices), frames * window)
    np.add.at(envelope := np.zeros(signal.shape[-1], window.dtype), indices, np.tile(window**2, (frame_count, 1)))
    return (signal / np.where(envelope, envelope, 1))[..., start:stop]


def _create_view(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[SymbolicArray], SymbolicArray]:
    def view(x: SymbolicArray) -> SymbolicArray:
        if x.kind != "c":  # a write applies the view to the indices of the storage
            raise NotImplementedError("as a write to a part of a complex number")
        return fold_constants(function)(x)

    return view


# These take real or complex constants.
COMPLEX_OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"fft_{name}": fold_constants(functools.partial(_compute_transform, name)) for name in _TRANSFORMS},
    **{f"fft_{x}": fold_constants(functools.partial(_compute_frequencies, x)) for x in ("fftfreq", "rfftfreq")},
    "stft": fold_constants(_compute_stft),
    "istft": fold_constants(_invert_stft),
    "complex": fold_elementwise(lambda real, imaginary: real + 1j * imaginary),
    "polar": fold_elementwise(lambda magnitude, angle: magnitude * np.exp(1j * angle)),
    "view_as_complex": fold_constants(lambda x: x[..., 0] + 1j * x[..., 1]),
    "angle": fold_constants(np.angle),
    "conj_physical": conjugate,
}

# On a real tensor most of these are the identity or a transpose.
COMPLEX_VIEWS: dict[str, Callable[..., Any]] = {
    **{name: _create_view(getattr(np, name.lstrip("_"))) for name in ("real", "imag", "conj", "_conj")},
    **dict.fromkeys(("mH", "matrix_H", "adjoint"), _create_view(lambda x: x.mT.conj())),
    "view_as_real": _create_view(lambda x: np.stack([x.real, x.imag], -1)),
}
