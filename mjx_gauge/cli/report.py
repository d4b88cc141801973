"""`mjx-gauge report`: a result directory as one HTML page, and its figures and cells as files."""

import argparse
from pathlib import Path

from mjx_gauge.cli import output
from mjx_gauge.errors import InputError
from mjx_gauge.files import write_text
from mjx_gauge.results.io import RESULTS_FILE


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=Path, metavar="DIR", help="the --out of stress, risks, envelope or another command"
    )
    parser.add_argument("--against", type=Path, metavar="RESULT", help="an earlier result to compare with")
    parser.add_argument("--figures", nargs="+", choices=("png", "svg"), default=(), help="also save each figure")
    parser.add_argument("--csv", action="store_true", help="also save the cells as cells.csv")
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: beside the results)")


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.report import page, plot_style, result_directory, tables

    directory = args.directory
    if directory.is_file() and directory.name in result_directory.INPUT_FILES:
        directory = directory.parent
    report, output_directory = page.Report(directory, args.against), args.out or directory
    if args.csv and not report.results:
        raise InputError(f"--csv needs cells, and {directory} holds no {RESULTS_FILE}.")
    output.validate_directory(output_directory)  # existing files are replaced, since they derive from the results
    print(report.verdict, end="\n\n", flush=True)
    print(f"Wrote {report.write(output_directory)}")
    for suffix in args.figures:
        for name, captioned in report.figures.items():
            print(f"Wrote {plot_style.save_figure(captioned.figure, output_directory / f'figures/{name}.{suffix}')}")
    if args.csv and report.results:
        write_text(output_directory / "cells.csv", tables.format_cells_csv(report.results))
        print(f"Wrote {output_directory / 'cells.csv'}")
