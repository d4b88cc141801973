"""ATen's convolutions, pooling and resizing. Each takes its operation's arguments in order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mjx_gauge.policy.network import functions as f
from mjx_gauge.policy.network import indexing, layers
from mjx_gauge.policy.network.aten_arrays import ARRAY_OPERATORS
from mjx_gauge.policy.network.aten_constants import fold_constants, import_scipy_function
from mjx_gauge.policy.network.aten_layers import validate_shape
from mjx_gauge.policy.network.limits import charge_array, charge_work
from mjx_gauge.policy.network.symbolic import SymbolicArray, create_full, make_constant, make_unsupported, stack

_FILTER_RADII = {"linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2, "lanczos": 3}  # [input elements]
_MODES = ("nearest", "nearest-exact", *_FILTER_RADII)


def _expand_sizes(sizes: int | Sequence[int], rank: int) -> list[int]:
    return np.broadcast_to(sizes, rank).tolist()


def _resolve_window(x: SymbolicArray, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> layers.Window:
    rank = len(kernel)
    stride, dilation = _expand_sizes(stride, rank), _expand_sizes(dilation, rank)
    spans = [gap * (size - 1) for size, gap in zip(kernel, dilation, strict=True)]
    if padding == "same":
        widths = [(span // 2, span - span // 2) for span in spans]
    else:
        widths = [(width, width) for width in _expand_sizes(0 if padding == "valid" else padding, rank)]
    if x.ndim not in (rank + 1, rank + 2) or min(*kernel, *stride, *dilation) < 1:
        raise ValueError(f"a kernel of size {list(kernel)} does not apply to the shape {list(x.shape)}")
    if any(size + sum(pair) <= span for size, pair, span in zip(x.shape[-rank:], widths, spans, strict=True)):
        raise ValueError(f"a kernel of size {list(kernel)} is larger than the input of shape {list(x.shape)}")
    charge_array(kernel)
    charge_work(math.prod(kernel))
    return layers.Window(kernel, stride, widths, dilation)


def _convolve(
    x: SymbolicArray,
    weight: SymbolicArray,
    bias: SymbolicArray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> SymbolicArray:
    window = _resolve_window(x, weight.shape[2:], stride, padding, dilation)
    batched = x if x.ndim == weight.ndim else x.unsqueeze(0)
    validate_shape("channel count", batched.shape[1:2], [weight.shape[1] * int(groups)])
    result = layers.convolution(batched, weight, bias, window, groups)
    return result if batched is x else result[0]


def _convolve_transposed(
    x: SymbolicArray,
    weight: SymbolicArray,
    bias: SymbolicArray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> SymbolicArray:
    """Return a convolution, by the flipped kernel, of `x` with `stride` - 1 zeros between its elements."""
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    options = (_expand_sizes(sizes, rank) for sizes in (stride, padding, output_padding, dilation))
    for axis, (size, step, crop, extra, gap) in enumerate(zip(kernel, *options, strict=True), x.ndim - rank):
        spread = x.unsqueeze(axis + 1)
        spread = indexing.pad(spread, [(0, 0)] * (axis + 1) + [(0, step - 1)])
        spread = spread.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
        margin = gap * (size - 1) - crop
        x = indexing.pad(spread, [(0, 0)] * axis + [(margin, margin + extra - (step - 1))])
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swap_axes(1, 2)
    flipped = ARRAY_OPERATORS["flip"](grouped, range(-rank, 0)).reshape(-1, weight.shape[0] // groups, *kernel)
    return _convolve(x, flipped, bias, 1, 0, dilation, groups)


def _convolve_time_first(x: SymbolicArray, weight: SymbolicArray, bias: SymbolicArray, pad: int = 0) -> SymbolicArray:
    """`x` is (time, batch, in), and `weight` is (kernel, in, out)."""
    return _convolve(x.transpose(1, 2, 0), weight.transpose(2, 1, 0), bias, 1, pad).transpose(2, 0, 1)


def _convolve_general(
    x: SymbolicArray, weight: SymbolicArray, bias: SymbolicArray | None, *options: Any
) -> SymbolicArray:
    stride, padding, dilation, is_transposed, output_padding, groups = options[:6]
    validate_shape("rank", [x.ndim], [weight.ndim])
    if is_transposed:
        return _convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(x, weight, bias, stride, padding, dilation, groups)


def _pool(
    op: str,
    rank: int,
    x: SymbolicArray,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> SymbolicArray:
    """Return the "max" of each window, or its "mean" with zeros for padding."""
    options = [_expand_sizes(sizes, rank) for sizes in (kernel, stride or kernel, padding, dilation)]
    if ceil_mode:  # further padding lets a last, partial window start within the input
        widths = [(0, 0)] * (x.ndim - rank)
        for length, size, step, width, gap in zip(x.shape[-rank:], *options, strict=True):
            slack = length + 2 * width - gap * (size - 1) - 1
            widths.append((0, -slack % step if slack + -slack % step < length + width else 0))
        x = indexing.pad(x, widths, -math.inf if op == "max" else 0.0)
    return layers.pool(op, x, _resolve_window(x, *options))


def _pool_mean(
    rank: int,
    x: SymbolicArray,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> SymbolicArray:
    if x.kind == "i":  # torch truncates the quotient; the factor keeps an exact one from rounding down
        mean = _pool_mean(rank, x.cast("f"), kernel, stride, padding, ceil_mode, count_include_pad, divisor)
        return (mean * (1 + 1e-6)).cast("i")
    mean = _pool("mean", rank, x, kernel, stride, padding, 1, ceil_mode)
    if divisor:
        return mean * (math.prod(_expand_sizes(kernel, rank)) / divisor)
    if count_include_pad and not ceil_mode:
        return mean
    # Divide by the fraction of each window that counts. The padding that ceil_mode adds never does.
    ones = create_full(x.shape, 1.0)
    if count_include_pad:
        widths = [(0, 0)] * (x.ndim - rank) + [(width, width) for width in _expand_sizes(padding, rank)]
        ones, padding = indexing.pad(ones, widths, 1.0), 0
    return mean / _pool("mean", rank, ones, kernel, stride, padding, 1, ceil_mode)[tuple(map(slice, mean.shape))]


def _pool_adaptive(op: str, rank: int, x: SymbolicArray, sizes: Any) -> SymbolicArray:
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"pooling over {rank} axes does not apply to the shape {list(x.shape)}")
    for axis, count in enumerate(_expand_sizes(sizes, rank), x.ndim - rank):
        size = x.shape[axis]
        spans = (slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count))
        x = stack([f.reduce(op, indexing.index_along_axis(x, axis, span), axis) for span in spans], axis)
    return x


def _interpolate(
    x: SymbolicArray,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> SymbolicArray:
    """Resize the axes after the batch and the channels. A `scale_factor` also sets the sampling positions."""
    rank = x.ndim - 2
    if rank < 1 or not (size or scale_factor):
        raise ValueError(f"the shape {list(x.shape)} has no axes to resize")
    factors = _expand_sizes(scale_factor, rank)
    sizes = _expand_sizes(size, rank) if size else [int(n * k) for n, k in zip(x.shape[2:], factors, strict=True)]
    if mode == "area":
        return _pool_adaptive("mean", rank, x, sizes)
    if mode not in _MODES:
        raise NotImplementedError(f"in the mode {mode}")
    for axis, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        charge_array([count])
        length, indices = x.shape[axis], np.arange(count, dtype=np.float32)
        step = np.float32(length / count if recompute_scale_factor or not factor else 1 / factor)
        if mode.startswith("nearest"):
            positions = (indices + 0.5 * (mode == "nearest-exact")) * step
            x = indexing.take(x, make_constant(np.minimum(positions, length - 1).astype(int)), axis)
            continue
        step = np.float32((length - 1) / (count - 1) if count > 1 else 0) if align_corners else step
        positions = indices * step if align_corners and not antialias else (indices + 0.5) * step - 0.5
        taps, weights = _compute_taps(positions, length, mode, max(step, 1) if antialias else None)
        samples = indexing.take(x, make_constant(taps), axis)
        x = f.reduce("sum", samples * make_constant(weights.reshape(*taps.shape, *(1,) * (x.ndim - axis - 1))), axis)
    return x


def _compute_cubic_kernel(distance: np.ndarray, slope: float) -> np.ndarray:
    """Keys' kernel, with `slope` at a `distance` of 1."""
    inner = ((slope + 2) * distance - slope - 3) * distance**2 + 1
    return np.where(distance < 1, inner, slope * (distance - 1) * np.minimum(distance - 2, 0) ** 2)


