"""What `stress`, `level` and `run` share: evaluating a suite, then saving and printing the result."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mjx_gauge.cli import flags, output, session
from mjx_gauge.cli.progress import run_with_progress
from mjx_gauge.errors import format_install_advice
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.remote import is_url
from mjx_gauge.results.io import REPORT_FILE, RESULTS_FILE, write_results

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy
    from mjx_gauge.results.schema import Results


class CompletedRun(NamedTuple):
    directory: Path
    results: Results
    policy: Policy
    params: Any


def configure_parser(parser: argparse.ArgumentParser, *, search: bool = True) -> None:
    """Add the shared flags to `parser`. Without `search`, omit those of the level search."""
    flags.add_policy_flags(parser)
    flags.add_suite_flags(parser, search=search)
    flags.add_engine_flags(parser)
    flags.add_output_flags(parser)
    parser.set_defaults(devices=None)


def run_suite(args: argparse.Namespace, suite: Suite, *, report: bool = False) -> CompletedRun:
    """Evaluate the policy, save the result with its worst episodes, and print a summary.

    Args:
        args: The parsed flags of `configure_parser`.
        suite: What to evaluate.
        report: Whether to write report.html even if the output directory has none.

    Returns:
        The output directory, the result and the policy.
    """
    from mjx_gauge.cli.table import format_summary
    from mjx_gauge.policy.load import locate_policy

    output.validate_output_flags(args, RESULTS_FILE)
    if not is_url(args.policy):  # before loading the weights, which takes a second
        _, contract = locate_policy(args.policy, args.contract)
        contract.robot.validate_payloads(suite.payloads)
    policy, params = session.load_policy_from_args(args)
    results = compute_results(args, suite, policy, params, args.command, announce=True)
    results = results.model_copy(update=output.get_experiment(args))
    with output.print_on_exit(format_summary(results)):
        path = write_results(output.resolve_directory(args, args.policy), results.to_dict(), overwrite=args.overwrite)
    print(
        f"\n{results.timing.physics_steps / 1e6:.1f} million physics steps in {results.timing.run_s:.1f} s, "
        f"after {results.timing.compile_s:.1f} s of compiling. Wrote {path}",
        flush=True,
    )
    refresh_report(path.parent, required=report)
    save_worst_episodes(args, path.parent, results, policy, params)
    return CompletedRun(path.parent, results, policy, params)


def compute_results(
    args: argparse.Namespace, suite: Suite, policy: Policy, params: Any, label: str, *, announce: bool
) -> Results:
    """Run `evaluate` under a progress bar.

    Args:
        args: Gives the engine's options.
        suite: What to evaluate.
        policy: The policy.
        params: Its weights.
        label: Of the progress bar.
        announce: Whether to print the contract first.

    Returns:
        The content of results.json.
    """
    from mjx_gauge.evaluation import evaluate
    from mjx_gauge.results.schema import parse_results

    if announce:
        session.print_message(
            f"Contract: {policy.contract.source}. Compiling; the first run with a network takes longest."
        )
    options = flags.get_engine_options(args) | {"devices": args.devices}
    return parse_results(run_with_progress(label, evaluate, params, policy, suite=suite, **options).to_dict())


def save_worst_episodes(
    args: argparse.Namespace, directory: Path, results: Results, policy: Policy, params: Any
) -> None:
    """Store the states of the worst episodes, for `replay`. A failure is only a warning.

    Args:
        args: Gives the engine's options and `--overwrite`.
        directory: The result directory.
        results: The content of its results.json.
        policy: The policy that was evaluated.
        params: Its weights.
    """
    with _warn_on_failure("keep the worst episodes"):
        from mjx_gauge.replay.keep import keep_worst
        from mjx_gauge.replay.recording import RECORDINGS_DIRECTORY, VIDEOS_DIRECTORY, delete_recordings

        if args.overwrite:
            delete_recordings(directory, RECORDINGS_DIRECTORY, VIDEOS_DIRECTORY)
        options = flags.get_engine_options(args)
        run_with_progress("replay", lambda progress: keep_worst(directory, results, policy, params, **options))


def refresh_report(directory: Path, *, required: bool, figure_name: str | None = None) -> None:
    """Replace the report of an earlier result, or delete it if the `plot` extra is missing.

    Args:
        directory: A result directory.
        required: Whether to write a report even if there was none.
        figure_name: A figure of the report to save as PNG too.
    """
    with _warn_on_failure("write the report"):
        required |= (directory / REPORT_FILE).exists()
        (directory / REPORT_FILE).unlink(missing_ok=True)
        if required and all(map(importlib.util.find_spec, ("jinja2", "matplotlib"))):
            from mjx_gauge.report.page import Report
            from mjx_gauge.report.plot_style import save_figure

            report = Report(directory)
            print(f"Wrote {report.write()}", flush=True)
            if figure_name:
                path = save_figure(report.figures[figure_name].figure, directory / f"{figure_name}.png")
                print(f"Wrote {path}", flush=True)
        elif required:
            advice = format_install_advice("plot")
            session.print_message(f"`mjx-gauge report` writes a page with figures, with the 'plot' extra. {advice}")


@contextlib.contextmanager
def _warn_on_failure(action: str) -> Iterator[None]:
    """For the steps after the scores are saved, which must not fail the command."""
    try:
        yield
    except Exception as error:
        session.print_message(f"The results are saved, but could not {action}: {type(error).__name__}: {error}")
