"""The flags that several commands share, with RoboGauge's spellings."""

import argparse
import functools
import os
import re
from pathlib import Path
from typing import Any

from mjx_gauge.cli.session import print_message
from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import DEFAULT_BATCH, PROTOCOLS, Suite
from mjx_gauge.world.material import list_builtin_materials
from mjx_gauge.world.terrain import BUILTIN_TERRAINS

DEFAULT_SEEDS = (0, 1, 2)
TERRAIN_HELP = f"{', '.join(BUILTIN_TERRAINS)}, or a file"


def add_policy_flags(parser: argparse.ArgumentParser, *, allow_multiple: bool = False) -> None:
    """Add `--policy`, `--contract` and `--robot`. With `allow_multiple`, the paths are stored in `args.policies`."""
    group = parser.add_argument_group("policy")
    list_options: dict[str, Any] = {"nargs": "+", "action": "extend", "dest": "policies"} if allow_multiple else {}
    group.add_argument(
        "--policy", "--model-path", metavar="PATH", help="weights (default: the bundled Go2 policy)", **list_options
    )
    group.add_argument(
        "--contract",
        "--task-name",
        "--task",
        metavar="NAME_OR_FILE",
        action=_ContractAction,
        help="a built-in name, a contract file or a deploy config (default: the one beside the policy)",
    )
    group.add_argument(
        "--robot",
        metavar="NAME_OR_FILE",
        action=_ContractAction,
        help="a built-in robot, an MJCF file or a robot description (default: the contract's)",
    )
    parser.set_defaults(task_terrain=None)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `get_engine_options` reads."""
    group = parser.add_argument_group("engine")
    group.add_argument(
        "--engine",
        choices=("mjx", "stock_mjx", "mujoco"),
        default="mjx",
        help="mjx is the compiled kernel, or for a robot that it cannot take, stock_mjx on a GPU and mujoco on a CPU; "
        "mujoco is C MuJoCo (default: mjx)",
    )
    add_option(group, "--batch", DEFAULT_BATCH, "N", "maximum number of concurrent episodes", type=parse_positive_int)
    group.add_argument(
        "--threads", "--num-processes", type=parse_positive_int, metavar="N", help="on a CPU (default: one per core)"
    )


def add_option(
    group: Any, name: str, default: Any, metavar: Any = None, help: str = "", *, aliases: tuple = (), **options: Any
) -> None:
    """Add a flag whose `help` ends with `default`, and whose `type` is that of `default` unless `options` has one."""
    values = default if isinstance(default, tuple) else [default]
    text = " ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    help = f"{help} (default: {text})".lstrip().replace("%", "%%")
    options.setdefault("type", type(values[0]))
    group.add_argument(name, *aliases, default=default, metavar=metavar, help=help, **options)


def add_list_flag(group: Any, *names: str, **options: Any) -> None:
    """Add a flag that takes several values and may be repeated. `options` are those of `add_argument`."""
    group.add_argument(*names, nargs="+", action="extend", **{"metavar": "X"} | options)


def add_protocol_flag(group: Any) -> None:
    """Add `--protocol` to a parser or an argument group."""
    add_option(group, "--protocol", "standard", choices=PROTOCOLS)


def add_cell_flags(group: Any, default_level: int, *, friction: bool = True) -> None:
    """Add `--level`, `--payload` and, with `friction`, `--friction`, for a command that takes one value of each."""
    add_option(group, "--level", default_level, "1..10", "of a terrain with levels")
    if friction:
        add_option(group, "--friction", 1.0, "X", aliases=("--frictions",))
    add_option(group, "--payload", 0.0, "KG", "on the base", aliases=("--payloads", "--base-mass"))


def add_episode_flags(parser: argparse.ArgumentParser) -> Any:
    """Add `--protocol` and `--seeds`, which is None by default, and return their argument group."""
    group = parser.add_argument_group("episodes")
    add_protocol_flag(group)
    add_list_flag(group, "--seeds", "--seed", type=int, metavar="N", help="(default: 0 1 2)")
    return group


def add_suite_flags(parser: argparse.ArgumentParser, *, search: bool = True) -> None:
    """Add the flags that `build_suite` reads. Without `search`, omit `--search-seeds`."""
    group = parser.add_argument_group("suite")
    add_axis = functools.partial(add_list_flag, group)
    add_protocol_flag(group)
    group.add_argument("--protocol-version", type=int, metavar="N", help="to match older results (default: the latest)")
    add_axis("--terrains", "--terrain", "--stress-terrain-names", help=TERRAIN_HELP)
    add_axis("--frictions", "--friction", type=float, help="(default: 0.2 to 1.0 in steps of 0.1)")
    add_axis(
        "--materials", "--material", help=f"instead of frictions: {', '.join(list_builtin_materials())}, or a file"
    )
    add_axis("--payloads", "--payload", "--base-masses", "--base-mass", type=float, help="kg on the base (default: 0)")
    add_axis("--seeds", "--seed", type=int, help="of the quality episodes (default: 0 1 2)")
    if search:
        add_axis("--search-seeds", type=int, help="of the level search (default: 0 1 2 3 4)")
    group.add_argument("--time-limit", type=float, metavar="S", help="shorten the time to reach the target")


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `output.resolve_directory` reads."""
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help="(default: a new directory under results/)")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    group.add_argument("--experiment-name", metavar="TEXT", help="goes into the default directory's name")
    for ignored in ("--headless", "--compress-logs"):  # RoboGauge's command lines include these
        group.add_argument(ignored, action="store_true", help=argparse.SUPPRESS)


