"""`mjx-gauge calibrate`: a robot description fitted to a log."""

import argparse
from pathlib import Path

import mjx_gauge
from mjx_gauge.cli import flags, log_flags, output, session
from mjx_gauge.cli.progress import run_with_progress
from mjx_gauge.errors import import_extra
from mjx_gauge.results.io import FORMAT, write_results

SUMMARY_FILE = "calibration.json"
PLOT_FILE = "calibration.png"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    log_flags.add_log_flags(parser)
    group = parser.add_argument_group("fit")
    group.add_argument("--test-log", type=Path, metavar="LOG", help="to report the error on (default: a third of LOG)")
    for name, unit in (("--kp", "N m/rad"), ("--kd", "N m s/rad")):
        group.add_argument(
            name,
            nargs="+",
            type=float,
            metavar="X",
            help=f"{unit}, if the log has no gains: one, a leg's or all joints'",
        )
    group.add_argument("--fixed-base", action="store_true", help="the base was held still, with the feet in the air")
    flags.add_option(
        group, "--legs", "auto", help="whether the legs have the same values", choices=("auto", "shared", "separate")
    )
    group.add_argument(
        "--candidates", type=flags.parse_positive_int, metavar="N", help="in the random search (default: 2048)"
    )
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    output.validate_output_flags(args, SUMMARY_FILE, PLOT_FILE, "robot.yaml", "robot")
    import_extra("matplotlib", "plot", "The calibration's plot")

    from mjx_gauge.world.robot import load_robot

    robot, path = load_robot(args.robot), log_flags.get_log_path(args)
    log = log_flags.read_log_from_args(args, robot)
    test_log = args.test_log and log_flags.read_log_from_args(args, robot, args.test_log)
    for name in ("kp", "kd"):
        if getattr(args, name) and getattr(log.motor_commands, name, None) is not None:
            session.print_message(f"The log holds {name}, which is used in place of --{name}.")

    from mjx_gauge.calibration.calibrate import DEFAULT_CANDIDATE_COUNT, calibrate
    from mjx_gauge.calibration.description import write_description
    from mjx_gauge.calibration.plot import plot_calibration
    from mjx_gauge.calibration.summary import format_summary, summarize_calibration
    from mjx_gauge.report.plot_style import save_figure

    options = flags.get_options(args, "kp", "kd", "fixed_base", "legs")
    options["candidate_count"] = args.candidates or DEFAULT_CANDIDATE_COUNT
    calibration = run_with_progress("calibrate", calibrate, log, robot, test_log=test_log, **options)
    summary = summarize_calibration(calibration)

    setup = {"log": str(path.absolute()), "test_log": args.test_log and str(args.test_log.absolute())}
    setup |= {"robot": robot.source, "start": args.start, "end": args.end, "version": mjx_gauge.__version__, **options}
    with output.print_on_exit(format_summary(summary)):
        directory, content = output.resolve_directory(args, path), {"format": FORMAT, **summary, "setup": setup}
        description_path = write_description(directory, robot, calibration.parameters)
        write_results(directory, content, overwrite=args.overwrite, name=SUMMARY_FILE)
    save_figure(plot_calibration(calibration), directory / PLOT_FILE)
    session.print_message(f"Wrote {description_path} for `stress --robot`, {SUMMARY_FILE} and {PLOT_FILE}.")
