"""`mjx-gauge COMMAND`. A command is a module with `configure_parser(parser)` and `run_command(args)`.

So that `--help` is fast, a command imports JAX, pydantic and Matplotlib only inside `run_command`.
"""

import argparse
import contextlib
import errno
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import mjx_gauge
from mjx_gauge.cache import enable_program_cache, use_compilation_cache
from mjx_gauge.errors import InputError
from mjx_gauge.remote import plain_errors

COMMANDS = {
    "stress": "run the whole benchmark",
    "level": "find the hardest level passed on one terrain",
    "run": "run one terrain at a given level",
    "check": "test that a policy and its contract fit together",
    "convert": "write a policy as a Flax/Orbax directory",
    "risks": "measure heat, strikes, stops, pushes and margins",
    "export": "write a contract as a deploy config, with the envelope as its limits",
    "envelope": "find the largest commands that a policy tracks without falling",
    "worst-case": "search for the mildest disturbance that makes a policy fall",
    "amp": "measure AMP's task return and pose error",
    "report": "write a result as one HTML page",
    "compare": "rank results, with paired differences",
    "replay": "render an episode of a result",
    "play": "drive a policy live in MuJoCo's viewer",
    "emulate": "run a simulated Go2 on Unitree's DDS topics",
    "trial": "run unattended episodes on a Go2, real or emulated",
    "score-log": "compute the benchmark's metrics of a robot's log",
    "calibrate": "fit a robot description to a log",
    "serve": "run the evaluation server",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        argv: The arguments after the program's name. By default, those of the process.

    Returns:
        The exit status: 0 for success, 2 for bad input and 1 for any other failure.
    """
    try:
        try:
            args = _parse_arguments(sys.argv[1:] if argv is None else list(argv))
            with plain_errors():
                args.run(args)
        finally:
            if sys.stdout:  # otherwise a failure to write buffered output would surface at interpreter exit
                sys.stdout.flush()
    except InputError as error:
        _print_error(f"error: {error}")
        return 2
    except OSError as error:
        _print_error(f"error: {_describe_os_error(error)}")
        return 1
    except KeyboardInterrupt:
        _print_error("Interrupted.")
        return 1
    return 0


def console(argv: Sequence[str] | None = None) -> NoReturn:
    """Run `main` with every cache enabled, and exit the process with its status.

    Args:
        argv: As for `main`.
    """
    _defer_garbage_collection()
    with contextlib.suppress(RuntimeError):  # without a home directory, nothing is cached
        use_compilation_cache()
        enable_program_cache()
    if status := main(argv):
        # A normal exit would wait for an interrupted compilation's thread, and retry a failed flush of stdout.
        os._exit(status)
    gc.freeze()  # the interpreter's last collections would take half a second
    sys.exit(0)


def _defer_garbage_collection() -> None:
    """Skip the collections during the imports, and exclude the imports' objects from all later ones."""

    def end_startup(phase: str, info: dict[str, int]) -> None:
        gc.callbacks.remove(end_startup)
        gc.freeze()
        gc.set_threshold(20_000)  # tracing creates many objects and little garbage

    gc.set_threshold(600_000)  # somewhat more objects than the imports create
    gc.callbacks.append(end_startup)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="mjx-gauge", description=mjx_gauge.__doc__)
    parser.add_argument("--version", action="version", version=f"mjx-gauge {mjx_gauge.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
        )
        if argv[:1] == [name]:
            module = importlib.import_module(f"mjx_gauge.cli.{name.replace('-', '_')}")
            module.configure_parser(subparser)
            subparser.set_defaults(run=module.run_command)
    return parser.parse_args(argv)


def _describe_os_error(error: OSError) -> str:
    if error.errno == errno.EPIPE:
        return "Cannot write the output: the reader closed the pipe."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write {error.filename or 'the output'}: {error.strerror}."
    if "No usable temporary directory" in str(error):  # tempfile's report of a failed test write
        return f"{error.strerror}. The disk may be full."
    return f"{error.filename}: {error.strerror}." if error.filename else str(error)


def _print_error(message: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be the closed pipe, or a file on the full disk
        print(message, file=sys.stderr, flush=True)