def add_command_flag(group: Any, help: str) -> None:
    """Add `--command VX VY YAW` to an argument group. It is stored in `args.velocity`."""
    group.add_argument("--command", dest="velocity", nargs=3, type=float, metavar=("VX", "VY", "YAW"), help=help)


def build_suite(args: argparse.Namespace, **overrides: Any) -> Suite:
    """Return the suite that the flags in `args` and the `overrides` describe. None selects the default."""
    names: tuple[str, ...] = ("terrains", "frictions", "materials", "payloads", "seeds", "search_seeds", "time_limit")
    names += ("protocol", "protocol_version")
    options = {name: getattr(args, name, None) for name in names} | overrides
    suite = Suite(**{name: value for name, value in options.items() if value is not None})
    for material in suite.materials or ():
        print_message(f"Material {material}")
    return suite


def get_single_terrain(args: argparse.Namespace, default: str | None = None) -> str:
    """Return the one terrain named by `--terrains` or by RoboGauge's `--task-name CONTRACT.TERRAIN`."""
    terrains = {*(args.terrains or ()), args.task_terrain} - {None} or {default} - {None}
    if len(terrains) != 1:
        raise InputError(f"`{args.command}` takes one terrain, as in --terrains stairs_fd. For several, use `stress`.")
    return str(terrains.pop())


def get_options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the flags `names` as keyword arguments."""
    return {name: getattr(args, name) for name in names}


def get_engine_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `evaluate` or `Rig`."""
    return get_options(args, "engine", "batch", "threads")


def parse_positive_int(text: str) -> int:
    """Return `text` as a positive integer, for the `type` of an argparse argument."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, got {text}")
    return int(text)


class _ContractAction(argparse.Action):
    """Stores `--contract` and `--robot` in `args.contract`, as an argument for `load_policy` or `load_contract`.

    RoboGauge's `go2_moe.stairs_fd` is split into a contract and a terrain.
    """

    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: str | None = None) -> None:
        from mjx_gauge.policy.contract_resolver import ContractSelection

        contract = namespace.contract.contract if namespace.robot else namespace.contract
        if self.dest == "robot":
            namespace.robot = text or None
        else:
            task = re.fullmatch(r"(\w+)\.(?!ya?ml$|json$|onnx$)(\w+)", text)
            contract, namespace.task_terrain = task.groups() if task and not os.path.exists(text) else (text, None)
        namespace.contract = ContractSelection(contract, namespace.robot) if namespace.robot else contract
