"""`mjx-gauge serve`: the evaluation server."""

import argparse
import functools
import os
from pathlib import Path

from mjx_gauge.cli import flags, robot_flags
from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.serve.settings import TOKEN_VARIABLE, Settings


def configure_parser(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    add_option = functools.partial(flags.add_option, group, type=flags.parse_positive_int)
    add_option("--port", Settings.port, "N", "0 selects any free port", type=int)
    help_text = "where the queue, policies and results are kept"
    add_option("--out", Settings.directory, "DIR", help_text, dest="directory", type=Path)
    add_option("--max-queue", Settings.max_queue, "N", "maximum number of queued jobs")
    add_option("--max-upload-mb", Settings.max_upload_mb, "N", "maximum size of an upload")
    add_option("--stall-timeout", Settings.stall_timeout, "S", "end a job that makes no progress for this long")

    group = parser.add_argument_group("access")
    flags.add_option(group, "--host", Settings.host, "ADDRESS", "any but loopback needs a token")
    group.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help=f"holds the token (default: ${TOKEN_VARIABLE}); by default a generated one, which your own programs omit",
    )
    add_list = functools.partial(flags.add_list_flag, group, default=[])
    add_list(
        "--model-root", dest="model_roots", type=Path, metavar="DIR", help="a directory that jobs may name files in"
    )
    help_text = "a DNS name that this server is reached by; needs a token"
    add_list("--allow-host", dest="host_names", metavar="NAME", help=help_text)
    help_text = "a policy server that jobs may call (default: none)"
    add_list("--allow-policy-host", dest="policy_hosts", metavar="HOST[:PORT]", help=help_text)
    flags.add_suite_flags(parser)
    flags.add_engine_flags(parser)
    robot_flags.add_robot_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in Settings.__dataclass_fields__ if hasattr(args, name)}
    if args.robot_ip or args.interface or args.domain is not None:
        options |= {"trial_setup": robot_flags.build_trial_setup(args), "is_robot_confirmed": args.yes}
    settings = Settings(**options, suite=flags.build_suite(args).to_dict(), token=_read_token(args.token_file))
    for module in ("fastapi", "uvicorn", "python_multipart", "psutil"):
        import_extra(module, "serve", "The server")
    from mjx_gauge.serve.server import run_server

    # The worker often shares a GPU with a trainer, and would otherwise preallocate three quarters of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    run_server(settings)


def _read_token(file: Path | None) -> str | None:
    """There is no flag for the token itself, since every user of a machine can read a command line."""
    try:
        return file.read_text("utf-8-sig").strip() if file else os.environ.get(TOKEN_VARIABLE, "").strip() or None
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the token in {file}: {getattr(error, 'strerror', 'not UTF-8')}.") from error
