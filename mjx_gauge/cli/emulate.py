"""`mjx-gauge emulate`: a simulated Go2 on Unitree's DDS topics."""

import argparse
import dataclasses
import math
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import mjx_gauge
from mjx_gauge.cli import flags, output, session
from mjx_gauge.errors import InputError, import_extra
from mjx_gauge.gauge.suite import FRICTION_RANGE, MAX_PAYLOAD
from mjx_gauge.hardware.injected_faults import KINDS, InjectedFault
from mjx_gauge.hardware.network import EMULATOR_DOMAIN, resolve_network
from mjx_gauge.results.io import FORMAT, write_results
from mjx_gauge.validation import validate_float, validate_floats, validate_int
from mjx_gauge.world.terrain import load_terrain

if TYPE_CHECKING:
    from mjx_gauge.hardware.emulator import Emulator
    from mjx_gauge.logs.scoring import LogScores
    from mjx_gauge.world.robot import Robot

LOG_FILE, SUMMARY_FILE = "log.mcap", "emulate.json"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("network")
    group.add_argument("--interface", metavar="NAME", help="(default: loopback)")
    flags.add_option(group, "--domain", EMULATOR_DOMAIN, "N")
    group = parser.add_argument_group("scene")
    flags.add_option(group, "--robot", "go2", "NAME_OR_FILE", "a description of a Go2")
    flags.add_option(group, "--terrain", "flat", help=flags.TERRAIN_HELP)
    flags.add_cell_flags(group, default_level=1)
    group.add_argument("--fixed-base", action="store_true", help="suspend the robot")
    group.add_argument("--standing", action="store_true", help="start standing under the built-in controller")
    flags.add_command_flag(group, "m/s and rad/s to score against; it also sets the remote's sticks")
    group.add_argument("--duration", type=float, metavar="S", help="simulated seconds (default: until Ctrl-C)")
    group = parser.add_argument_group("faults")
    flags.add_list_flag(
        group,
        "--fault",
        dest="faults",
        default=[],
        metavar="KIND[=VALUE][@START[+DURATION]]",
        help=f"{', '.join(KINDS)}; START is in seconds after the first command",
    )
    group.add_argument("--faults-from-stdin", action="store_true", help="also inject each line of standard input")
    flags.add_option(group, "--seed", 0, "N", "of the dropped packets")
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    from mjx_gauge.hardware.dds import Participant, require_dds
    from mjx_gauge.world.robot import load_robot

    require_dds()
    import_extra("mcap", "hardware", "The emulator")
    network = resolve_network(None if args.interface else "127.0.0.1", args.interface, args.domain)
    faults = [InjectedFault.parse(text) for text in args.faults]
    duration = math.inf if args.duration is None else validate_float(args.duration, "--duration", 0.01)
    command = args.velocity and validate_floats(args.velocity, "--command", 3)
    seed = validate_int(args.seed, "--seed", 0, 2**32 - 1)
    scene_options: dict[str, Any] = {
        "level": args.level,
        "friction": validate_float(args.friction, "--friction", *FRICTION_RANGE),
        "payload": validate_float(args.payload, "--payload", -MAX_PAYLOAD, MAX_PAYLOAD),
        "fixed_base": args.fixed_base,
    }
    output.validate_output_flags(args, SUMMARY_FILE, LOG_FILE)

    from mjx_gauge.hardware.emulated_body import Scene
    from mjx_gauge.hardware.emulated_robot import EmulatedRobot
    from mjx_gauge.hardware.emulator import Emulator, validate_emulator_network
    from mjx_gauge.hardware.recorder import Recorder

    validate_emulator_network(network)
    scene = Scene(robot=load_robot(args.robot), terrain=load_terrain(args.terrain), **scene_options)
    robot = EmulatedRobot(scene, is_standing=args.standing, seed=seed)
    robot.sticks = np.array(command or robot.sticks)
    for fault in faults:
        robot.faults.add(fault)
    directory = output.resolve_directory(args, scene.terrain.name)
    with Participant(network) as participant:
        (log_path := directory / LOG_FILE).unlink(missing_ok=True)
        emulator = Emulator(robot, participant)
        if args.faults_from_stdin:
            threading.Thread(target=_read_faults, args=(emulator,), daemon=True).start()

        def stop_emulator(*_: object) -> None:
            emulator.is_stopping = True

        with session.handle_signals(stop_emulator, signal.SIGINT, signal.SIGTERM), Recorder(log_path) as recorder:
            if command:
                recorder.record_signals(0.0, command=command)
            session.print_message(f"Emulating a Go2 on {network}. End with Ctrl-C.")
            real_time_factor = emulator.run(recorder, lambda text: session.print_message(f"warning: {text}"), duration)

    counts = dataclasses.asdict(robot.counts)
    setup = {"version": mjx_gauge.__version__, "robot": scene.robot.source, "terrain": scene.terrain.name}
    content: dict[str, Any] = {"format": FORMAT, "log": LOG_FILE, "duration": robot.time, "commands": counts}
    content |= {"real_time_factor": real_time_factor, "position": robot.body.data.qpos[:3].tolist()}
    content |= {"max_temperature": float(robot.body.temperatures.max()), "scores": None}
    content |= {"setup": setup | scene_options | {"command": command, "faults": args.faults, "seed": seed}}
    write_results(directory, content, overwrite=True, name=SUMMARY_FILE)  # scoring may be interrupted
    session.print_message(f"Commands: {', '.join(f'{count} {name}' for name, count in counts.items())}.")
    if real_time_factor < 0.95:
        session.print_message(f"warning: The emulator ran at {real_time_factor:.2f} times real time.")
    if scores := robot.counts.applied and _score_commanded_rows(log_path, scene.robot):
        from mjx_gauge.cli.score_log import format_scores

        content["scores"] = dataclasses.asdict(scores)
        with output.print_on_exit(format_scores(scores)):
            write_results(directory, content, overwrite=True, name=SUMMARY_FILE)
    session.print_message(f"Wrote {log_path} and {directory / SUMMARY_FILE}")


def _score_commanded_rows(path: Path, robot: "Robot") -> "LogScores | None":
    """Score the rows in which a recent command drives a joint, which leaves out damping."""
    from mjx_gauge.logs.readers import read_log
    from mjx_gauge.logs.robot_log import hold_values
    from mjx_gauge.logs.scoring import score_log

    try:
        log = read_log(path, robot)
    except InputError as error:  # as for a log of many hours
        session.print_message(f"warning: The log was not scored. {error}")
        return None
    commands: Any = log.motor_commands
    is_driven = commands.kp.any(axis=1) | commands.feedforward.any(axis=1)
    rows = hold_values(commands.time, is_driven, log.time, timeout=0.5) == 1
    return score_log(log.select_rows(rows), robot) if rows.any() else None


def _read_faults(emulator: "Emulator") -> None:
    # Unbuffered, since a daemon thread that holds the lock of sys.stdin aborts the interpreter's shutdown.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
        for line in filter(bytes.strip, lines):
            try:
                emulator.new_faults.put(InjectedFault.parse(line.decode(errors="replace")))
            except InputError as error:
                session.print_message(f"error: {error}")
