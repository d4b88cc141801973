"""What to evaluate: the grid of cells, the seeds and the protocol."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.formatting import round_significant
from mjx_gauge.validation import validate_choice, validate_float, validate_int, validate_unique_items
from mjx_gauge.world.material import FRICTION_RANGE, Material, load_material
from mjx_gauge.world.terrain import LEVELS, TERRAINS, Terrain, load_terrain

FRICTIONS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
TARGET_GOAL = "target_pos_velocity"
GOALS = {"max_velocity": 6, "diagonal_velocity": 8, TARGET_GOAL: 1}  # and their numbers of episodes
SPAWNS = ("level_eval", "level_search")
DEFAULT_BATCH = 4096
MAX_EPISODES = 300_000
MAX_PAYLOAD = 1000.0  # [kg]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """The rules in which the benchmark's variants differ."""

    name: str
    version: int  # scores of different versions are never compared
    limits_torque: bool
    models_hardware: bool  # with the torque-speed curve and joint ranges of the robot's description
    adapts_to_robot: bool  # with metric scales that follow its size, and a spawn height that ignores the MJCF's
    max_arrival_distance: float  # [m] horizontal. The target also seems near along a toppling robot's z axis.
    rotates_gyro_twice: bool  # in `ang_vel_err`
    penalises_falls: bool  # with zeros for the time left; otherwise a fall drops the goal's later episodes


_ROBOGAUGE = Protocol(
    name="robogauge",
    version=1,
    limits_torque=False,
    models_hardware=False,
    adapts_to_robot=False,
    max_arrival_distance=math.inf,
    rotates_gyro_twice=True,
    penalises_falls=False,
)
_STANDARD_1 = dataclasses.replace(
    _ROBOGAUGE, name="standard", limits_torque=True, rotates_gyro_twice=False, penalises_falls=True
)
_STANDARD_2 = dataclasses.replace(
    _STANDARD_1, version=2, models_hardware=True, adapts_to_robot=True, max_arrival_distance=0.75
)
PROTOCOL_VERSIONS = {"standard": (_STANDARD_1, _STANDARD_2), "robogauge": (_ROBOGAUGE,)}
PROTOCOLS = {name: versions[-1] for name, versions in PROTOCOL_VERSIONS.items()}


class Cell(NamedTuple):
    """One point of a suite's grid."""

    terrain: Terrain
    friction: float
    payload: float  # [kg]
    material: Material | None = None


class QualityEpisode(NamedTuple):
    """Identifies an episode within its cell. The order of the fields is part of the episode's random key."""

    seed: int
    goal: str
    episode_number: int  # within the goal, from 0


def list_quality_episodes(suite: Any) -> list[QualityEpisode]:
    """List the quality episodes of one cell, which are the same in every cell.

    Args:
        suite: A `Suite` or a `StoredSuite`.

    Returns:
        The episodes, in the order of a plan and of results.json.
    """
    return [QualityEpisode(seed, goal, k) for seed in suite.seeds for goal in suite.goals for k in range(GOALS[goal])]


