"""A position and heading on the floor. Imports no JAX, since the server keeps one between trials."""

from typing import NamedTuple


class PlanarPose(NamedTuple):
    """Of the base, in the odometry frame."""

    x: float = 0.0  # [m]
    y: float = 0.0  # [m]
    heading: float = 0.0  # [rad]


ORIGIN = PlanarPose()
