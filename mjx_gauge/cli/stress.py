"""`mjx-gauge stress`: the whole benchmark, on a policy or on a directory of checkpoints."""

import argparse
from pathlib import Path

from mjx_gauge.cli import benchmark, cluster, flags, output, session
from mjx_gauge.errors import InputError
from mjx_gauge.results.io import RESULTS_FILE


def configure_parser(parser: argparse.ArgumentParser) -> None:
    benchmark.configure_parser(parser)
    cluster.add_flags(parser)
    parser.epilog = "If --policy is a directory of checkpoints, each is evaluated, and the same command resumes."


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.cli.series import run_series
    from mjx_gauge.policy.checkpoint_discovery import find_checkpoints

    suite = flags.build_suite(args, terrains=args.terrains or args.task_terrain)
    checkpoints = find_checkpoints(Path(args.policy), args.contract) if args.policy else []
    if checkpoints and args.coordinator:
        raise InputError("Hosts share one policy at a time. Give each host checkpoints of its own instead.")
    if args.host_id == 0:
        # Before connecting, or the other hosts would wait for one that has exited.
        output.validate_output_flags(args, RESULTS_FILE)
    args.devices = cluster.join_cluster(args)
    if checkpoints:
        run_series(args, suite, checkpoints)
    elif args.host_id:
        benchmark.compute_results(args, suite, *session.load_policy_from_args(args), args.command, announce=True)
    else:
        benchmark.run_suite(args, suite, report=True)
