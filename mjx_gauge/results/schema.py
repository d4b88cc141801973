"""The typed schema of results.json. Imports pydantic but no JAX, so `--help` must import it lazily.

    results = load_results(directory)            # from a file, validated
    results = parse_results(result.to_dict())    # from a dict; a `Results` is returned unchanged
    results.cells[0].metrics["dof_power"]["mean@50"], results.suite.seeds, results.policy.sha256
    edited = results.model_copy(update={"contract_name": "go2"})
    write_results(directory, edited.to_dict())

A writer constructs `Results(...)` from the other models here or from plain dicts, and passes it to
`confidence_intervals.add_intervals`. `to_dict` reproduces a file's content exactly: fields are declared in stored
order, a field that was not given is omitted, and unknown keys are preserved. Documented functions that take the
content as a dict call `parse_results` first; all others take a `Results`.

The names of the metrics, statistics and columns are in `weighting.py`.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from pydantic import AfterValidator, Field

from mjx_gauge.results.io import read_json, read_results
from mjx_gauge.results.weighting import COLUMNS, METRICS, NO_LEVEL, STATISTICS, weight_by_level
from mjx_gauge.validation import Constraint, validate_choice, validate_float, validate_schema
from mjx_gauge.world.terrain import LEVELS


def require_keys[T: dict](mapping: T, keys: Iterable[str], name: str = "it") -> T:
    """Return `mapping`, or raise ValueError if it lacks one of `keys`. The message calls it `name`."""
    if missing := [key for key in keys if key not in mapping]:
        raise ValueError(f"{name} lacks {', '.join(missing)}.")
    return mapping


def with_keys(*keys: str) -> AfterValidator:
    """Create a constraint on a dict.

    Args:
        *keys: The keys that it must have. It may have others.

    Returns:
        A validator for `Annotated`.
    """
    return AfterValidator(lambda mapping: require_keys(mapping, keys))


def _validate_contract(contract: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(contract.get("robot"), str):
        raise ValueError("robot should be a string.")
    if ranges := contract.get("command_ranges"):
        if not isinstance(ranges, dict) or not all(map(_is_number_pair, ranges.values())):
            raise ValueError("command_ranges should map each axis to [low, high].")
        if not isinstance(contract.get("control_dt"), float):
            raise ValueError("control_dt should be a number.")
    return contract


def _is_number_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(isinstance(item, int | float) for item in value)


def _validate_terrain(terrain: Any) -> Any:
    if not isinstance(terrain.get("name") if isinstance(terrain, dict) else terrain, str):
        raise ValueError("it should be a terrain name, or a mapping with a name.")
    return terrain


def _validate_level_key(key: str) -> str:
    return validate_choice(key, "level", [str(level) for level in range(1, LEVELS + 1)])


def _validate_number(value: Any, name: str) -> float:
    validate_float(value, name)
    return value


type Number = Annotated[float, Constraint(_validate_number)]  # an int stays one, so that a file is rewritten unchanged
type NonEmpty[T] = Annotated[list[T], Field(min_length=1)]
type ByMetric[T] = Annotated[dict[str, T], with_keys(*METRICS)]
type ByStatistic = Annotated[dict[str, float], with_keys(*STATISTICS)]
type Interval = Annotated[list[Number], Field(min_length=2, max_length=2)]
type StoredContract = Annotated[dict[str, Any], AfterValidator(_validate_contract)]  # `Contract.to_dict()`


class StoredModel(pydantic.BaseModel):
    """A JSON object of a stored file."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, content: Any, source: object) -> Self:
        """Validate decoded JSON.

        Args:
            content: A dict, or an instance, which is returned unchanged.
            source: What to call the content in an error message, usually its path.

        Returns:
            The validated instance.

        Raises:
            InputError: Naming the first invalid key.
        """
        return validate_schema(content, str(source), cls)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate a JSON file.

        Args:
            path: A file from `write_results`.

        Returns:
            The validated instance.
        """
        return cls.parse(read_json(path), path)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the model.

        Returns:
            Its JSON content, without the fields that were not given.
        """
        return self.model_dump(exclude_unset=True)


class CellKey(NamedTuple):
    """Identifies a cell within its result, and matches it with a cell of another result."""

    terrain: str
    friction: float
    payload: float  # [kg]
    material: str  # empty unless materials are the axis


class QualityEpisodes(StoredModel):
    """Parallel lists, ordered by seed, then goal, then episode."""

    status: NonEmpty[str]  # a lowercase `Status` name
    quality: NonEmpty[float]  # the mean `quality_score`
    steps: NonEmpty[int]  # control steps


