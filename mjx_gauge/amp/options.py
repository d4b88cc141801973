"""Validates the options of `score` and `record`. Imports no JAX, so that bad input is rejected quickly."""

from typing import Any

from mjx_gauge.errors import InputError
from mjx_gauge.gauge.suite import Suite
from mjx_gauge.validation import validate_choice, validate_float, validate_floats, validate_int

TASKS = ("heading", "location")
EPISODES = 32
MAX_EPISODES = 2048  # of one task, over all seeds
MAX_COMMAND = 10.0  # [m/s] and [rad/s]


def validate_options(tasks: Any, seeds: Any, episodes: Any, protocol: str) -> tuple[tuple[str, ...], int, Suite]:
    """Validate the options of `score`.

    Args:
        tasks: One name in TASKS, or several.
        seeds: Distinct non-negative integers.
        episodes: For each task and seed; at most MAX_EPISODES over all seeds.
        protocol: `standard` or `robogauge`.

    Returns:
        The tasks in the order of TASKS, the episode count of each seed, and a suite that holds the other options.
    """
    requested = [validate_choice(task, "task", TASKS) for task in ([tasks] if isinstance(tasks, str) else tasks)]
    suite = Suite(terrains="flat", seeds=seeds, protocol=protocol)
    episodes = validate_int(episodes, "episodes", 1, MAX_EPISODES)
    if (total := len(suite.seeds) * episodes) > MAX_EPISODES:
        raise InputError(f"Seeds x episodes is {total:,}, and the limit is {MAX_EPISODES:,}.")
    return tuple(task for task in TASKS if task in requested), episodes, suite


def validate_job(tasks: Any, motion: Any, command: Any) -> None:
    """Reject a job with nothing to score, or with a command that nothing uses.

    Args:
        tasks: The names of the tasks to run.
        motion: A clip or its path, or None.
        command: For the comparison with `motion`, or None.
    """
    if motion is None and not tasks:
        raise InputError("There is nothing to score: give a task or a motion.")
    if motion is None and command is not None:
        raise InputError("A command applies only to a motion, and none was given. The tasks set their own commands.")


def validate_command(command: Any, name: str = "A command") -> tuple[float, ...]:
    """Validate a velocity command.

    Args:
        command: vx, vy [m/s] and the yaw rate [rad/s], each of at most MAX_COMMAND.
        name: What messages call it.

    Returns:
        The three numbers.
    """
    if not hasattr(command, "__len__") or len(command) != 3:
        raise InputError(f"{name} is three numbers, vx, vy and the yaw rate, not {command!r}.")
    return tuple(validate_float(value, name, -MAX_COMMAND, MAX_COMMAND) for value in validate_floats(command, name, 3))
