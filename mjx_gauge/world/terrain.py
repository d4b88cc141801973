"""Terrains as data: a shape at each level, and where episodes on it start and end."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error, prefix_errors
from mjx_gauge.files import DATA_DIRECTORY, read_yaml
from mjx_gauge.validation import validate_choice, validate_schema
from mjx_gauge.world.height_field import (
    MIN_SPACING,
    HeightField,
    compute_min_spacing,
    count_samples,
    get_height_field,
    register_height_field,
)
from mjx_gauge.world.height_field_generators import generate_wave
from mjx_gauge.world.terrain_description import FIELD_SHAPES, LEVELS, MAX_TIME_LIMIT, SHAPES, TerrainDescription
from mjx_gauge.world.terrain_field import FIELD_SUFFIXES, Bounds, build_field_level, resolve_field_file, resolve_point

TERRAINS = ("flat", "wave", "slope_fd", "slope_bd", "stairs_fd", "stairs_bd", "obstacle")  # the default benchmark
BUILTIN_TERRAINS = (*TERRAINS, "rough", "gaps", "stepping_stones", "stairs_down")
FAR_DISTANCE = 1000.0  # [m] from the origin to the walls of a terrain without a fence
# [m] A shorter wave becomes a height field, since the kernel collides an analytic one as its tangent planes.
MIN_ANALYTIC_WAVELENGTH = 1.0
_MIN_SAMPLES_PER_WAVELENGTH = 4
_MIN_CURVATURE_RADIUS = 0.1  # [m] of a short wave that stays analytic: several times the radius of a foot
DEFAULT_MAX_YAW_RATE = 1.5  # [rad/s]
DEFAULT_SPEED = 0.8  # [m/s] on a height field
# A height field's default time limit is _TIME_MARGIN [s] plus _TIME_FACTOR times the duration of a walk to the target.
_TIME_MARGIN, _TIME_FACTOR = 5.0, 2.5
_POINT_KEYS = ("search_spawn", "quality_spawn", "target")

Point = tuple[float, float, float]


class TerrainParams(NamedTuple):
    """The ground at one level, in metres in the world frame. Floats here; (num_envs,) arrays in an engine.

    The plane z = 0 is always present. Block k spans x from `block_start + k block_pitch` for `block_length`, has its
    top at `block_height + k block_rise`, and is unbounded in y. Stairs have a positive `block_rise`.
    """

    ramp_start: Any = 0.0
    ramp_gradient: Any = 0.0
    wave_amplitude: Any = 0.0
    wave_number_x: Any = 0.0  # [rad/m]
    wave_number_y: Any = 0.0  # [rad/m]
    block_start: Any = FAR_DISTANCE
    block_pitch: Any = 1.0
    block_length: Any = 1.0
    block_height: Any = 0.0
    block_rise: Any = 0.0
    block_count: Any = 0.0
    x_min: Any = -FAR_DISTANCE
    x_max: Any = FAR_DISTANCE
    y_min: Any = -FAR_DISTANCE
    y_max: Any = FAR_DISTANCE
    field_id: Any = 0.0  # a `HeightField.id`, or 0 for none
    field_scale: Any = 0.0  # the height of a sample of 1

    @property
    def grid(self) -> Any:
        """None. In the result of `height_table.bind_height_table`, the `HeightGrid` of `field_id`."""
        return None


class TerrainLevel(NamedTuple):
    """One level of a terrain. Points are in the world frame [m]; the robot's spawn height is added to spawns."""

    surface: TerrainParams
    search_spawn: Point
    quality_spawn: Point
    target: Point


