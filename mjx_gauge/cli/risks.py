"""`mjx-gauge risks`: heat, loads, stops, pushes and margins, in physical units."""

import argparse

from mjx_gauge import risks
from mjx_gauge.cli import flags, measurement
from mjx_gauge.risks import CHECKS, STAIRS_LEVEL
from mjx_gauge.risks.options import validate_risk_options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    group = flags.add_episode_flags(parser)
    group.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS, help="(default: all)")
    flags.add_cell_flags(group, STAIRS_LEVEL)
    flags.add_engine_flags(parser)
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = flags.get_options(args, "checks", "protocol", "level", "friction", "payload")
    options["seeds"] = args.seeds or flags.DEFAULT_SEEDS
    validate_risk_options(**options)
    findings = measurement.measure_policy(args, "risks.json", lambda: risks.assess, options)
    measurement.output_result(args, findings, str(findings), args.policy)
