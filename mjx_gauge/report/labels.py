"""Display names of policies, metrics and cells."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.formatting import escape_control_characters
from mjx_gauge.policy.checkpoint_discovery import parse_training_steps
from mjx_gauge.policy.network.formats import SUFFIXES
from mjx_gauge.results.schema import CellResult
from mjx_gauge.results.weighting import COMPONENTS

_TITLES = (
    "linear tracking",
    "angular tracking",
    "joint limits",
    "joint power",
    "roll stability",
    "torque smoothness",
    "ZMP margin",
    "friction margin",
)
_MAX_PREFIX_SIZE = 200  # [bytes] file systems allow 255 for the whole name
_TRUNCATED_PART_LENGTH = 24  # [characters] of up to 4 bytes each, from the start and the end of a longer prefix
METRIC_LABELS = dict(zip(COMPONENTS, _TITLES, strict=True))
# As in `model_1500`, `000001024` and `go2_100k`. Another number, as in `policy_1` or `walk_v3`, may not be a step.
_CHECKPOINT_NAME = re.compile(
    r"(?:(?:model|agent|checkpoint|ckpt|step|iter)[_-]?)?(?P<step>\d{1,18})"
    r"|(?:(?:model|policy)|(?P<experiment>.+))[_-](?P<abbreviated_step>\d{1,9}(?:\.\d{1,9})?[km])",
    re.IGNORECASE,
)


def is_bundled_policy(path: str | None) -> bool:
    """Return whether a stored policy `path` is that of the bundled policy."""
    return path is not None and Path(path) == DATA_DIRECTORY / "policies" / "go2"


def get_policy_label(path: str | None) -> str:
    """Return a title for the policy with the stored `path`."""
    if path is None or is_bundled_policy(path):
        return "Bundled policy" if path else "Unnamed policy"
    # A slash may be part of a name or a URL, so only an absolute path or that of a weights file is shortened.
    is_path = PurePath(path).is_absolute() or PurePath(path).suffix in SUFFIXES
    return escape_control_characters(PurePath(path).name if is_path else path)


def get_run_label(stored: Any) -> str:
    """Return the `format_run_label` of a stored file's content. What it lacks is inferred from the policy's path."""
    experiment, step = getattr(stored, "experiment", None), getattr(stored, "step", None)
    path = PurePath(stored.policy.path or "")
    if match := _CHECKPOINT_NAME.fullmatch(path.stem if path.suffix in SUFFIXES else path.name):
        experiment = experiment or match["experiment"] or path.parent.name
        step = parse_training_steps([match["step"] or match["abbreviated_step"]])[0] if step is None else step
    return format_run_label(experiment, step)


def format_run_label(experiment: str | None, step: int | None) -> str:
    """Format the name of a checkpoint.

    Args:
        experiment, step: None where unknown.

    Returns:
        A label such as `go2_rough, step 1,500`; empty if both are None.
    """
    parts = [escape_control_characters(experiment or ""), "" if step is None else f"step {step:,}"]
    return ", ".join(filter(None, parts))


def format_download_name(run_label: str, name: str) -> str:
    """Prefix a file name with its run.

    Args:
        run_label: From `format_run_label`.
        name: The file name.

    Returns:
        A name such as `go2_rough-step-1500-cells.csv`.
    """
    prefix = "-".join(re.findall(r"[\w-]+", re.sub(r"(?<=\d),(?=\d)", "", run_label)))
    if len(prefix.encode()) > _MAX_PREFIX_SIZE:
        prefix = f"{prefix[:_TRUNCATED_PART_LENGTH]}...{prefix[-_TRUNCATED_PART_LENGTH:]}"
    return f"{prefix}-{name}".lstrip("-")


def get_surface_axis(cells: Sequence[CellResult]) -> str:
    """Name the grid's axis of surfaces.

    Args:
        cells: Of one result.

    Returns:
        `material` or `friction`.
    """
    return "material" if cells[0].material else "friction"


def get_surface_label(cell: CellResult) -> str:
    """Label a cell on the axis of surfaces.

    Args:
        cell: The cell.

    Returns:
        Its material, or else its friction.
    """
    return cell.material or f"{cell.friction:g}"


def get_cell_label(cell: CellResult) -> str:
    """Return the terrain, surface and payload of `cell`, as in `wave, friction 0.6, +2 kg`."""
    payload = f", {cell.payload:+g} kg" if cell.payload else ""
    return f"{cell.terrain}, {cell.material or 'friction ' + get_surface_label(cell)}{payload}"


def group_by_row_label(cells: Sequence[CellResult]) -> dict[str, list[CellResult]]:
    """Arrange cells as a grid.

    Args:
        cells: Of one result.

    Returns:
        A labelled row for each terrain and payload, with a column for each surface.
    """
    has_payloads, rows = any(cell.payload for cell in cells), dict[str, list[CellResult]]()
    for cell in cells:
        rows.setdefault(f"{cell.terrain} {cell.payload:+g} kg" if has_payloads else cell.terrain, []).append(cell)
    return rows
