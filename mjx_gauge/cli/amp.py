"""`mjx-gauge amp`: task returns and pose error, or a recording of the policy's gait."""

import argparse
from pathlib import Path
from typing import Any

from mjx_gauge.amp.clip import MAX_SECONDS, read_clip
from mjx_gauge.amp.options import EPISODES, TASKS, validate_command, validate_job, validate_options
from mjx_gauge.cli import flags, measurement, output, session
from mjx_gauge.cli.progress import run_with_progress
from mjx_gauge.errors import InputError
from mjx_gauge.validation import validate_float


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser, allow_multiple=True)
    group = flags.add_episode_flags(parser)
    flags.add_option(group, "--episodes", EPISODES, "N", "for each seed")
    group.add_argument(
        "--tasks", nargs="*", choices=TASKS, default=TASKS, help="(default: both; give none to skip them)"
    )
    group = parser.add_argument_group("motion clips")
    clip_group = group.add_mutually_exclusive_group()
    clip_group.add_argument("--motion", type=Path, metavar="CLIP", help="also measure the pose error against this clip")
    clip_group.add_argument(
        "--record", type=Path, metavar="CLIP", help="write the policy's gait as a clip, and score nothing"
    )
    group.add_argument("--leg-order", nargs="+", metavar="LEG", help="of the motion (default: FR FL RR RL)")
    flags.add_command_flag(group, "m/s and rad/s (default: the motion's own; 1 0 0 for a recording)")
    group.add_argument("--seconds", type=float, metavar="S", help="of a recording (default: 5)")
    flags.add_engine_flags(parser)
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    seeds = args.seeds or flags.DEFAULT_SEEDS
    validate_options(args.tasks, seeds, args.episodes, args.protocol)
    if args.leg_order and not args.motion:
        raise InputError("--leg-order requires --motion, whose clip it describes.")
    if args.seconds is not None and not args.record:
        raise InputError("--seconds requires --record, whose duration it sets.")
    options = flags.get_engine_options(args) | {"protocol": args.protocol}
    if args.velocity:
        options["command"] = validate_command(args.velocity)
    if args.record:
        _record_clip(args, args.policies or [None], options | {"seed": seeds[0]})
    else:
        _score_policies(args, args.policies or [None], options | {"seeds": seeds})


def _score_policies(args: argparse.Namespace, paths: list, options: dict[str, Any]) -> None:
    validate_job(args.tasks, args.motion, args.velocity)
    output.validate_output_flags(args, "amp.json")
    options |= {"tasks": args.tasks, "episodes": args.episodes}
    options["motion"] = args.motion and read_clip(args.motion, args.leg_order)
    policies, params = zip(
        *(session.load_named_policy(path, args.contract, announce=True) for path in paths), strict=True
    )

    from mjx_gauge.amp.scoring import score

    findings = run_with_progress("amp", score, params, policies, **options)
    measurement.output_result(args, findings, str(findings), paths[-1])


def _record_clip(args: argparse.Namespace, paths: list, options: dict[str, Any]) -> None:
    if len(paths) > 1 or args.out:
        raise InputError("--record takes one policy, and writes only the clip: leave out --out.")
    if args.seconds is not None:
        options["seconds"] = validate_float(args.seconds, "--seconds", 0.1, MAX_SECONDS - 1)
    output.validate_output_file(args.record, overwrite=args.overwrite)
    policy, params = session.load_named_policy(paths[0], args.contract, announce=True)

    from mjx_gauge.amp.scoring import record

    clip = run_with_progress("amp", record, params, policy, **options)
    clip.save(args.record, overwrite=args.overwrite)
    print(f"Wrote {args.record}: {len(clip.frames)} frames of 61 columns, with legs {' '.join(clip.leg_order)}.")
