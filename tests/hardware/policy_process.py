"""Stands up and holds the pose as a policy would, until SIGUSR1 raises an exception. Usage: DOMAIN ACTION_TIMEOUT"""

import signal
import sys

import numpy as np

from mjx_gauge.hardware.connection import RobotConnection
from mjx_gauge.hardware.link import ProcessLink
from mjx_gauge.hardware.low_level import MotorCommand
from mjx_gauge.hardware.network import resolve_network
from tests.hardware.emulator_process import make_settings

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    network, pose = resolve_network("127.0.0.1", domain=int(sys.argv[1])), np.tile([0, 0.8, -1.5], 4)
    with RobotConnection(link := ProcessLink(make_settings(network, action_timeout=float(sys.argv[2])))) as connection:
        connection.stand_up(pose)
        connection.send_target(MotorCommand(pose, 40, 1), 0.02)
        print(link.process.pid, flush=True)
        while not connection.status.fault:
            connection.send_target(MotorCommand(pose, 40, 1), 0.02)
        print(connection.status.fault)
