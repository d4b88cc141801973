"""`mjx-gauge worst-case`: the mildest combination of disturbances that makes a policy fall."""

import argparse
import textwrap
from typing import TYPE_CHECKING

import mjx_gauge.limits
from mjx_gauge.cli import flags, measurement
from mjx_gauge.formatting import align_columns
from mjx_gauge.limits.options import DEFAULT_BUDGET, DEFAULT_LEVEL, validate_worst_case_options
from mjx_gauge.results.io import WORST_CASE_FILE

if TYPE_CHECKING:
    from mjx_gauge.results.worst_case_schema import WorstCase


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    group = parser.add_argument_group("episodes", "The friction and the payload are those at severity 0.")
    flags.add_protocol_flag(group)
    group.add_argument("--terrain", metavar="NAME_OR_FILE", help="(default: flat)")
    flags.add_cell_flags(group, DEFAULT_LEVEL)
    flags.add_option(group, "--seed", 0, "N")
    flags.add_option(group, "--budget", DEFAULT_BUDGET, "N", "episodes to search")
    flags.add_engine_flags(parser)
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = flags.get_options(args, "friction", "level", "payload", "seed", "protocol", "budget")
    options["terrain"] = args.terrain or args.task_terrain or "flat"
    validate_worst_case_options(**options)
    worst_case = measurement.measure_policy(args, WORST_CASE_FILE, lambda: mjx_gauge.limits.search_worst_case, options)
    measurement.output_result(args, worst_case, _format_summary(worst_case), args.policy)


def _format_summary(worst_case: "WorstCase") -> str:
    from mjx_gauge.report import limit_tables

    sections = [
        f"Episode {failure.episode}. {limit_tables.summarize_failure(worst_case, failure)}\n"
        + textwrap.indent(align_columns(limit_tables.build_failure_rows(failure)), "  ")
        for failure in worst_case.failures
    ]
    return "\n\n".join([*(sections or ["No episode fell."]), textwrap.fill(limit_tables.SEVERITY_LEGEND, 100)])
