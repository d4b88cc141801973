"""The command of `--notify`, which runs when a trial needs an operator."""

import shlex
import shutil
import subprocess

from mjx_gauge.errors import InputError, quote_value

_TIMEOUT = 60  # [s]


def parse_notify_command(text: str | None) -> tuple[str, ...]:
    """Parse `--notify`, and check that its program exists, since it may first run hours later.

    Args:
        text: A command line with a shell's quoting, or None.

    Returns:
        Its arguments; empty without a command.
    """
    try:
        command = tuple(shlex.split(text or ""))
    except ValueError as error:
        raise InputError(f"Cannot parse --notify {quote_value(text)}: {error}.") from error
    if command and not shutil.which(command[0]):
        raise InputError(f"The program {command[0]} of --notify was not found.")
    return command


def run_notify_command(command: tuple[str, ...], message: str) -> str:
    """Run `command`, if any, without a shell and with `message` as its last argument. Return a sentence if it fails."""
    try:
        if command:
            subprocess.run([*command, message], stdin=subprocess.DEVNULL, timeout=_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        return f" The notification failed: {error}"
    return ""