@dataclasses.dataclass(frozen=True, init=False)
class Suite:
    """A grid of terrains, frictions and payloads. The defaults are the whole benchmark.

    Args:
        terrains: Built-in names, or paths of terrain files.
        frictions: Sliding friction coefficients; by default 0.2 to 1.0 in steps of 0.1.
        materials: In place of `frictions`: built-in names, or paths of material files.
        payloads: Masses added to the base [kg].
        seeds: Of the episodes that measure quality.
        search_seeds: Of the episodes that decide whether a level is passed. They are sorted, since a level stops at
            the seed that decides it, and the confidence intervals depend on the episodes that ran.
        protocol: `standard`, or `robogauge` for scores comparable with RoboGauge's.
        protocol_version: By default the latest. An earlier one gives scores comparable with results of that version.
        level: Measure quality at this level instead of searching for one.
        goals: The goals of the quality episodes; keys of GOALS.
        spawn: Where velocity goals start: `level_eval`, mid-terrain, or `level_search`, at its foot.
        time_limit: Shortens each terrain's time to reach the target to this [s].
    """

    terrains: tuple[Terrain, ...]
    frictions: tuple[float, ...]  # those of `materials`, if given
    materials: tuple[Material, ...] | None
    payloads: tuple[float, ...]
    seeds: tuple[int, ...]
    search_seeds: tuple[int, ...]
    protocol: str
    protocol_version: int
    level: int | None
    goals: tuple[str, ...]
    spawn: str
    time_limit: float | None

    def __init__(
        self,
        *,
        terrains: Any = TERRAINS,
        frictions: Any = None,
        materials: Any = None,
        payloads: Any = (0.0,),
        seeds: Any = (0, 1, 2),
        search_seeds: Any = (0, 1, 2, 3, 4),
        protocol: str = "standard",
        protocol_version: int | None = None,
        level: int | None = None,
        goals: Any = ("max_velocity", "diagonal_velocity"),
        spawn: str = "level_eval",
        time_limit: float | None = None,
    ) -> None:
        if time_limit is not None:
            time_limit = _round_grid_value(validate_float(time_limit, "time_limit", 0.1, 1000))
        latest_version = PROTOCOLS[validate_choice(protocol, "protocol", PROTOCOLS)].version
        if protocol_version is not None:
            protocol_version = validate_int(protocol_version, f"The version of protocol {protocol}", 1, latest_version)
        vars(self).update(
            terrains=_validate_axis("terrains", terrains, load_terrain),
            **_validate_frictions_or_materials(frictions, materials),
            payloads=_validate_axis("payloads", payloads, _validate_payload),
            seeds=_validate_axis("seeds", seeds, _validate_seed),
            search_seeds=tuple(sorted(_validate_axis("search_seeds", search_seeds, _validate_seed))),
            protocol=protocol,
            protocol_version=protocol_version or latest_version,
            level=None if level is None else validate_int(level, "level", 1, LEVELS),
            goals=_validate_axis("goals", goals, lambda goal: validate_choice(goal, "goal", GOALS)),
            spawn=validate_choice(spawn, "spawn type", SPAWNS),
            time_limit=time_limit,
        )
        if TARGET_GOAL in self.goals and any(map(self.has_search, self.terrains)):
            raise InputError("The goal target_pos_velocity needs a level; without one, the search is what runs it.")
        if self.episode_count > MAX_EPISODES:
            raise InputError(
                f"This grid has {self.episode_count:,} episodes, and the limit is {MAX_EPISODES:,}. "
                "Give fewer terrains, frictions, payloads or seeds, or split it into several runs."
            )

    @classmethod
    def quick(cls, **changes: Any) -> "Suite":
        """Create a small suite for use during training. It ranks policies as the whole one does, on another scale.

        Args:
            changes: Arguments of `Suite` that replace the quick suite's.

        Returns:
            By default, every terrain at friction 0.7 with one seed of each kind.
        """
        surface = {"frictions": (0.7,)} if changes.get("materials") is None else {}
        defaults: dict[str, Any] = surface | {"seeds": (0,), "search_seeds": (0,)}
        return cls(**defaults | changes)

    @property
    def rules(self) -> Protocol:
        return PROTOCOL_VERSIONS[self.protocol][self.protocol_version - 1]

    @property
    def cells(self) -> list[Cell]:
        """Ordered by terrain, then by friction or material, then by payload."""
        surfaces = itertools.zip_longest(self.frictions, self.materials or ())
        grid = itertools.product(self.terrains, surfaces, self.payloads)
        return [Cell(terrain, friction, payload, material) for terrain, (friction, material), payload in grid]

    def has_search(self, terrain: Terrain) -> bool:
        """Return whether the suite runs a level search on `terrain`."""
        return terrain.has_levels and self.level is None

    @property
    def episode_count(self) -> int:
        """The number of scored episodes, including every level that a search might test."""
        quality_count = len(self.seeds) * sum(GOALS[goal] for goal in self.goals)
        per_cell = (
            quality_count + self.has_search(terrain) * LEVELS * len(self.search_seeds) for terrain in self.terrains
        )
        return sum(per_cell) * len(self.frictions) * len(self.payloads)

    def to_dict(self) -> dict[str, Any]:
        """Serialise the suite.

        Returns:
            `suite` in results.json, with the full description of each custom terrain and of every material.
        """
        fields = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        terrains = [t.name if t.name in TERRAINS else {"name": t.name, **t.description} for t in self.terrains]
        if self.protocol_version == 1:  # so that it matches suites that were stored without a version
            del fields["protocol_version"]
        if self.materials:
            constants = {material.name: material.description for material in self.materials}
            fields |= {"materials": list(constants), "material_constants": constants}
        return fields | {"terrains": terrains}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Suite":
        """Invert `to_dict`.

        Args:
            stored: `suite` in results.json. Without a `protocol_version`, that is 1.

        Returns:
            The validated suite.
        """

        def parse_terrain(entry: Any) -> Any:
            if isinstance(entry, str):
                return entry
            return Terrain.from_description(entry["name"], {key: entry[key] for key in entry if key != "name"})

        fields: dict[str, Any] = stored | {"terrains": [parse_terrain(entry) for entry in stored["terrains"]]}
        if constants := fields.pop("material_constants", None):
            fields["materials"] = [Material.from_description(name, constants[name]) for name in stored["materials"]]
        fields.setdefault("protocol_version", 1)
        return cls(**fields)


def _validate_frictions_or_materials(frictions: Any, materials: Any) -> dict[str, Any]:
    if materials is None:
        return {
            "frictions": _validate_axis("frictions", FRICTIONS if frictions is None else frictions, _validate_friction),
            "materials": None,
        }
    materials = _validate_axis("materials", materials, load_material)
    material_frictions = tuple(_validate_friction(material.friction.value) for material in materials)
    # A stored or copied suite passes both.
    if frictions is not None and not (isinstance(frictions, list | tuple) and tuple(frictions) == material_frictions):
        raise InputError("Give frictions or materials, not both: a material has its own friction.")
    return {"frictions": material_frictions, "materials": materials}


def _validate_axis(name: str, values: Any, parse_item: Callable[[Any], Any]) -> tuple:
    return validate_unique_items(values, name, parse_item, MAX_EPISODES)


def _round_grid_value(value: float) -> float:
    """Round to six digits, so that 0.1 + 0.2 and float32(0.3) name the same cell as 0.3, with the same random draws."""
    return round_significant(value, 6) + 0.0


def _validate_friction(value: Any) -> float:
    if isinstance(value, numbers.Real) and not float(value) > 0:
        raise InputError(f"A friction must be positive, not {float(value):g}.")
    return _round_grid_value(validate_float(value, "A friction", *FRICTION_RANGE))


def _validate_payload(value: Any) -> float:
    return _round_grid_value(validate_float(value, "A payload", -MAX_PAYLOAD, MAX_PAYLOAD))


def _validate_seed(value: Any) -> int:
    return validate_int(value, "A seed", 0, 2**63 - 1)
