"""`mjx-gauge envelope`: the largest commands that a policy tracks without falling."""

import argparse
import textwrap
from typing import TYPE_CHECKING

import mjx_gauge.limits
from mjx_gauge.cli import flags, measurement
from mjx_gauge.formatting import align_columns
from mjx_gauge.limits.options import DEFAULT_FRICTIONS, DEFAULT_LEVEL, DEFAULT_TOLERANCE, validate_envelope_options
from mjx_gauge.results.command_ranges import format_ranges, get_training_ranges
from mjx_gauge.results.io import ENVELOPE_FILE

if TYPE_CHECKING:
    from mjx_gauge.results.envelope_schema import Envelope

_MAX_LISTED_FALLS = 3


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    group = flags.add_episode_flags(parser)
    flags.add_list_flag(group, "--terrains", "--terrain", help="names or files (default: flat)")
    flags.add_list_flag(group, "--frictions", "--friction", type=float, help="(default: 0.4 0.7 1)")
    flags.add_cell_flags(group, DEFAULT_LEVEL, friction=False)
    flags.add_option(group, "--tolerance", DEFAULT_TOLERANCE, "M/S", "the largest error of the mean velocity")
    flags.add_engine_flags(parser)
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = flags.get_options(args, "level", "payload", "protocol", "tolerance")
    options |= {"terrains": args.terrains or [args.task_terrain or "flat"], "seeds": args.seeds or flags.DEFAULT_SEEDS}
    options |= {"frictions": args.frictions or DEFAULT_FRICTIONS}
    validate_envelope_options(**options)
    envelope = measurement.measure_policy(args, ENVELOPE_FILE, lambda: mjx_gauge.limits.measure_envelope, options)
    measurement.output_result(args, envelope, _format_summary(envelope), args.policy)


def _format_summary(envelope: "Envelope") -> str:
    from mjx_gauge.report import limit_tables

    lines = [
        align_columns(limit_tables.build_envelope_rows(envelope)),
        textwrap.fill(limit_tables.ENVELOPE_LEGEND, 100),
        "",
    ]
    lines.append("Joystick limits, for all axes at once and every friction above:")
    lines += [f"  {terrain}: {text}" for terrain, text in limit_tables.format_joystick_limits(envelope).items()]
    if ranges := get_training_ranges(envelope.contract):
        lines.append(f"Training ranges: {format_ranges(ranges)}")
    lines += ["", limit_tables.summarize_envelope_falls(envelope)]
    for fall in limit_tables.list_envelope_falls(envelope)[:_MAX_LISTED_FALLS]:
        note = ", outside the training ranges" if fall.is_outside else ""
        lines += [f"  {limit_tables.describe_envelope_fall(fall)}{note}", f"    episode {fall.failure.episode}"]
    return "\n".join(lines)
