"""Read the samples of a height field from a .npy or .png file. NaN marks a sample without data."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from mjx_gauge.errors import InputError

MAX_FILE_SAMPLES = 8192**2
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


def read_npy_samples(path: Path) -> np.ndarray:
    """Return the (x samples, y samples) array of a .npy file. Nothing is unpickled."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy file of numbers: {str(error).rstrip('.')}.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} should hold real numbers, but its dtype is {array.dtype}.")
    shape = tuple(size for size in array.shape if size != 1)
    _validate_shape(path, shape if len(shape) == 2 else array.shape)
    return np.array(array.reshape(shape), np.float64)


def read_png_samples(path: Path) -> np.ndarray:
    """Return the (x samples, y samples) luminance of a PNG file, from 0 to 1. It is a top view, with y upwards."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=["PNG"])
        with image:
            _validate_shape(path, image.size)
            channels, maximum = _decode_png(image, path)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a PNG image: {str(error).rstrip('.')}.") from error
    has_alpha = channels.shape[2] in (2, 4)
    values = channels[..., 0].astype(np.float32)
    if channels.shape[2] >= 3:  # relative to red, so that equal channels give exactly the grey image's values
        values += sum(_LUMA_WEIGHTS[index] * (channels[..., index] - values) for index in (1, 2))
    values /= maximum
    if has_alpha:
        values[channels[..., -1] == 0] = np.nan
    return values[::-1].T


def fill_missing_samples(values: np.ndarray, path: Path) -> np.ndarray:
    """Replace each NaN of `values` with the nearest sample that has data."""
    if np.isinf(values).any():
        raise InputError(f"{path} contains infinity. Mark samples without data as NaN.")
    if not (is_missing := np.isnan(values)).any():
        return values
    if is_missing.all():
        raise InputError(f"{path} has no height data: every sample is NaN, transparent or outside the mesh.")
    from scipy import ndimage

    return values[tuple(ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True))]


def _decode_png(image: Any, path: Path) -> tuple[np.ndarray, int]:
    """Return the (rows, columns, channels) integers of an open PNG `image`, and the value of white."""
    from PIL import Image

    def decode(raw_mode: str) -> np.ndarray:
        with Image.open(path, formats=["PNG"]) as copy:
            copy.tile = [tile._replace(args=raw_mode) for tile in copy.tile]
            return np.asarray(copy)

    # Pillow keeps only the high byte of a 16-bit image with several channels, unless it is given another raw mode.
    match raw_mode := image.tile[0].args:
        case "I;16B":
            return np.asarray(image)[..., None], 65535
        case "LA;16B":
            return decode("RGBA").view(">u2"), 65535
        case "RGB;16B" | "RGBA;16B":
            return decode(raw_mode).astype(np.uint16) << 8 | decode(raw_mode.replace("16B", "16L")), 65535
    return np.asarray(image.convert("RGBA")), 255


def _validate_shape(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2:
        raise InputError(f"{path} should hold a 2-D grid of at least 2 × 2 samples, but its shape is {shape}.")
    if shape[0] * shape[1] > MAX_FILE_SAMPLES:
        raise InputError(f"{path} has {shape[0]:,} × {shape[1]:,} samples, and the limit is {MAX_FILE_SAMPLES:,}.")
