"""`mjx-gauge play`: drive a policy live in MuJoCo's viewer."""

import argparse
import time

from mjx_gauge.cli import flags, session
from mjx_gauge.gauge.suite import SPAWNS
from mjx_gauge.render.window import open_window, require_display

_MAX_LAG = 0.1  # [s] of simulation between two frames; a slower machine runs in slow motion


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    parser.add_argument("--terrain", "--terrains", dest="terrains", nargs=1, help=flags.TERRAIN_HELP)
    flags.add_cell_flags(parser, default_level=3)
    parser.add_argument("--spawn-type", choices=SPAWNS, default="level_search", help="(default: the terrain's foot)")
    flags.add_protocol_flag(parser)


def run_command(args: argparse.Namespace) -> None:
    terrain = flags.get_single_terrain(args, default="flat")
    suite = flags.build_suite(args, terrains=terrain, frictions=args.friction, payloads=args.payload, level=args.level)
    require_display()
    policy, params = session.load_policy_from_args(args)

    from mjx_gauge.render.scene import RenderScene
    from mjx_gauge.replay.teleop import HELP, KeyboardTeleop

    robot, cell = policy.contract.robot, suite.cells[0]
    robot.validate_payloads(suite.payloads)
    episode_options = {"friction": cell.friction, "payload": cell.payload}
    episode_options["at_search_spawn"] = args.spawn_type == "level_search"
    teleop = KeyboardTeleop(policy, params, suite.rules, cell.terrain, suite.level, **episode_options)
    state = teleop.step()
    session.print_message(
        "  ".join(f"{keys}: {effect}." for keys, effect in HELP.items()) + " Close the window to end."
    )
    with open_window(RenderScene(robot, cell.terrain.course(suite.level).surface), teleop.press_key) as window:
        next_step_time = time.monotonic()
        while window.is_open:
            qpos, velocity, yaw_rate = state
            command = "{:+.2f}, {:+.2f} m/s, {:+.1f} rad/s".format(*teleop.command)
            window.show(
                qpos, teleop.command, velocity, yaw_rate, HELP | {"Command": command, "Falls": str(teleop.falls)}
            )
            time.sleep(max(0.0, next_step_time - time.monotonic()))
            now = time.monotonic()
            next_step_time = max(next_step_time, now - _MAX_LAG)
            while next_step_time <= now:
                state, next_step_time = teleop.step(), next_step_time + teleop.control_dt
