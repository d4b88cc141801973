"""The command line that reproduces a result."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from mjx_gauge.errors import InputError
from mjx_gauge.files import format_yaml
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.policy.contract_migration import migrate_stored_contract
from mjx_gauge.policy.contract_resolver import CONTRACT_FILE
from mjx_gauge.policy.load import find_bundled_policy
from mjx_gauge.report.labels import is_bundled_policy
from mjx_gauge.results.schema import Results
from mjx_gauge.world.material import list_builtin_materials
from mjx_gauge.world.terrain import is_builtin_terrain


class ReproductionCommand(NamedTuple):
    command: str
    files: dict[str, str]  # the text of each file that the command reads, by name


def build_reproduction_command(results: Results) -> ReproductionCommand:
    """Return the command that reproduces `results`, with only the flags whose values are not the defaults."""
    path, files = results.policy.path, {}
    if is_bundled_policy(path):  # an upgrade may have replaced the weights at `path`
        path = str(find_bundled_policy(results.policy.sha256) or path)

    def add_file(stem: str, content: dict[str, Any]) -> str:
        files[f"{stem}.yaml"] = format_yaml(content)
        return f"{stem}.yaml"

    def get_terrain_argument(terrain: Any) -> str:
        if isinstance(terrain, str):
            return terrain
        return terrain["name"] if is_builtin_terrain(terrain) else add_file(terrain.pop("name"), terrain)

    flags: dict[str, Any] = {} if is_bundled_policy(path) else {"policy": path or "POLICY"}
    if results.contract_source == "the built-in contracts":
        flags["contract"] = results.contract_name
    elif "policy" in flags or Path(results.contract_source) != Path(str(path), CONTRACT_FILE):
        flags["contract"], files[CONTRACT_FILE] = CONTRACT_FILE, format_contract(results)  # the source may have changed

    defaults = Suite().to_dict()
    options = {key: value for key, value in results.suite.to_dict().items() if value and value != defaults.get(key)}
    if results.protocol_version != Suite(protocol=results.protocol).protocol_version:
        options["protocol_version"] = results.protocol_version
    if "terrains" in options:
        options["terrains"] = [get_terrain_argument(terrain) for terrain in options["terrains"]]
    if materials := options.pop("material_constants", None):
        builtin_names = list_builtin_materials()
        options["materials"] = [
            name if name in builtin_names else add_file(name, materials[name]) for name in materials
        ]
        options.pop("frictions", None)
    is_stress = not options.keys() & {"level", "goals", "spawn"}
    if not is_stress:
        options.pop("search_seeds", None)
    flags |= {{"spawn": "spawn-type"}.get(key, key.replace("_", "-")): value for key, value in options.items()}
    if results.engine != "mjx":
        flags["engine"] = results.engine

    if is_stress:
        return ReproductionCommand(_format_command("stress", flags), files)
    terrains = flags.get("terrains", results.suite.terrains)  # `run` takes one at a time
    commands = (_format_command("run", flags | {"terrains": terrain}) for terrain in terrains)
    return ReproductionCommand("\n".join(commands), files)


def format_contract(results: Results) -> str:
    """Return the contract of `results` as a file from which this version builds the same observation."""
    try:
        return format_yaml(dict(migrate_stored_contract(results.contract)))
    except InputError:  # a term was a Python function, which no file can express
        return format_yaml(results.contract)


def _format_command(name: str, flags: dict[str, Any]) -> str:
    argv = ["mjx-gauge", name]
    for flag, value in flags.items():
        argv += [f"--{flag}", *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(argv)
