"""The physics engines by name."""

import functools
from collections.abc import Callable, Iterable

import jax

from mjx_gauge.errors import InputError
from mjx_gauge.physics.actuator import ActuatorParams
from mjx_gauge.physics.mjx.engine import MjxEngine
from mjx_gauge.physics.mjx.io import put_model
from mjx_gauge.physics.mujoco_engine import MujocoEngine
from mjx_gauge.physics.stock_mjx_engine import StockMjxEngine
from mjx_gauge.physics.stock_mjx_model import build_stock_model
from mjx_gauge.physics.types import Engine
from mjx_gauge.validation import validate_choice
from mjx_gauge.world.robot import Robot

ENGINES: dict[str, Callable[[Robot, ActuatorParams, bool], Engine]] = {
    "mjx": lambda robot, actuators, strikes: MjxEngine(robot, actuators),
    "mujoco": MujocoEngine,
    "stock_mjx": lambda robot, actuators, strikes: StockMjxEngine(robot, actuators),
}


def select_engine(name: str, robot: Robot, platform: str | None = None) -> str:
    """Return the engine that simulates `robot` when `name` is requested.

    Args:
        name: A key of ENGINES.
        robot: The robot.
        platform: Such as `cpu` or `gpu`; by default JAX's.

    Returns:
        `name`, unless it is `mjx` and the compiled kernel cannot represent the robot. Then the fastest engine that can.
    """
    if validate_choice(name, "engine", ENGINES) != "mjx" or _is_supported(put_model, robot):
        return name
    is_on_gpu = (platform or jax.default_backend()) == "gpu"
    return "stock_mjx" if is_on_gpu and _is_supported(build_stock_model, robot) else "mujoco"


@functools.lru_cache(maxsize=64)
def _is_supported(convert_robot: Callable[[Robot], object], robot: Robot) -> bool:
    try:
        convert_robot(robot)
    except InputError:
        return False
    return True


def make_engine(
    name: str,
    robot: Robot,
    kp: Iterable[float],
    kd: Iterable[float],
    *,
    is_velocity: Iterable[bool] = (),
    limits_torque: bool = True,
    models_hardware: bool = True,
    strikes: bool = False,
) -> Engine:
    """Create an engine for one robot.

    Args:
        name: A key of ENGINES, for `select_engine`.
        robot: The robot to simulate.
        kp: (nu,) position gains [N m/rad], in the robot's order.
        kd: (nu,) velocity gains [N m s/rad], in the robot's order.
        is_velocity: (nu,) whether each joint's target is a velocity. By default none is.
        limits_torque: Whether to clip torques at the robot's limits.
        models_hardware: Whether to apply the torque-speed curve and the `joint_ranges` of the robot's description, and
            the model's own torsional and rolling friction at the feet.
        strikes: If false, the engine may leave `SubstepOutputs.strike` zero.

    Returns:
        The engine. Nothing is compiled yet.
    """
    name = select_engine(name, robot)
    actuators = ActuatorParams.from_robot(
        robot, kp, kd, is_velocity=is_velocity, limits_torque=limits_torque, models_hardware=models_hardware
    )
    robot = robot.apply_joint_ranges() if models_hardware else robot.apply_robogauge_feet()
    return ENGINES[name](robot, actuators, strikes)