class CellResult(StoredModel):
    """One terrain, friction or material, and payload. At level 0, `metrics` to `episodes` are None."""

    terrain: str
    friction: float
    payload: float  # [kg]
    level: Annotated[int, Field(ge=0, le=LEVELS)] | None  # None on a terrain without levels
    score: float
    falls: int
    stuck: int = 0  # absent from earlier files, which count such episodes as finished
    diverged: int
    dropped_contacts: int = 0
    metrics: ByMetric[ByStatistic] | None  # the mean over seeds, not weighted by level
    spreads: ByMetric[ByStatistic] | None  # the population standard deviation over seeds
    seed_metrics: ByMetric[NonEmpty[float]] | None  # `mean@50` for each seed
    episodes: QualityEpisodes | None
    probes: dict[Annotated[str, AfterValidator(_validate_level_key)], NonEmpty[str]]  # search statuses by level
    probe_paces: dict[str, list[Annotated[float, Field(ge=0)]]] = {}  # like `probes`; absent from earlier files
    material: str | None = None  # stored only if materials are the axis
    success: float | None = None  # stored only with the goal `target_pos_velocity`

    @pydantic.model_validator(mode="after")
    def _validate_measurements(self) -> Self:
        for name in ("metrics", "spreads", "seed_metrics", "episodes"):
            if self.level != 0 and getattr(self, name) is None:
                raise ValueError(f"{name} is null, which only level 0 allows.")
        for level, paces in self.probe_paces.items():
            if len(paces) != len(self.probes.get(level, ())):
                raise ValueError(f"probe_paces and probes differ in length at level {level}.")
        return self

    @property
    def key(self) -> CellKey:
        return CellKey(self.terrain, self.friction, self.payload, self.material or "")

    @property
    def episode_count(self) -> int:
        """The number of quality episodes that were scored."""
        return sum(status != "cancelled" for status in self.episodes.status) if self.episodes else 0

    def weight_by_level(self, value: Any) -> Any:
        """Weight a metric by this cell's level.

        Args:
            value: A number or an array, in [0, 1].

        Returns:
            As from `weighting.weight_by_level`.
        """
        return weight_by_level(value, NO_LEVEL if self.level is None else self.level)

    def get_weighted_metric(self, metric: str, statistic: str = "mean@50") -> float:
        """Get a level-weighted statistic.

        Args:
            metric: One of METRICS.
            statistic: A key of STATISTICS.

        Returns:
            Its value, which is 0 at level 0.
        """
        return self.weight_by_level(self.metrics[metric][statistic]) if self.metrics else 0.0


class ContractFault(StoredModel):
    term: str | None  # None for a verdict such as `fell`
    kind: str
    axes: list[str]
    message: str


class Timing(StoredModel):
    compile_s: float
    run_s: float
    physics_steps: int
    lane_occupancy: float | None = None


class PolicyInfo(StoredModel):
    """Both are None for weights that were not read from a file. A policy server has a URL and no hash."""

    path: str | None
    sha256: str | None


class RobotInfo(StoredModel):
    name: str
    sha256: str | None = None  # absent from earlier files
    torque_limits: NonEmpty[float]  # (joints,) [N m]
    armature: NonEmpty[float]  # (joints,) [kg m^2]
    joint_friction: NonEmpty[float]  # (joints,) [N m]
    has_torque_speed_curve: bool | None = None  # absent from earlier files
    warnings: list[str] | None = None  # absent unless a value is probably a placeholder


class StoredSuite(StoredModel):
    """`Suite.to_dict()`. `Suite.from_dict(stored.to_dict())` restores the suite."""

    terrains: NonEmpty[Annotated[Any, AfterValidator(_validate_terrain)]]  # a built-in name, or a whole description
    frictions: NonEmpty[float]
    materials: list[str] | None = None
    payloads: NonEmpty[float]
    seeds: NonEmpty[int]
    search_seeds: NonEmpty[int]
    protocol: str
    protocol_version: int = 1  # stored from version 2 on
    level: int | None
    goals: NonEmpty[str]
    spawn: str
    time_limit: float | None
    material_constants: dict[str, dict[str, Any]] = {}  # stored only with materials


class Intervals(StoredModel):
    """An interval is None if the run has too few samples to estimate it."""

    confidence: float
    scores: dict[str, Interval | None]
    columns: dict[str, Interval | None]


class Results(StoredModel):
    """The content of results.json, as docs/results.md describes it."""

    format: Literal[1]
    protocol: str
    protocol_version: int = 1  # absent from earlier files
    engine: str
    scores: dict[str, float]  # each terrain, then `benchmark`
    columns: Annotated[dict[str, float | None], with_keys(*COLUMNS, "level")]  # only `level` may be None
    contract_suspect: bool
    contract_faults: list[ContractFault] = []  # absent from earlier files
    cells: NonEmpty[CellResult]
    timing: Timing
    policy: PolicyInfo
    contract: StoredContract
    experiment: str | None = None  # the name of the training run
    step: int | None = None  # the checkpoint's training step
    contract_name: str
    contract_source: str = ""
    robot: RobotInfo | None = None
    suite: StoredSuite
    batch: int
    device: str
    versions: dict[str, str]
    intervals: Intervals = Field(default_factory=lambda: Intervals(confidence=0.95, scores={}, columns={}))

    @property
    def protocol_label(self) -> str:
        return format_protocol(self.protocol, self.protocol_version)

    @pydantic.model_validator(mode="after")
    def _validate_aggregates(self) -> Self:
        require_keys(self.scores, [*group_by_terrain(self.cells), "benchmark"], "scores")
        for name in [*COLUMNS, "level"] if any(cell.level is not None for cell in self.cells) else COLUMNS:
            if self.columns[name] is None:
                raise ValueError(f"columns.{name} should be a valid number.")
        return self


def format_protocol(name: str, version: int) -> str:
    """Label a protocol.

    Args:
        name, version: As a result stores them.

    Returns:
        `standard v2`, or `robogauge`, which is fixed by RoboGauge and has one version.
    """
    return name if name == "robogauge" else f"{name} v{version}"


def parse_results(content: Results | dict[str, Any], source: object = "The result") -> Results:
    """Validate the content of results.json.

    Args:
        content, source: As for `StoredModel.parse`.

    Returns:
        The validated result.
    """
    return Results.parse(content, source)


def load_results(path: str | Path) -> Results:
    """Read and validate a results.json.

    Args:
        path: The file or its directory.

    Returns:
        The validated result.
    """
    return parse_results(read_results(path), path)


def group_by_terrain(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    """Group cells by terrain.

    Args:
        cells: Of one result.

    Returns:
        The cells of each terrain, in their original order.
    """
    groups: dict[str, list[CellResult]] = {}
    for cell in cells:
        groups.setdefault(cell.terrain, []).append(cell)
    return groups
