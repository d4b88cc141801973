"""`mjx-gauge compare`: a leaderboard, each result's differences from the first, and a page of them."""

import argparse
from pathlib import Path

from mjx_gauge.cli import flags, output, session
from mjx_gauge.errors import InputError
from mjx_gauge.formatting import align_columns
from mjx_gauge.results.io import write_results

COMPARISON_FILE = "compare.json"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="+",
        type=Path,
        metavar="RESULT",
        help="a result directory, a results.json or RoboGauge's YAML; the first is the baseline",
    )
    parser.add_argument("--names", nargs="+", metavar="TEXT", help="one for each result (default: experiment and step)")
    parser.add_argument("--figures", nargs="+", choices=("png", "svg"), default=["png"], help="(default: png)")
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.report import leaderboard_plot, plot_style
    from mjx_gauge.report.comparison_page import Comparison

    output.validate_output_flags(args, COMPARISON_FILE)
    report = Comparison(args.results, args.names)
    for board in report.boards:
        leaderboard = board.leaderboard
        if leaderboard.reasons:
            print(f"Shown apart, as not comparable with {report.entries[0].name}:", *leaderboard.reasons, sep="\n  ")
        print(leaderboard.title, align_columns(leaderboard.build_rows()), sep="\n", end="\n\n")
        for comparison in leaderboard.comparisons:
            print(f"{comparison.entry.name} minus {comparison.baseline.name} ({comparison.method})")
            print(align_columns(comparison.build_rows()), end="\n\n")
        if board.verdicts:
            print(align_columns(board.build_summary_rows(), left_column_count=2), *board.recommendation, "", sep="\n")
    directory = output.resolve_directory(args, "leaderboard")
    path = write_results(directory, report.to_dict(), overwrite=args.overwrite, name=COMPARISON_FILE)
    print(f"Wrote {path}")
    try:
        figure = leaderboard_plot.plot_leaderboards([board.leaderboard for board in report.boards])
        print(f"Wrote {report.write(directory)}")
    except InputError as error:
        session.print_message(str(error))
        return
    for suffix in args.figures:
        print(f"Wrote {plot_style.save_figure(figure, directory / f'leaderboard.{suffix}')}")
