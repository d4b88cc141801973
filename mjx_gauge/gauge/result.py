"""What `evaluate` returns, and its form as results.json."""

import dataclasses
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

import mjx_gauge
from mjx_gauge.errors import InputError
from mjx_gauge.gauge.diagnosis import Diagnosis, describe_diagnosis
from mjx_gauge.gauge.episode import Status
from mjx_gauge.gauge.scores import CellScores
from mjx_gauge.gauge.serialization import round_values, serialize_cell, serialize_robot
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.contract import Contract
from mjx_gauge.results.confidence_intervals import add_intervals
from mjx_gauge.results.io import FORMAT, serialize_contract, write_results
from mjx_gauge.results.schema import ContractFault, PolicyInfo, Results, StoredSuite, Timing
from mjx_gauge.results.weighting import COLUMNS, COMPONENTS, METRICS, NO_LEVEL, weight_by_level


@dataclasses.dataclass(frozen=True)
class RunMetadata:
    """The configuration of a run."""

    suite: Suite
    contract: Contract
    engine: str
    batch: int
    device: str
    policy_path: str | None
    policy_sha256: str | None


@flax.struct.dataclass
class Result:
    """A pytree. Under `vmap` or `scan` its arrays, and so its properties, gain leading axes."""

    cells: CellScores  # in the order of `setup.suite.cells`
    diagnosis: Diagnosis  # of the contract, from the diagnostic episodes
    timing: dict[str, jax.Array]  # () each; the seconds are 0 inside a traced program
    setup: RunMetadata = flax.struct.field(pytree_node=False)

    @property
    def scores(self) -> dict[str, jax.Array]:
        """Each terrain's score, then `benchmark`."""
        terrains = self.setup.suite.terrains
        means = self.cells.score.reshape(*self.cells.score.shape[:-1], len(terrains), -1).mean(axis=-1)
        return {terrain.name: means[..., k] for k, terrain in enumerate(terrains)} | {"benchmark": means.mean(axis=-1)}

    @property
    def benchmark(self) -> jax.Array:
        return self.scores["benchmark"]

    @property
    def levels(self) -> dict[str, jax.Array]:
        """(frictions, payloads) for each terrain that has levels."""
        suite = self.setup.suite
        levels = self.cells.level.reshape(*self.cells.level.shape[:-1], -1, len(suite.frictions), len(suite.payloads))
        return {terrain.name: levels[..., k, :, :] for k, terrain in enumerate(suite.terrains) if terrain.has_levels}

    @property
    def contract_suspect(self) -> jax.Array:
        """Whether the diagnostic episodes fail, which most often means a wrong contract."""
        return self.diagnosis.is_suspect

    @property
    def contract_faults(self) -> list[dict[str, Any]]:
        """The causes of `contract_suspect`, as in results.json. Unlike that flag, they cannot be traced."""
        return describe_diagnosis(self._copy_to_host().diagnosis, self.setup.contract)

    def to_floats(self, prefix: str = "") -> dict[str, float]:
        """Flatten the result for a logger.

        Args:
            prefix: Is prepended to each key, as in `gauge/`.

        Returns:
            The scores, mean levels, columns, metrics and counts of failures, and `contract_suspect` as 0 or 1.
        """
        host = self._copy_to_host()
        status = host.cells.episode_status
        floats = {
            **{name if name == "benchmark" else f"score/{name}": score for name, score in host.scores.items()},
            **{f"level/{name}": levels.mean() for name, levels in host.levels.items()},
            **{f"columns/{name}": value for name, value in host._compute_columns().items() if value is not None},
            **{f"metrics/{name}": value for name, value in host._compute_metrics().items() if name in COMPONENTS},
            "contract_suspect": host.contract_suspect,
            "falls": np.sum(status == Status.FELL),
            "stuck": np.sum(status == Status.STUCK),
            "diverged": np.sum(status == Status.DIVERGED) + np.sum(host.cells.search_status == Status.DIVERGED),
        }
        return {prefix + name: float(value) for name, value in floats.items()}

    def to_dict(self) -> dict[str, Any]:
        """Serialise the result, and compute its confidence intervals.

        Returns:
            The content of results.json.
        """
        host, metadata = self._copy_to_host(), self.setup
        suite, contract, timing = metadata.suite, metadata.contract, {key: float(x) for key, x in host.timing.items()}
        cell_scores = map(CellScores._make, zip(*host.cells, strict=True))
        results = Results(
            format=FORMAT,  # type: ignore[arg-type]
            protocol=suite.protocol,
            protocol_version=suite.protocol_version,
            engine=metadata.engine,
            scores={name: round_values(score) for name, score in host.scores.items()},
            columns={name: None if x is None else round_values(x) for name, x in host._compute_columns().items()},
            contract_suspect=bool(host.contract_suspect),
            contract_faults=[ContractFault(**fault) for fault in host.contract_faults],
            cells=[serialize_cell(suite, cell, scores) for cell, scores in zip(suite.cells, cell_scores, strict=True)],
            timing=Timing(
                compile_s=round(timing["compile_s"], 3),
                run_s=round(timing["run_s"], 3),
                physics_steps=round(timing["physics_steps"]),
                lane_occupancy=round(timing["physics_steps"] / timing["env_steps"], 4),
            ),
            policy=PolicyInfo(path=metadata.policy_path, sha256=metadata.policy_sha256),
            contract=serialize_contract(contract),
            contract_name=contract.name,
            contract_source=contract.source,
            robot=serialize_robot(contract.robot),
            suite=StoredSuite(**suite.to_dict()),
            batch=metadata.batch,
            device=metadata.device,
            versions=get_versions(),
        )
        return add_intervals(results).to_dict()

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write results.json atomically.

        Args:
            folder: The output directory.
            overwrite: Whether to replace an existing file instead of raising InputError.

        Returns:
            The file's path.
        """
        return write_results(Path(folder), self.to_dict(), overwrite=overwrite)

    def _copy_to_host(self) -> "Result":
        if jnp.ndim(self.diagnosis.yaw_gain_ratio):
            raise InputError("This result has a batch axis. Select one entry: jax.tree.map(lambda x: x[k], result).")
        return jax.device_get(self)

    def _compute_metrics(self) -> dict[str, Any]:
        """Return each metric's `mean@50`, weighted by level and averaged over seeds and cells."""
        weighted = weight_by_level(self.cells.seed_metrics[..., -1].mean(axis=1), self.cells.level[:, None])
        return dict(zip(METRICS, weighted.mean(axis=0), strict=True))

    def _compute_columns(self) -> dict[str, Any]:
        level, means = self.cells.level, self._compute_metrics()
        columns = {name: np.mean([means[metric] for metric in metrics]) for name, metrics in COLUMNS.items()}
        return columns | {"level": level[level != NO_LEVEL].mean() if np.any(level != NO_LEVEL) else None}


def get_versions() -> dict[str, str]:
    """Look up the versions that affect scores.

    Returns:
        Those of mjx-gauge, Python and the numerical libraries, by name.
    """
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "mujoco", "flax", "numpy")}
    return {"mjx-gauge": mjx_gauge.__version__, "python": platform.python_version(), **libraries}
