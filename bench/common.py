"""What the benchmark scripts share: the reference directory, the machine's description, targets and tables."""

import os
import platform
import resource
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

CTS_POLICY = "policies/robogauge/go2_cts_max2_100k.pt"


class Target(NamedTuple):
    description: str
    measured: float
    sense: Literal["at least", "at most"]
    required: float

    @property
    def is_met(self) -> bool:
        return self.measured >= self.required if self.sense == "at least" else self.measured <= self.required


def get_reference_directory() -> Path:
    """Return the directory of the third-party policies and results, which the project does not ship."""
    directory = Path(os.environ.get("MJX_GAUGE_SHARED") or "")
    if not (directory / CTS_POLICY).is_file():
        sys.exit(f"Set MJX_GAUGE_SHARED to a directory that holds {CTS_POLICY}. See docs/development.md.")
    return directory.resolve()


def find_contract_file(policy_path: Path) -> Path | None:
    """Return a published policy's contract in bench/contracts, or None if it has its author's config beside it."""
    path = Path(__file__).parent / "contracts" / f"{policy_path.parent.name}.yaml"
    return path if path.exists() else None


def convert_peak_memory(usage: resource.struct_rusage) -> float:
    """Return the peak resident memory in `usage` [MB]."""
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def describe_machine() -> dict[str, object]:
    """Return the processor, the JAX device and the library versions."""
    import jax

    from mjx_gauge.gauge.result import get_versions
    from mjx_gauge.gauge.rig import count_cores

    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in cpuinfo.read_text().splitlines() if "model name" in line]
        if cpuinfo.exists()
        else []
    )
    return {
        "cpu": names[0] if names else platform.processor(),
        "cores": count_cores(),
        "device": jax.devices()[0].device_kind,
        **get_versions(),
    }


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table of `rows` under `header`."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def format_targets(machine: dict[str, object], targets: Iterable[Target]) -> str:
    """Return the result of `describe_machine` and a Markdown table of `targets`, with each miss marked."""
    rows = [
        [x.description, f"{x.measured:.3g}{'' if x.is_met else ' MISS'}", f"{x.sense} {x.required:g}"] for x in targets
    ]
    description = ", ".join(f"{key} {value}" for key, value in machine.items())
    return f"{description}\n\n{format_markdown_table(['Target', 'Measured', 'Required'], rows)}"
