"""`mjx-gauge trial`: unattended episodes on a Go2, real or emulated."""

import argparse
import signal

from mjx_gauge.cli import flags, output, robot_flags, session
from mjx_gauge.errors import import_extra


def configure_parser(parser: argparse.ArgumentParser) -> None:
    flags.add_policy_flags(parser)
    robot_flags.add_robot_flags(parser)
    flags.add_output_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    setup = robot_flags.build_trial_setup(args)
    for module in ("mcap", "jinja2"):
        import_extra(module, "hardware", "A trial")
    output.validate_output_flags(args)
    policy, params = session.load_policy_from_args(args)

    from mjx_gauge.hardware.connection import is_interactive, require_confirmation
    from mjx_gauge.hardware.contract_runner import ContractRunner
    from mjx_gauge.hardware.safety import RobotError
    from mjx_gauge.hardware.trial.record import REPORT_FILE, TRIAL_FILE
    from mjx_gauge.hardware.trial.report import format_trial
    from mjx_gauge.hardware.trial.runner import Trial, open_record

    runner = ContractRunner(policy, params)
    if not is_interactive():  # fail before the predictions
        require_confirmation(setup.format_warning(), args.yes, "--yes")
    directory = output.resolve_directory(args, args.policy)
    with open_record(directory, runner, setup, overwrite=args.overwrite) as record:
        session.print_message("Simulating the episodes.")
        trial = Trial(runner, setup, record, session.print_message)
        if failures := trial.describe_predicted_failures():
            session.print_message(f"warning: {failures}")
        require_confirmation(setup.format_warning(), args.yes, "--yes")
        session.print_message(f"Writing to {directory}. If the trial ends early, give that as --out to resume it.")
        with session.handle_signals(signal.default_int_handler, signal.SIGTERM):
            trial.run()
    print(format_trial(record.content), flush=True)
    session.print_message(f"Wrote {directory / TRIAL_FILE} and {directory / REPORT_FILE}")
    if record.content["status"] != "finished":
        raise RobotError(f"{record.content['message']} See to the robot, and resume with --out {directory}.")