@dataclasses.dataclass(frozen=True)
class Terrain:
    """A terrain and its levels."""

    name: str
    levels: tuple[TerrainLevel, ...]  # one per level; a single one if nothing depends on the level
    backward: bool  # the robot starts with a yaw of 180 degrees and walks to the target backwards
    speed: float  # [m/s] towards the target
    time_limit: float  # [s] to reach the target
    max_yaw_rate: float  # [rad/s]
    description: dict[str, Any] = dataclasses.field(compare=False, repr=False)  # the file's content
    heading: float = 0.0  # [rad] the direction of travel at the spawns, from x towards y
    # A reference, so that unpickling a terrain registers its height fields.
    height_fields: tuple[HeightField, ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def spawn_yaw(self) -> float:
        """The robot's yaw [rad] at the spawns."""
        return self.heading + math.pi * self.backward

    @property
    def has_levels(self) -> bool:
        return len(self.levels) > 1

    def course(self, level: int | None) -> TerrainLevel:
        """Select one level.

        Args:
            level: From 1 to 10. A terrain without levels also takes None.

        Returns:
            The level's surface, spawns and target.
        """
        if level is not None and level not in range(1, LEVELS + 1):
            raise InputError(f"Level {level} is outside 1 to {LEVELS}.")
        if not self.has_levels:
            return self.levels[0]
        if level is None:
            raise InputError(f"Terrain {self.name!r} needs a level from 1 to {LEVELS}.")
        return self.levels[int(level) - 1]

    @classmethod
    def from_description(cls, name: str, description: dict[str, Any], path: Path | None = None) -> "Terrain":
        """Validate the content of a terrain file.

        Args:
            name: The terrain's.
            description: The content.
            path: The file, which a height field's file is relative to.

        Returns:
            The terrain.
        """
        location = str(path or f"Terrain {name!r}")
        if "like" in description:
            overrides = dict(description)
            description = _load_builtin(validate_choice(overrides.pop("like"), "terrain", BUILTIN_TERRAINS)).description
            description = description | overrides
        parsed = cast(dict[str, Any], validate_schema(description, location, TerrainDescription))
        shape = _get_shape(parsed, location)
        if shape == "heightfield":
            source = resolve_field_file(parsed[shape], path.parent if path else Path(), location)
            parsed[shape] |= source
            description = description | {shape: description[shape] | source}
        levels = tuple(_build_level(parsed, shape, index, location) for index in range(LEVELS))
        if shape in FIELD_SHAPES:
            parsed = _derive_defaults(parsed, levels) | parsed
        return cls(
            name=name,
            levels=levels if len(set(levels)) > 1 else levels[:1],
            backward=parsed.get("backward", False),
            speed=parsed["speed"],
            time_limit=parsed["time_limit"],
            max_yaw_rate=parsed.get("max_yaw_rate", DEFAULT_MAX_YAW_RATE),
            description=description,
            heading=parsed.get("heading", 0.0),
            height_fields=tuple(map(get_height_field, {level.surface.field_id for level in levels} - {0})),
        )


def load_terrain(terrain: str | Path | Terrain) -> Terrain:
    """Load a terrain.

    Args:
        terrain: A built-in name, the path of a terrain file, or a Terrain, which is returned unchanged.

    Returns:
        The terrain with all its levels.
    """
    if isinstance(terrain, Terrain):
        return terrain
    if not isinstance(terrain, str | Path):
        raise InputError(f"A terrain is a name or the path of a terrain file, not {terrain!r}.")
    if terrain in BUILTIN_TERRAINS:
        return _load_builtin(str(terrain))
    path = Path(terrain)
    if path.suffix.lower() not in (".yaml", ".yml"):
        if path.suffix.lower() in FIELD_SUFFIXES:
            raise InputError(
                f"{path} is not a terrain file. Name it in a .yaml file, with its extent and height in metres: "
                f"heightfield: {{file: {path.name}, x: [0, 10], y: [-3, 3], height: 1}}"
            )
        raise make_unknown_name_error("terrain", str(terrain), BUILTIN_TERRAINS)
    if path.stem in (*TERRAINS, "benchmark"):
        raise InputError(f"Rename {path}: its scores would be mistaken for those of the built-in {path.stem!r}.")
    return Terrain.from_description(path.stem, read_yaml(path), path)


def is_builtin_terrain(entry: dict[str, Any]) -> bool:
    """Compare a stored terrain with the built-in one of its name.

    Args:
        entry: A description with its `name`, as a suite stores it.

    Returns:
        Whether there is one, and it is equal.
    """
    name = entry["name"]
    return name in BUILTIN_TERRAINS and entry == {"name": name, **_read_builtin(name)}


def remove_file_path(entry: Any) -> Any:
    """Make a stored terrain comparable between directories.

    Args:
        entry: As a suite stores it.

    Returns:
        `entry` without the path of its height field, which its `sha256` identifies.
    """
    if not isinstance(entry, dict) or not isinstance(section := entry.get("heightfield"), dict):
        return entry
    return entry | {"heightfield": {key: value for key, value in section.items() if key != "file"}}


def _read_builtin(name: str) -> dict[str, Any]:
    return read_yaml(DATA_DIRECTORY / "terrains" / f"{name}.yaml")


@functools.cache
def _load_builtin(name: str) -> Terrain:
    return Terrain.from_description(name, _read_builtin(name))


def _get_shape(description: dict[str, Any], location: str) -> str | None:
    """Return the shape of a validated description, after checking that it has the keys that this shape requires."""
    shapes = [shape for shape in SHAPES if shape in description]
    if len(shapes) > 1:
        raise InputError(f"{location} has both {shapes[0]} and {shapes[1]}; a terrain has one shape.")
    if shapes and shapes[0] in FIELD_SHAPES:
        return shapes[0]
    if missing := [key for key in (*_POINT_KEYS, "speed", "time_limit") if key not in description]:
        raise InputError(f"{location} lacks {', '.join(missing)}.")
    if shapes and "fence" not in description:
        raise InputError(f"{location} lacks fence, which bounds its {shapes[0]}.")
    for key in _POINT_KEYS:
        if len(description[key]) != 3:
            raise InputError(f"{location}: {key} should be a list of 3 values; only a height field derives z.")
    return shapes[0] if shapes else None


def _build_level(description: dict[str, Any], shape: str | None, index: int, location: str) -> TerrainLevel:
    """Build the level `index + 1` of a validated description."""
    params, field_level = TerrainParams(), None
    fence: Any = description.get("fence")
    if fence:
        fence = tuple((low[index], high[index]) for low, high in (fence["x"], fence["y"]))
        if any(low >= high for low, high in fence):
            raise InputError(f"{location}: fence.x and fence.y should increase, but at level {index + 1} are {fence}.")
    with prefix_errors(location):
        if shape in FIELD_SHAPES:
            field_level = build_field_level(shape, description[shape], index, fence)
            params = TerrainParams(field_id=float(field_level.field.id), field_scale=field_level.scale)
            fence = field_level.fence
        elif shape:
            params = _build_params(shape, {key: values[index] for key, values in description[shape].items()}, fence)
    if fence:
        (x_min, x_max), (y_min, y_max) = fence
        params = params._replace(x_min=x_min, x_max=x_max, y_min=y_min, y_max=y_max)
    points: dict[str, Any] = {
        key: tuple(values[index] for values in description[key]) for key in _POINT_KEYS if key in description
    }
    for key, (x, y, *_) in points.items():
        if not (params.x_min < x < params.x_max and params.y_min < y < params.y_max):
            raise InputError(f"{location}: {key} lies outside the fence at level {index + 1}: x = {x:g}, y = {y:g}.")
    if field_level:
        points = {key: resolve_point(field_level, key, points.get(key)) for key in _POINT_KEYS}
    return TerrainLevel(params, **points)


def _derive_defaults(description: dict[str, Any], levels: tuple[TerrainLevel, ...]) -> dict[str, float]:
    """Return the defaults of a height field's `speed`, `time_limit` and `heading`."""
    speed = description.get("speed", DEFAULT_SPEED)
    distance = max(math.dist(level.search_spawn, level.target) for level in levels)
    (start_x, start_y, _), (end_x, end_y, _) = levels[0].search_spawn, levels[0].target
    return {
        "speed": speed,
        "time_limit": min(math.ceil(_TIME_MARGIN + _TIME_FACTOR * distance / speed), MAX_TIME_LIMIT),
        "heading": math.atan2(end_y - start_y, end_x - start_x),
    }


def _build_wave(amplitude: float, length_x: float, length_y: float, fence: Bounds) -> TerrainParams:
    """Return a height field if the wave is short and a grid over `fence` can resolve it, or else the analytic shape."""
    wave_numbers, spacing = (math.tau / length_x, math.tau / length_y), compute_min_spacing(*fence)
    length, min_length = min(length_x, length_y), _MIN_SAMPLES_PER_WAVELENGTH * spacing
    if min_length <= length < MIN_ANALYTIC_WAVELENGTH:
        x, y = (np.linspace(*interval, count_samples(interval, spacing)) for interval in fence)
        field = register_height_field(generate_wave(x, y, *wave_numbers), *fence)
        return TerrainParams(field_id=float(field.id), field_scale=amplitude)
    max_amplitude = 1 / (_MIN_CURVATURE_RADIUS * max(wave_numbers) ** 2)
    if length < min(min_length, MIN_ANALYTIC_WAVELENGTH) and amplitude > max_amplitude:
        raise InputError(
            f"wave has a length of {length:g} m, and its fence allows {min_length:.3g} m or more. Give a "
            f"longer wave, {'a smaller fence, ' * (spacing > MIN_SPACING)}or an amplitude below {max_amplitude:.2g} m."
        )
    return TerrainParams(wave_amplitude=amplitude, wave_number_x=wave_numbers[0], wave_number_y=wave_numbers[1])


def _build_params(shape: str, size: dict[str, float], fence: Bounds) -> TerrainParams:
    if shape == "ramp":
        return TerrainParams(ramp_start=size["from_x"], ramp_gradient=size["gradient"])
    if shape == "wave":
        return _build_wave(size["amplitude"], size["length_x"], size["length_y"], fence)
    blocks = TerrainParams(block_start=size["from_x"], block_count=size["count"])
    if shape == "steps":
        rise = size["rise"]
        return blocks._replace(block_pitch=size["run"], block_length=FAR_DISTANCE, block_height=rise, block_rise=rise)
    pitch = size["length"] + size["gap"]
    return blocks._replace(block_pitch=pitch, block_length=size["length"], block_height=size["height"])
