"""What `risks`, `amp`, `envelope` and `worst-case` share: running a measurement, and saving its result."""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any

from mjx_gauge.cli import benchmark, flags, output, session
from mjx_gauge.cli.progress import run_with_progress
from mjx_gauge.results.findings import Findings


def measure_policy(
    args: argparse.Namespace, file_name: str, import_function: Callable[[], Callable], options: dict[str, Any]
) -> Any:
    """Validate the output flags, load the policy, and measure it under a progress bar.

    Args:
        args: The parsed flags.
        file_name: The file that the command will write.
        import_function: Returns a function such as `assess`. It imports JAX, so it is called after the validation.
        options: The function's arguments, besides the policy and the engine's.

    Returns:
        The function's result.
    """
    output.validate_output_flags(args, file_name)
    policy, params = session.load_policy_from_args(args, announce=True)
    options = options | flags.get_engine_options(args)
    return run_with_progress(args.command, import_function(), params, policy, **options)


def output_result(args: argparse.Namespace, result: Any, summary: str, policy_path: str | None) -> None:
    """Print a summary, save the result, and write or update the report of its directory.

    Args:
        args: The parsed flags.
        result: `Findings`, or else an `Envelope` or a `WorstCase`, which always get a report.
        summary: Is printed even if the result cannot be saved.
        policy_path: Names the default output directory; None for the bundled policy.
    """
    from mjx_gauge.replay.recording import delete_named_videos

    if is_findings := isinstance(result, Findings):
        result = dataclasses.replace(result, setup=result.setup | output.get_experiment(args))
    else:
        result = result.model_copy(update=output.get_experiment(args))
    with output.print_on_exit(summary):
        path = result.save(output.resolve_directory(args, policy_path), overwrite=args.overwrite)
        if args.overwrite:
            delete_named_videos(path.parent, args.command)
    timing = result.setup["timing"] if is_findings else result.timing
    print(f"\n{timing['physics_steps']:,} physics steps. Wrote {path}", flush=True)
    figure_name = "envelope" if args.command == "envelope" else None
    benchmark.refresh_report(path.parent, required=not is_findings, figure_name=figure_name)