def _compute_taps(positions: np.ndarray, length: int, mode: str, width: float | None) -> tuple:
    """Return (taps, positions) the indices and weights of an interpolation. `width` widens it, for antialiasing."""
    radius = math.ceil(_FILTER_RADII[mode] * (width or 1))
    charge_array([2 * radius, len(positions)])
    taps = np.floor(positions).astype(int) + np.arange(1 - radius, radius + 1)[:, None]
    distance = np.abs(positions - taps) / (width or 1)
    if mode == "bicubic":
        weights = _compute_cubic_kernel(distance, -0.5 if width else -0.75)
    elif mode == "lanczos":
        weights = np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)
    else:
        weights = np.maximum(1 - distance, 0)
    if width:  # it drops the taps outside the array, where plain interpolation repeats the edge
        weights *= (taps >= 0) & (taps < length)
    return taps.clip(0, length - 1), weights / weights.sum(0)


def _resize_by_coverage(x: SymbolicArray, size: Any, factors: Any = None) -> SymbolicArray:
    """Weight each pixel by its overlap with the new one. Unless both axes shrink, only two pixels on each count."""
    lengths = np.array(x.shape[2:])
    counts, steps = (size, lengths / size) if size else ((lengths * factors).astype(int), 1 / np.array(factors))
    for count, length, step in zip(counts, lengths, steps, strict=True):
        charge_array([int(count), int(length)])
        starts, pixels = np.arange(count) * step, np.arange(length)[:, None]
        weights = (np.minimum(starts + step, pixels + 1) - np.maximum(starts, pixels)).clip(0)
        if steps.min() < 1:
            fraction = (np.arange(count) + 1 - (np.floor(starts) + 1) / step).clip(0) % 1
            weights = (1 - np.abs(np.minimum(np.floor(starts) + fraction, length - 1) - pixels)).clip(0)
        x = layers.matmul(x.swap_axes(), make_constant(weights / weights.sum(0)))
    return x


