"""The shapes of a terrain file that are height fields, and the defaults that they derive for absent keys."""

import functools
import hashlib
import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_gauge.errors import InputError, reject_unreadable
from mjx_gauge.world.height_field import (
    MIN_SPACING,
    HeightField,
    Interval,
    compute_min_spacing,
    count_samples,
    get_spacing,
    register_height_field,
    resample_grid,
    validate_sample_count,
)
from mjx_gauge.world.height_field_files import fill_missing_samples, read_npy_samples, read_png_samples
from mjx_gauge.world.height_field_generators import generate_rough_ground, generate_stepping_stones
from mjx_gauge.world.height_field_mesh import MESH_SUFFIXES, rasterize_mesh, read_mesh
from mjx_gauge.world.terrain_description import MAX_FENCE, MIN_FIELD_SIZE

MESH_SPACING = 0.025  # [m] by default
MAX_HEIGHT = 100.0  # [m] from the lowest sample to the highest
MAX_ELEVATION = 10.0  # [m] of the lowest sample; a higher field is lowered, since positions are float32
TARGET_HEIGHT = 0.3  # [m] of a derived target above the ground
MAX_TARGET_DISTANCE = 25.0  # [m] from the search spawn to a derived target
_FENCE_CLEARANCE = 1.0  # [m] of a derived spawn or target
_FOOTPRINT_RADIUS = 0.3  # [m] half the side of the square under a spawned robot
_SPAWN_OFFSETS = (0.0, -0.25, 0.25, -0.5, 0.5)  # [m] the candidates for a derived spawn, along x and y
_GRID_READERS = {".npy": read_npy_samples, ".png": read_png_samples}
_RESOLUTION_REMEDY = "Give a larger `resolution` [m]."
FIELD_SUFFIXES = (*_GRID_READERS, *MESH_SUFFIXES)

type Bounds = tuple[Interval, Interval]  # along x and y [m]
type Point = tuple[float, float, float]


class FieldLevel(NamedTuple):
    """The height field of one level."""

    field: HeightField
    scale: float  # [m] for a sample of 1
    z_offset: float  # [m] by which the file's heights were shifted
    fence: Bounds


def resolve_field_file(section: dict[str, Any], directory: Path, location: str) -> dict[str, str]:
    """Locate and hash a height field's file.

    Args:
        section: A validated `heightfield` section. Its `sha256` must match, if it has one.
        directory: What its `file` is relative to.
        location: What messages call the terrain.

    Returns:
        The absolute `file`, and its `sha256`.
    """
    path = Path(section["file"]).expanduser()
    if path.suffix.lower() not in FIELD_SUFFIXES:
        suffixes = ", ".join(FIELD_SUFFIXES)
        raise InputError(f"{location}: heightfield.file should end in one of {suffixes}, but it is {path}.")
    path = (directory / path).absolute()
    with reject_unreadable(path):
        if not path.is_file():
            raise InputError(f"{location}: heightfield.file {path} does not exist or is not a regular file.")
        stat = path.stat()
        digest = _hash_file(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    if section.get("sha256", digest) != digest:
        raise InputError(f"{location}: {path} has changed; its SHA-256 should be {section['sha256']}.")
    return {"file": str(path), "sha256": digest}


def build_field_level(shape: str, section: dict[str, Any], index: int, fence: Bounds | None) -> FieldLevel:
    """Read or generate the height field of one level.

    Args:
        shape: `heightfield`, `rough` or `stones`.
        section: Its validated keys. A `heightfield` has been through `resolve_field_file`.
        index: The level minus 1.
        fence: The terrain's fence, or None for the height field's bounds.

    Returns:
        A height field that covers the fence.
    """
    options = {
        key: value[index] if isinstance(value, tuple) and key not in ("x", "y") else value
        for key, value in section.items()
    }
    scale = options.pop("height", 1.0)
    field, offset, fence = _build_field(shape, tuple(options.items()), max(section.get("height", [1.0])), fence)
    return FieldLevel(field, scale, scale * offset, fence)


def resolve_point(level: FieldLevel, key: str, point: tuple[float, ...] | None) -> Point:
    """Complete a spawn or the target.

    Args:
        level: The height field.
        key: `search_spawn`, `quality_spawn` or `target`.
        point: As given: None, x and y, or x, y and z [m]. It lies within the fence.

    Returns:
        x, y and z [m]; world frame. A spawn is never below the ground under the robot.
    """
    x, y, *given_z = point or _derive_position(level.field, level.fence, key)
    if key == "target":
        ground = level.scale * float(level.field.get_window((x, x), (y, y)).max())
        return x, y, given_z[0] + level.z_offset if given_z else ground + TARGET_HEIGHT
    ground = level.scale * float(_get_footprint(level.field, x, y).max())
    return x, y, max([ground, *(z + level.z_offset for z in given_z)])


@functools.lru_cache(maxsize=64)
def _derive_position(field: HeightField, fence: Bounds, key: str) -> tuple[float, float]:
    """Return x and y of a point of a crossing along x. A spawn moves to the flattest ground nearby."""
    (x_min, x_max), (y_min, y_max) = fence
    clearance, y = min(_FENCE_CLEARANCE, (x_max - x_min) / 4), (y_min + y_max) / 2
    if key == "target":
        return min(x_max - clearance, x_min + clearance + MAX_TARGET_DISTANCE), y
    x = x_min + clearance if key == "search_spawn" else (x_min + x_max) / 2
    offsets = sorted(itertools.product(_SPAWN_OFFSETS, repeat=2), key=lambda offset: math.hypot(*offset))
    candidates = [
        (x + dx, y + dy)
        for dx, dy in offsets
        if min(x + dx - x_min, x_max - x - dx, y + dy - y_min, y_max - y - dy) >= _FENCE_CLEARANCE / 2
    ]
    reliefs = [np.ptp(_get_footprint(field, *candidate)) for candidate in candidates]
    # The nearest candidate that is almost as flat as the flattest, so that a uniform slope moves nothing.
    return next((xy for xy, relief in zip(candidates, reliefs, strict=True) if relief <= 1.5 * min(reliefs)), (x, y))


def _get_footprint(field: HeightField, x: float, y: float) -> np.ndarray:
    return field.get_window(*((centre - _FOOTPRINT_RADIUS, centre + _FOOTPRINT_RADIUS) for centre in (x, y)))


@functools.lru_cache(maxsize=64)
def _hash_file(path: Path, stat_key: tuple) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=64)
def _build_field(shape: str, items: tuple, max_scale: float, fence: Bounds | None) -> tuple[HeightField, float, Bounds]:
    """Return the height field, the offset that was added to its samples, and the fence."""
    options: dict[str, Any] = dict(items)
    if shape == "heightfield":
        path = Path(options["file"])
        read_file = _read_mesh_file if path.suffix.lower() in MESH_SUFFIXES else _read_grid_file
        values, bounds = read_file(path, options)
    else:
        generate: Any = generate_rough_ground if shape == "rough" else generate_stepping_stones
        values, bounds = generate(**options), (options["x"], options["y"])
    lowest, highest = float(values.min()), float(values.max())
    if (relief := (highest - lowest) * max_scale) > MAX_HEIGHT:
        raise InputError(
            f"{shape} spans {relief:g} m vertically, and the limit is {MAX_HEIGHT:g} m. Its values, from {lowest:g} to "
            f"{highest:g}, are multiplied by `height`. Mark samples without data as NaN."
        )
    offset = 0.0 if 0 <= lowest * max_scale <= MAX_ELEVATION else -lowest
    return _pad_to_fence(values + offset, bounds, fence or bounds), offset, fence or bounds


