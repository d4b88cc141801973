"""Loading a command's policy, printing its messages, and handling its signals."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from mjx_gauge.cache import get_cache_directory, is_program_cache_enabled
from mjx_gauge.remote import is_url, remote_policy

if TYPE_CHECKING:
    from mjx_gauge.policy.policy import Policy


def print_message(text: str) -> None:
    """Print `text` to standard error, since standard output is for the command's result."""
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def handle_signals(handler: Callable, *numbers: int) -> Iterator[None]:
    """Install `handler` for the signals `numbers`, and restore their previous handlers on exit."""
    with contextlib.ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def load_policy_from_args(args: argparse.Namespace, *, announce: bool = False) -> tuple["Policy", Any]:
    """Call `load_named_policy` with `--policy`, `--contract` and `--robot`."""
    return load_named_policy(args.policy, args.contract, announce=announce)


def load_named_policy(source: Any, contract: Any, *, announce: bool = False) -> tuple["Policy", Any]:
    """Load a policy through the cache of converted networks, and print its robot's warnings.

    Args:
        source: A path, the URL of a policy server, or None for the bundled policy.
        contract: As for `load_policy`.
        announce: Whether to print where the contract came from.

    Returns:
        The policy and its parameters.
    """
    from mjx_gauge.policy.load import load_policy

    if is_url(source):
        policy, params = remote_policy(source, contract)
    else:
        cache = get_cache_directory() / "networks" if is_program_cache_enabled() else None
        policy, params = load_policy(source, contract, cache=cache)
    for warning in policy.contract.robot.warnings:
        print_message(f"Warning: {warning}")
    if announce:
        print_message(f"Contract: {policy.contract.source}.")
    return policy, params