def _upsample(mode: str, x: SymbolicArray, size: Any, *options: Any, antialias: bool = False) -> SymbolicArray:
    """One overload takes a list of scale factors, the other one factor for each axis."""
    align_corners, *factors = (None, *options) if mode.startswith("nearest") else options
    scale_factor = factors[0] if factors and isinstance(factors[0], list) else factors
    return _interpolate(x, size, scale_factor or None, mode, align_corners, antialias=antialias)


def _add_maximum_indices(rank: int, pool: Callable[..., SymbolicArray], x: SymbolicArray, *args: Any) -> tuple:
    """Return `pool(x, *args)`, and for a constant the flat index of each maximum, found by pooling the sort order."""
    maxima = pool(x, *args)
    if not x.is_constant or x.size > 2**24:  # float32 has to hold each index
        return maxima, make_unsupported("the indices of max pooling", maxima.sample)
    order = np.argsort(-x.sample, axis=None, stable=True)
    best = -pool(make_constant(-np.argsort(order).reshape(x.shape).astype(float)), *args).sample
    return maxima, make_constant(order[best.astype(int)] % math.prod(x.shape[-rank:]))


def _pool_fractionally(x: SymbolicArray, kernel: Any, sizes: Any, samples: SymbolicArray) -> SymbolicArray:
    """`samples` is (batch, channels, axes), from 0 to 1, and offsets the windows. In 2D its last axis comes first."""
    rank, take = len(sizes), ARRAY_OPERATORS["take_along_dim"]
    offsets = samples.get_constant()[..., :: -1 if rank == 2 else 1].reshape(*x.shape[:-rank], *(1,) * rank, rank)
    for axis, (width, count) in enumerate(zip(kernel, sizes, strict=True), -rank):
        charge_array([x.size, count])
        indices, last = np.arange(count, dtype=np.float32).reshape(-1, *(1,) * (-axis - 1)), x.shape[axis] - width
        offset, step = offsets[..., axis], np.float32(last / max(count - 1, 1))
        starts = np.where(indices < count - 1, np.trunc((indices + offset) * step) - np.trunc(offset * step), last)
        x = functools.reduce(f.maximum, (take(x, make_constant(starts.astype(int) + i), axis) for i in range(width)))
    return x


def _unpool(x: SymbolicArray, indices: SymbolicArray, sizes: Sequence[int], *_: Any) -> SymbolicArray:
    channels = x.shape[: -len(sizes)]
    zeros = create_full((*channels, math.prod(sizes)), 0.0)
    result = ARRAY_OPERATORS["scatter"](zeros, -1, indices.reshape(*channels, -1), x.reshape(*channels, -1))
    return result.reshape(*channels, *sizes)


def _extract_patches(x: SymbolicArray, kernel: Any, dilation: Any, padding: Any, stride: Any) -> SymbolicArray:
    """Return (..., channels * taps, windows) for `x` (..., channels, height, width)."""
    taps = stack(layers.extract_windows(x, _resolve_window(x, _expand_sizes(kernel, 2), stride, padding, dilation)), -3)
    return taps.reshape(*x.shape[:-3], -1, math.prod(taps.shape[-2:]))


