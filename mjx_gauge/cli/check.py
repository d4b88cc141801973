"""`mjx-gauge check`: test that a policy and its contract fit together."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mjx_gauge.cli import flags, output, session
from mjx_gauge.files import format_yaml, reject_overwrite, write_text
from mjx_gauge.formatting import align_columns
from mjx_gauge.remote import is_url

if TYPE_CHECKING:
    from mjx_gauge.check.gait import Gait
    from mjx_gauge.check.log import Log
    from mjx_gauge.policy.contract import Contract
    from mjx_gauge.policy.policy import Policy


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    flags.add_protocol_flag(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="observations and actions to compare with: NPZ or CSV")
    parser.add_argument("--save-contract", type=Path, metavar="FILE", help="write the contract under which it walks")


def run_command(args: argparse.Namespace) -> None:
    log = args.log and _read_log(args)
    if args.save_contract:
        output.validate_directory(args.save_contract.parent)
        reject_overwrite(args.save_contract, "Choose another name.")
    policy, params = session.load_policy_from_args(args)
    if log:
        log.validate_width(policy.contract.observation_width)
    print(policy.contract.table(), end="\n\n", flush=True)

    from mjx_gauge.check.search import run_diagnostic_episodes

    # This runs through the same permutation wrapper as the alternatives, so they reuse its compiled program.
    gait = run_diagnostic_episodes(policy, params, policy.contract, args.protocol)
    checks_passed = [_check_conversion(policy, params, gait), not log or _check_log(policy, params, log)]
    print(f"\n{_format_gait_table(gait)}\n", flush=True)
    if gait.faults:
        print(*(fault["message"] for fault in gait.faults), sep="\n", end="\n\n", flush=True)
    passing_contract = policy.contract if gait.passed else _search_contract(policy, params, gait, args.protocol)
    if passing_contract and args.save_contract:
        write_text(args.save_contract, passing_contract.to_yaml())
        print(f"Wrote {args.save_contract}")
    if not (gait.passed and all(checks_passed)):
        print("The check failed.", flush=True)
        raise SystemExit(1)
    print("The check passed.")


def _read_log(args: argparse.Namespace) -> "Log":
    """Read `--log` before the weights, so that an error in it is reported quickly."""
    from mjx_gauge.check.log import read_log
    from mjx_gauge.policy.load import locate_policy

    _, contract = locate_policy(None if is_url(args.policy) else args.policy, args.contract)
    return read_log(args.log, contract.action_width)


def _check_conversion(policy: "Policy", params: Any, gait: "Gait") -> bool:
    from mjx_gauge.check.parity import compute_conversion_error

    comparison = compute_conversion_error(
        policy, params, [episode.trajectory.arrays["observation"] for episode in gait.diagnostic_episodes]
    )
    if comparison is None:
        print("Conversion: this file has no reference to compare with.")
        return True
    error, tolerance, step_count, reference = comparison
    verdict = "ok" if comparison.passed else f"over {tolerance:g}, so its scores would not be this network's"
    print(f"Conversion: within {error:.1e} of {reference} over {step_count} steps with resets: {verdict}.")
    return comparison.passed


def _check_log(policy: "Policy", params: Any, log: "Log") -> bool:
    from mjx_gauge.check.parity import MAX_LOG_MSE, compute_log_error

    error = compute_log_error(policy, params, log)
    causes = "other weights, a lost normaliser, a wrong activation, or actions logged after scaling or a step late"
    causes += "" if policy.carry is None else ", or a log that does not start with the network's memory clear"
    verdict = "ok" if error <= MAX_LOG_MSE else f"over {MAX_LOG_MSE:g}. The usual causes are {causes}"
    print(f"Log: mean squared error {error:.2e} over {len(log.actions)} steps: {verdict}.")
    return error <= MAX_LOG_MSE


def _format_gait_table(gait: "Gait") -> str:
    from mjx_gauge.gauge.diagnostic_episodes import COMMANDS

    rows = [["on flat ground", "commanded vx, vy, yaw rate", "measured", "height", "verdict"]]
    for episode in gait.diagnostic_episodes:
        commanded, measured = (
            " ".join(f"{x:z5.2f}" for x in vector) for vector in (COMMANDS[episode.name], episode.velocity)
        )
        values = [measured, f"{episode.height:.2f}"] if episode.trajectory.status == "finished" else ["-", "-"]
        rows.append([episode.name, commanded, *values, episode.fault or "ok"])
    return align_columns(rows)


def _search_contract(policy: "Policy", params: Any, gait: "Gait", protocol: str) -> "Contract | None":
    from mjx_gauge.check.search import Attempt, try_alternatives

    def print_attempt(attempt: Attempt) -> None:
        session.print_message(f"  {attempt.alternative.description}: {'fails' if attempt.gait.faults else 'passes'}")

    session.print_message("Trying the usual other scales, joint orders and history layouts.")
    passing_attempts = try_alternatives(policy, params, protocol=protocol, tell=print_attempt, gait=gait)
    if not passing_attempts:
        print(
            "It passes under none of the usual other scales, joint orders and history layouts. Compare the table "
            "above with the training code: the order and scale of the terms, the default pose, the gains, the "
            "action scale and the control rate. If they are right, the policy does not carry over "
            "to this simulator.\n"
        )
        return None
    best, original = passing_attempts[0].alternative, policy.contract.to_dict()
    corrected = best.contract.to_dict()
    changed = {key: corrected.get(key) for key in corrected | original if corrected.get(key) != original.get(key)}
    print(f"It walks with {best.description}. Put this in the contract, or use --save-contract FILE:\n")
    print(format_yaml(changed))
    for other in passing_attempts[1:]:
        print(f"It also walks with {other.alternative.description}, which changes more or follows commands less well.")
    return best.contract
