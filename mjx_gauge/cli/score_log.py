"""`mjx-gauge score-log`: the benchmark's metrics of a log that was recorded on a robot."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

import mjx_gauge
from mjx_gauge.cli import flags, log_flags, output, session
from mjx_gauge.formatting import align_columns
from mjx_gauge.results.io import FORMAT, write_results
from mjx_gauge.results.weighting import STATISTICS
from mjx_gauge.validation import validate_float, validate_floats

if TYPE_CHECKING:
    from mjx_gauge.logs.scoring import LogScores

SCORES_FILE = "log_scores.json"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    log_flags.add_log_flags(parser)
    group = parser.add_argument_group("scoring")
    flags.add_command_flag(group, "m/s and rad/s throughout, in place of the log's")
    group.add_argument("--friction", type=float, metavar="X", help="of the ground, in place of the log's")
    group.add_argument("--max-yaw-rate", type=float, metavar="X", help="the scale of ang_vel_err (default: 2 rad/s)")
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.world.robot import load_robot

    constants: dict[str, Any] = {}
    if args.velocity:
        constants["command"] = validate_floats(args.velocity, "--command", 3)
    if args.friction is not None:
        constants["friction"] = validate_float(args.friction, "--friction", 0.001, 10)
    options = {}
    if args.max_yaw_rate is not None:
        options["max_yaw_rate"] = validate_float(args.max_yaw_rate, "--max-yaw-rate", 0.01)
    output.validate_output_flags(args, SCORES_FILE)
    robot, path = load_robot(args.robot), log_flags.get_log_path(args)
    log = log_flags.read_log_from_args(args, robot)
    channels: dict[str, Any] = {name: np.repeat([value], len(log.time), axis=0) for name, value in constants.items()}

    from mjx_gauge.logs.scoring import score_log

    scores = score_log(dataclasses.replace(log, **channels), robot, pose=None, **options)
    setup = {"log": str(path.absolute()), "robot": robot.source, "start": args.start, "end": args.end}
    setup |= {"version": mjx_gauge.__version__, **constants, **options}
    content = {"format": FORMAT, **dataclasses.asdict(scores), "setup": setup}
    with output.print_on_exit(format_scores(scores)):
        directory = output.resolve_directory(args, path)
        written = write_results(directory, content, overwrite=args.overwrite, name=SCORES_FILE)
    session.print_message(f"Wrote {written}")


def format_scores(scores: "LogScores") -> str:
    """Return a table of the metrics, with the reason for each that is missing."""
    rows, notes = [["metric", *STATISTICS]], [""]
    for name, values in scores.metrics.items():
        rows.append([name, *(f"{values[key]:.3f}" if values else "-" for key in STATISTICS)])
        is_partial = scores.coverage[name] < 0.9
        note = f"from {100 * scores.coverage[name]:.0f} % of the rows" if is_partial else ""
        notes.append(note if values else f"missing: {scores.missing[name]}")
    falls = "" if scores.falls is None else f" Falls: {scores.falls}."
    return f"{align_columns(rows, notes=notes)}\n\nDuration: {scores.duration:.1f} s.{falls}"