def _read_grid_file(path: Path, options: dict[str, Any]) -> tuple[np.ndarray, Bounds]:
    """Return the finite samples (x samples, y samples) of a .npy or .png file, and their extent."""
    if missing := [key for key in ("x", "y") if key not in options]:
        raise InputError(f"heightfield lacks {', '.join(missing)}, the extent of {path.name} [m].")
    if unused := [key for key in ("up", "scale") if key in options]:
        raise InputError(f"heightfield.{unused[0]} applies only to a mesh, not to {path.name}.")
    bounds, values = (options["x"], options["y"]), _GRID_READERS[path.suffix.lower()](path)
    max_shape = [count_samples(interval, options.get("resolution", MIN_SPACING)) for interval in bounds]
    shape = tuple(map(min, max_shape, values.shape))
    validate_sample_count(shape, str(path), _RESOLUTION_REMEDY)
    return resample_grid(fill_missing_samples(values, path), shape), bounds


def _read_mesh_file(path: Path, options: dict[str, Any]) -> tuple[np.ndarray, Bounds]:
    """As `_read_grid_file`, for the top surface of a mesh."""
    mesh = read_mesh(path, options.get("up"))
    mesh = mesh._replace(vertices=mesh.vertices * options.get("scale", 1.0))
    low, high = mesh.vertices.min(axis=0).tolist(), mesh.vertices.max(axis=0).tolist()
    bounds = options.get("x", (low[0], high[0])), options.get("y", (low[1], high[1]))
    for axis, (start, stop) in zip("xy", bounds, strict=True):
        if max(-start, stop) > MAX_FENCE or stop - start < MIN_FIELD_SIZE:
            raise InputError(
                f"{path} spans {axis} from {start:g} to {stop:g} m; it should be at least {MIN_FIELD_SIZE:g} m long "
                f"and within {MAX_FENCE:g} m of the origin. Give `scale` [m per unit], or position it with `x` and `y`."
            )
    resolution = options.get("resolution", max(MESH_SPACING, compute_min_spacing(*bounds)))
    shape = count_samples(bounds[0], resolution), count_samples(bounds[1], resolution)
    validate_sample_count(shape, str(path), _RESOLUTION_REMEDY)
    return fill_missing_samples(rasterize_mesh(mesh, shape), path), bounds


def _pad_to_fence(values: np.ndarray, bounds: Bounds, fence: Bounds) -> HeightField:
    """Extend a grid with samples of 0 until it covers `fence`."""
    padding, padded_bounds = [], []
    for (start, stop), (low, high), spacing in zip(bounds, fence, get_spacing(values.shape, *bounds), strict=True):
        before, after = (max(math.ceil(length / spacing - 1e-6), 0) for length in (start - low, high - stop))
        padding.append((before, after))
        padded_bounds.append((start - before * spacing, stop + after * spacing))
    shape = tuple(size + sum(widths) for size, widths in zip(values.shape, padding, strict=True))
    validate_sample_count(shape, "The area within fence", "Give a smaller fence, or none.")
    return register_height_field(np.pad(values, padding), *padded_bounds)