def _add_patches(patches: SymbolicArray, sizes: Any, kernel: Any, *options: Any) -> SymbolicArray:
    """The transpose of `_extract_patches`."""
    shape = (*patches.shape[:-2], patches.shape[-2] // math.prod(_expand_sizes(kernel, 2)), *_expand_sizes(sizes, 2))
    indices = _extract_patches(indexing.create_flat_indices(shape) + 1, kernel, *options)  # 0 is padding
    return ARRAY_OPERATORS["put"](create_full([math.prod(shape) + 1], 0.0), indices, patches, True)[1:].reshape(*shape)


def _sample_grid(x: np.ndarray, grid: np.ndarray, mode: int, padding_mode: int, align_corners: bool) -> np.ndarray:
    """`x` is (batch, channels, *size). `grid` is (batch, *output size, axes), from -1 to 1, last axis first."""
    if x.ndim not in (4, 5) or grid.ndim != x.ndim:
        raise ValueError(f"an input of rank {x.ndim} cannot be sampled on a grid of rank {grid.ndim}")
    charge_array([x.shape[1], 8, *grid.shape])
    charge_work(20 * x.shape[0] * x.shape[1] * (64 if mode == 2 else 1))
    sizes, unit = np.array(x.shape[2:]), (grid[..., ::-1] + 1) / 2
    positions = unit * (sizes - 1) if align_corners else unit * sizes - 0.5
    boundary = ("grid-constant", "nearest", "mirror" if align_corners else "reflect")[padding_mode]
    interpolate = functools.partial(import_scipy_function("ndimage.map_coordinates"), order=1, mode=boundary)

    def sample(points: np.ndarray) -> np.ndarray:
        pairs = zip(x, np.moveaxis(points, -1, 1), strict=True)
        return np.array([[interpolate(image, coordinates) for image in images] for images, coordinates in pairs])

    if mode != 2:
        return sample(np.rint(positions) if mode else positions)
    taps = (np.floor(positions) + offset - 1 for offset in np.ndindex(*[4] * len(sizes)))  # bicubic
    return sum(sample(tap) * _compute_cubic_kernel(np.abs(positions - tap), -0.75).prod(-1)[:, None] for tap in taps)


def _create_affine_grid(theta: SymbolicArray, shape: Sequence[int], align_corners: bool) -> SymbolicArray:
    charge_array([len(shape), *shape[2:]])
    axes = [np.linspace(-1, 1, size) * (size > 1 if align_corners else 1 - 1 / size) for size in shape[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(shape[2:])], -1)
    return layers.einsum("nij,...j->n...i", [theta, make_constant(points)])


def _create_pooling_operators(rank: int) -> dict[str, Callable[..., Any]]:
    pool_maximum, pool_adaptive = (functools.partial(pool, "max", rank) for pool in (_pool, _pool_adaptive))
    return {
        f"max_pool{rank}d": pool_maximum,
        f"max_pool{rank}d_with_indices": functools.partial(_add_maximum_indices, rank, pool_maximum),
        f"fractional_max_pool{rank}d": functools.partial(_add_maximum_indices, rank, _pool_fractionally),
        f"avg_pool{rank}d": functools.partial(_pool_mean, rank),
        f"adaptive_max_pool{rank}d": functools.partial(_add_maximum_indices, rank, pool_adaptive),
        f"adaptive_avg_pool{rank}d": functools.partial(_pool_adaptive, "mean", rank),
        f"_adaptive_avg_pool{rank}d": functools.partial(_pool_adaptive, "mean", rank),
    }


SPATIAL_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "_convolution_mode"), _convolve),
    **{f"conv_transpose{rank}d": _convolve_transposed for rank in (1, 2, 3)},
    **dict.fromkeys(("convolution", "_convolution"), _convolve_general),
    **{name: function for rank in (1, 2, 3) for name, function in _create_pooling_operators(rank).items()},
    "conv_tbc": _convolve_time_first,
    "im2col": _extract_patches,
    "col2im": _add_patches,
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _unpool),
    **dict.fromkeys(("grid_sampler", "grid_sampler_2d", "grid_sampler_3d"), fold_constants(_sample_grid)),
    "affine_grid_generator": _create_affine_grid,
    "__interpolate": _interpolate,
    "_upsample_inter_area2d": _resize_by_coverage,
    **{f"_upsample_{mode}2d_aa": functools.partial(_upsample, mode, antialias=True) for mode in _FILTER_RADII},
    **{f"upsample_{mode}{rank}d": functools.partial(_upsample, mode) for mode in _MODES for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": functools.partial(_upsample, "nearest-exact") for rank in (1, 2, 3)},
}
