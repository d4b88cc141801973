"""`mjx-gauge export`: write a checked contract as a deploy config, with the envelope as its command limits."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mjx_gauge.cli import flags, output, session
from mjx_gauge.cli.progress import run_with_progress
from mjx_gauge.errors import InputError
from mjx_gauge.files import reject_overwrite, replace_atomically
from mjx_gauge.gauge.suite import PROTOCOLS
from mjx_gauge.policy.deploy_export import FORMATS
from mjx_gauge.results.command_ranges import COMMAND_AXES, format_ranges

if TYPE_CHECKING:
    from mjx_gauge.policy.contract import Contract
    from mjx_gauge.policy.deploy_export.common import CommandLimits
    from mjx_gauge.policy.deploy_export.targets import DeployTarget
    from mjx_gauge.policy.policy import Policy

_DEFAULT_FORMATS = (("unitree_rl_lab", "unitree_rl_mjlab"), ("rl_sar",))  # the first that fits of each group


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    group = parser.add_argument_group("export")
    group.add_argument("--format", choices=FORMATS, help="(default: one of Unitree's and rl_sar, as far as they fit)")
    group.add_argument(
        "--envelope", type=Path, metavar="PATH", help="an envelope.json or its directory (default: measure one)"
    )
    group.add_argument(
        "--terrains", "--terrain", nargs="+", metavar="X", help="where the limits hold (default: the file's, or flat)"
    )
    group.add_argument(
        "--scale-joystick",
        action="store_true",
        help="for rl_sar: scale the commands so that a full stick is in the limits",
    )
    group.add_argument("--skip-check", action="store_true", help="export even if the policy does not walk")
    group.add_argument("--out", type=Path, metavar="DIR", help="(default: NAME_deploy)")
    group.add_argument("--overwrite", action="store_true", help="replace an earlier config in DIR")
    flags.add_engine_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.policy.contract import load_contract
    from mjx_gauge.policy.deploy_export import rl_sar
    from mjx_gauge.policy.deploy_export.targets import get_model_name
    from mjx_gauge.results.command_limits import clip_to_training_ranges, read_command_limits

    if args.policy is None and getattr(args.contract, "contract", args.contract):
        policy, params, contract = None, None, load_contract(args.contract)
    else:
        policy, params = session.load_policy_from_args(args)
        contract = policy.contract
    session.print_message(f"Contract: {contract.source}.")
    directory = args.out or Path(f"{output.sanitize_label(Path(args.policy or contract.name).stem)}_deploy")
    output.validate_directory(directory)
    targets = _select_targets(args, contract, policy, params, directory)  # before anything is simulated

    sha256, ranges = policy.sha256 if policy else None, contract.training_ranges
    version = PROTOCOLS["standard"].version
    envelope_limits = args.envelope and read_command_limits(args.envelope, args.terrains, contract, sha256, version)
    if policy is None:
        session.print_message("Without --policy, the contract is not checked against a network.")
        if not envelope_limits and ranges.keys() != set(COMMAND_AXES):
            raise InputError(
                "The command limits are unknown. Give --policy to measure them, or --envelope, or a contract whose "
                "command_ranges has vx, vy and yaw_rate."
            )
    else:
        if not args.skip_check:
            _check_gait(policy, params)
        envelope_limits = envelope_limits or _measure_limits(args, policy, params)

    limits = clip_to_training_ranges(envelope_limits or {}, ranges)
    if not any(low or high for low, high in limits.values()):
        raise InputError(
            "Every command limit is 0, so the robot could not move: the policy tracks no command safely on every "
            "terrain and friction of the envelope, inside its command_ranges. Select easier terrains with --terrains."
        )
    print(f"Command limits: {format_ranges(limits)}")
    if not envelope_limits:
        print("Without --envelope, these are the contract's command_ranges.")
    elif limits != envelope_limits:
        print(f"They are clipped to the contract's command_ranges. The envelope has {format_ranges(envelope_limits)}.")
    if args.scale_joystick and (axes := rl_sar.list_one_sided_axes(limits)):
        raise InputError(
            f"--scale-joystick would disable {' and '.join(axes)}, whose limit is 0 in one direction: rl_sar has one "
            "factor for both. Omit the flag, and limit the commands yourself."
        )
    # Every format is built before any is written, so that a failure leaves no files.
    model_name = get_model_name(policy)
    built = [_build_target(x, limits, directory, model_name, scales_joystick=args.scale_joystick) for x in targets]
    with contextlib.ExitStack() as renames:
        for name, content in (item for files, _ in built for item in files.items()):
            renames.enter_context(replace_atomically(directory / name)).write_bytes(content)
    for files, message in built:
        print(f"\nWrote {' and '.join(str(directory / name) for name in files)}. {message}")


def _select_targets(
    args: argparse.Namespace, contract: "Contract", policy: "Policy | None", params: Any, directory: Path
) -> list["DeployTarget"]:
    """Return the requested formats that can run the policy, and report the others. At least one has to."""
    from mjx_gauge.policy.deploy_export.targets import find_target

    targets, errors = [], []
    for format_names in [(args.format,)] if args.format else _DEFAULT_FORMATS:
        try:
            targets.append(find_target(format_names, contract, policy, params, directory))
        except InputError as error:
            errors.append(str(error))
    if not targets:
        raise InputError(" ".join(errors))
    for name in (name for target in targets for name in target.file_names if not args.overwrite):
        reject_overwrite(directory / name)
    for message in errors:
        session.print_message(message)
    return targets


def _build_target(
    target: "DeployTarget", limits: "CommandLimits", directory: Path, model_name: str, *, scales_joystick: bool
) -> tuple[dict[str, bytes], str]:
    """Return the content of each file by its name, and the advice on installing them."""
    from mjx_gauge.policy.deploy_export import rl_sar
    from mjx_gauge.policy.deploy_export.targets import ADAPTED_MODEL_FILE
    from mjx_gauge.policy.deploy_export.writer import build_deploy_files

    contract, comparison = target.contract, "the same contract"
    if target.format_name == "rl_sar":
        gains = rl_sar.compute_joystick_gains(limits)
        advice = _format_rl_sar_advice(
            gains, is_scaled=scales_joystick, is_scalable=not rl_sar.list_one_sided_axes(limits)
        )
        if scales_joystick and min(gains.values()) < 1:
            contract, limits = rl_sar.scale_commands(contract, limits, gains)
            comparison += ", but for the command's scale"
    elif target.adapted_model:
        comparison = "a policy with the same actions"
        advice = (
            f"{target.format_name} lacks the contract's history layout, so deploy.yaml has every frame, and "
            f"{ADAPTED_MODEL_FILE} selects those that the network takes. Install them as params/deploy.yaml and "
            "exported/policy.onnx. The original network does not fit this deploy.yaml."
        )
    else:
        advice = f"{target.format_name} reads it as params/deploy.yaml, beside exported/policy.onnx."
    texts = build_deploy_files(contract, target.format_name, limits, directory, model_name)
    files = {name: text.encode() for name, text in texts.items()}
    files |= {ADAPTED_MODEL_FILE: target.adapted_model} if target.adapted_model else {}
    return files, f"Reading back gives {comparison}.\n{advice}"


def _format_rl_sar_advice(gains: dict[str, float], *, is_scaled: bool, is_scalable: bool) -> str:
    factors = ", ".join(f"{axis.replace('_', ' ')} by {gain:g}" for axis, gain in gains.items() if gain < 1)
    if not factors:
        joystick = "A full stick commands 1, which is within the limits."
    elif is_scaled:
        joystick = f"commands_scale multiplies {factors}, so a full stick is within the limits."
    else:
        remedy = f": --scale-joystick multiplies {factors}" if is_scalable else ""
        joystick = f"A full stick commands 1, which EXCEEDS the limits{remedy}."
    return (
        "rl_sar reads it from the directory that its first key names, and takes the control rate from the robot's "
        f"base.yaml.\nIt clips no command. {joystick} Limit the keyboard and cmd_vel yourself."
    )


def _check_gait(policy: "Policy", params: Any) -> None:
    from mjx_gauge.check.gait import preflight

    if not (gait := preflight(policy, params)).passed:
        print(f"The policy does not walk under this contract ({gait.summary}), so nothing was written.")
        print("`mjx-gauge check` looks for the cause, and --skip-check exports it anyway.", flush=True)
        raise SystemExit(1)


def _measure_limits(args: argparse.Namespace, policy: "Policy", params: Any) -> "CommandLimits":
    from mjx_gauge.limits.envelope import measure_envelope
    from mjx_gauge.results.command_limits import intersect_limits

    options = {"terrains": args.terrains or ["flat"], **flags.get_engine_options(args)}
    envelope = run_with_progress("envelope", measure_envelope, params, policy, **options)
    return intersect_limits(envelope.combined_limits)
