"""`mjx-gauge convert`: write a policy as a directory of Orbax weights, graph and contract."""

import argparse
from pathlib import Path

import numpy as np

from mjx_gauge.cli import flags, output, session
from mjx_gauge.errors import InputError
from mjx_gauge.files import require_empty_directory
from mjx_gauge.remote import is_url

_EPISODE_COUNT, _STEP_COUNT = 2, 50


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty directory (default: NAME_converted)")


def run_command(args: argparse.Namespace) -> None:
    if is_url(args.policy):
        raise InputError("A remote policy's weights stay on its server, so it cannot be converted. Give a file.")
    directory = args.out or Path(f"{Path(args.policy or 'bundled').resolve().stem}_converted")
    output.validate_directory(directory)
    require_empty_directory(directory)
    policy, params = session.load_policy_from_args(args, announce=True)

    from mjx_gauge.check.parity import compute_conversion_error
    from mjx_gauge.policy.load import save_policy

    # The saved policy has no source runtime, so this is the last chance to compare with it.
    observations = np.random.default_rng(0).normal(
        0, 0.3, (_EPISODE_COUNT, _STEP_COUNT, policy.contract.observation_width)
    )
    if comparison := compute_conversion_error(policy, params, list(observations)):
        error, tolerance, step_count, reference = comparison
        print(f"The conversion is within {error:.1e} of {reference} over {step_count} steps.")
        if not comparison.passed:
            print(f"That is over {tolerance:g}, so nothing was written.", flush=True)
            raise SystemExit(1)
    save_policy(directory, policy, params)
    print(f"Wrote {directory}")
