"""The flags of a robot's network and motion limits, for `trial` and `serve`."""

import argparse
import dataclasses
from typing import Any

from mjx_gauge.cli.flags import add_option
from mjx_gauge.hardware.network import ROBOT_IP, resolve_network
from mjx_gauge.hardware.safety import SafetyLimits
from mjx_gauge.hardware.trial.plan import TrialPlan
from mjx_gauge.hardware.trial.setup import TrialSetup


def add_robot_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `build_trial_setup` reads."""
    group = parser.add_argument_group("robot")
    group.add_argument("--robot-ip", metavar="ADDRESS", help=f"selects the interface; a Go2 has {ROBOT_IP}")
    group.add_argument("--interface", metavar="NAME", help="the network interface that leads to the robot")
    group.add_argument("--domain", type=int, metavar="N", help="the DDS domain (default: 0, or 1 on loopback)")
    group.add_argument("--yes", action="store_true", help="confirm that the robot may move")
    group.add_argument("--notify", metavar="COMMAND", help="is run, with a message added, when a person is needed")
    add_option(group, "--connect-timeout", TrialSetup.connect_timeout, "X", "for each step of taking control [s]")
    group = parser.add_argument_group("trial")
    add_option(group, "--episodes", TrialPlan.episodes, "N", "number of episodes")
    add_option(group, "--area", TrialPlan.area, ("LENGTH", "WIDTH"), "the clear floor around the robot [m]", nargs=2)
    add_option(group, "--speed", TrialPlan.speed, "X", "of the commands [m/s]")
    add_option(group, "--yaw-rate", TrialPlan.yaw_rate, "X", "of the commands [rad/s]")
    add_option(group, "--floor-friction", TrialSetup.friction, "X", "for the simulation's prediction")
    group.add_argument("--allow-predicted-failures", action="store_true", help="run a policy that fails in simulation")
    group = parser.add_argument_group("safety limits")
    for field in dataclasses.fields(SafetyLimits):
        name = f"--{field.name.replace('_', '-')}"
        add_option(group, name, field.default, "X", field.metadata["description"], type=float)


def build_trial_setup(args: argparse.Namespace) -> TrialSetup:
    """Validate the flags. No socket is opened."""
    from mjx_gauge.hardware.dds import require_dds
    from mjx_gauge.hardware.trial.notification import parse_notify_command

    def read_fields(settings_type: Any) -> Any:
        return settings_type(**{field.name: getattr(args, field.name) for field in dataclasses.fields(settings_type)})

    require_dds()
    return TrialSetup(
        network=resolve_network(args.robot_ip, args.interface, args.domain),
        plan=read_fields(TrialPlan),
        limits=read_fields(SafetyLimits),
        friction=args.floor_friction,
        allows_predicted_failures=args.allow_predicted_failures,
        connect_timeout=args.connect_timeout,
        notify_command=parse_notify_command(args.notify),
    )
