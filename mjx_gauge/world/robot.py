"""A legged robot as data: an MJCF model and an optional description, compiled with the benchmark's physics options."""

import dataclasses
import functools
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from mjx_gauge.errors import InputError, make_unknown_name_error, quote_value
from mjx_gauge.files import DATA_DIRECTORY
from mjx_gauge.world import topology
from mjx_gauge.world.geometry import compute_lowest_heights, list_colliders, make_upright_data
from mjx_gauge.world.joint_dynamics import apply_joint_dynamics
from mjx_gauge.world.legs import find_legs
from mjx_gauge.world.model_settings import (
    FOOT_FRICTION,
    compute_foot_friction,
    enable_paired_geoms,
    remove_scene,
    retract_meshes_into_feet,
    set_contact_parameters,
    set_options,
)
from mjx_gauge.world.motor import MotorRatings
from mjx_gauge.world.robot_description import (
    SPAWN_HEIGHT_RANGE,
    RobotDescription,
    hash_model_files,
    make_model_error,
    read_description,
)
from mjx_gauge.world.robot_parameters import get_rest_pose, resolve_parameters, validate_joint_ranges
from mjx_gauge.world.torque_limits import describe_implausible_limits

SPAWN_CLEARANCE = 0.02  # [m] under a robot whose spawn height is derived


@dataclasses.dataclass(frozen=True, kw_only=True)
class Robot:
    """A free base with a tree of hinges. Equality compares the parameters, not the name or the source.

    Per-joint values follow `joints`, which is the order of the model's `qpos[7:]`.
    """

    name: str = dataclasses.field(compare=False)
    source: str = dataclasses.field(compare=False)  # what `load_robot` takes: a built-in name or an absolute path
    base: str  # body name
    joints: tuple[str, ...]  # (nu,)
    legs: tuple[str, ...]  # (foot_count,) labels such as FL or R, in the order of `joints`
    leg_joints: tuple[tuple[int, ...], ...]  # each leg's indices into `joints`, from the base outwards
    feet: tuple[str, ...]  # (foot_count,) the central geom of each foot or wheel, in the order of `legs`
    foot_geoms: tuple[tuple[str, ...], ...]  # all geoms of each, beginning with the one in `feet`
    joint_parts: tuple[str, ...]  # (nu,) what each moves: hip, thigh, shin, foot, wheel, or trunk outside the legs
    leg_length: float  # the legs' mean, along their joints [m]
    has_quadruped_layout: bool  # four legs of a hip, a thigh and a calf joint, listed leg by leg, and no other joint
    actuator_joints: tuple[str, ...] = dataclasses.field(compare=False)  # not passive; in the actuators' order
    torque_limits: tuple[float, ...]  # (nu,) [N m]
    spawn_height: float  # of the base above the spawn point [m]
    spawn_pose: tuple[float, ...]  # (nu,) [rad] from which `spawn_height` is derived; empty if the description gives it
    # What `robogauge` and version 1 of `standard` use in place of a derived `spawn_height`: the base's z in the MJCF.
    model_height: float | None
    standing_pose: tuple[float, ...]  # (nu,) [rad]; empty only in a result of `read_robot`
    imu: tuple[float, ...]  # (3,) [m]; base frame
    joint_ranges: tuple[tuple[str, float, float], ...]  # the hardware's [rad], where they differ from the model's
    motor_strength: tuple[float, ...]  # (nu,) factor on the limited torque
    latency: float  # from a joint target's dispatch to its effect [s]
    motors: MotorRatings = dataclasses.field(repr=False)
    digest: str = dataclasses.field(repr=False)  # SHA-256 of the compiled model
    # Of the model files and the description's values. It depends on neither the MuJoCo version, `name` nor `source`.
    sha256: str = dataclasses.field(compare=False, repr=False)
    model: mujoco.MjModel = dataclasses.field(compare=False, repr=False)  # of `load_spec()`; shared, so read-only
    _spec: mujoco.MjSpec = dataclasses.field(compare=False, repr=False)

    @property
    def nu(self) -> int:
        """The number of hinge joints. `model.nu` is 0, because the engines compute the torques."""
        return len(self.joints)

    @property
    def nv(self) -> int:
        """The length of `qvel`: the free joint's 6 degrees of freedom, then the joints."""
        return self.model.nv

    @property
    def nq(self) -> int:
        """The length of `qpos`: the base's position and quaternion, then the joints."""
        return self.model.nq

    @property
    def foot_count(self) -> int:
        """The number of feet, which is also the number of legs."""
        return len(self.feet)

    @property
    def joints_per_leg(self) -> int:
        """The number of joints in the longest leg, a wheel's included."""
        return max(map(len, self.leg_joints))

    @property
    def hip_indices(self) -> Any:
        """Selects the hip joints of a per-joint array (nu,): a slice for the quadruped layout, or else an array."""
        if self.has_quadruped_layout:
            return slice(0, None, self.joints_per_leg)
        return np.flatnonzero(np.isin(self.joint_parts, ["hip"]))

    @property
    def wheels(self) -> tuple[str, ...]:
        """The joints that turn a wheel."""
        return tuple(joint for joint, part in zip(self.joints, self.joint_parts, strict=True) if part == "wheel")

    @property
    def passive_joints(self) -> tuple[str, ...]:
        """The joints without a motor."""
        return tuple(joint for joint in self.joints if joint not in self.actuator_joints)

    @property
    def mass(self) -> float:
        """Without a payload [kg]."""
        return float(self.model.body_mass.sum())

    @property
    def standing_height(self) -> float:
        """The base's height [m] in `standing_pose`, when the lowest foot touches the ground."""
        return self.compute_base_height(self.standing_pose)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Descriptions of the values in its files that are probably placeholders."""
        length = max(self.leg_length, self.model.stat.extent / 3)  # a leg may be no more than a wheel
        return describe_implausible_limits(self.joints, self.torque_limits, self.mass, length)

    def compute_base_height(self, joint_pos: Any) -> float:
        """Stand the robot upright, with its lowest foot on the ground.

        Args:
            joint_pos: (nu,) [rad].

        Returns:
            The base's height [m].
        """
        feet = [self.model.geom(geom).id for geoms in self.foot_geoms for geom in geoms]
        heights = compute_lowest_heights(self.model, make_upright_data(self.model, joint_pos), feet)
        return -round(float(heights.min()), 6)

    def adapt_to_pose(self, joint_pos: Any) -> "Robot":
        """Derive the standing pose and spawn height, where the robot's files give none.

        Args:
            joint_pos: (nu,) such as a contract's default pose [rad].

        Returns:
            The robot with those values.
        """
        pose = tuple(map(float, joint_pos))
        robot = self if self.standing_pose else dataclasses.replace(self, standing_pose=pose)
        return robot if robot.spawn_pose in ((), pose) else _derive_spawn_height(robot, pose)

    def load_spec(self) -> mujoco.MjSpec:
        """Copy the model for editing.

        Returns:
            The robot alone, with the protocol's options and no actuators, sensors or keyframes.
        """
        return self._spec.copy()

    def apply_joint_ranges(self) -> "Robot":
        """Give the model the hardware's `joint_ranges`.

        Returns:
            The robot as an engine simulates it under `standard`.
        """
        if not self.joint_ranges:
            return self
        spec = self.load_spec()
        for name, low, high in self.joint_ranges:
            spec.joint(name).limited = mujoco.mjtLimited.mjLIMITED_TRUE
            spec.joint(name).range = np.degrees([low, high]) if spec.compiler.degree else [low, high]
        return dataclasses.replace(self.replace_spec(spec), joint_ranges=())

    def apply_robogauge_feet(self) -> "Robot":
        """Give a quadruped's feet FOOT_FRICTION.

        Returns:
            The robot as an engine simulates it under `robogauge` and version 1 of `standard`.
        """
        if not self.has_quadruped_layout or tuple(self.model.geom(self.feet[0]).friction) == FOOT_FRICTION:
            return self
        spec = self.load_spec()
        for name in itertools.chain(*self.foot_geoms):
            spec.geom(name).friction = FOOT_FRICTION
        return self.replace_spec(spec)

    def replace_spec(self, spec: mujoco.MjSpec) -> "Robot":
        """Return the robot with the model of `spec`, an edited result of `load_spec`."""
        model = spec.compile()
        return dataclasses.replace(self, model=model, digest=_hash_model(model), _spec=spec)

    def validate_payloads(self, payloads: tuple[float, ...]) -> None:
        """Reject a payload that would make the base's mass zero or negative.

        Args:
            payloads: Added to the base's mass [kg].
        """
        base_mass = self.model.body(self.base).mass.item()
        if base_mass + min(payloads) <= 1e-6 * base_mass:
            raise InputError(
                f"A payload of {min(payloads):g} kg leaves no mass: the {self.name}'s base has {base_mass:g} kg."
            )

    def __deepcopy__(self, memo: dict) -> "Robot":
        return self

    def __reduce__(self) -> tuple:
        return _unpickle_robot, (self.source, self.standing_pose, self.spawn_pose)


def list_builtin_robots() -> list[str]:
    """List the robots that ship with the package.

    Returns:
        Their names, sorted.
    """
    return sorted(path.parent.name for path in (DATA_DIRECTORY / "resources").glob("*/robot.yaml"))


def load_robot(robot: "str | os.PathLike[str] | Robot", folder: Path = Path()) -> Robot:
    """Load a robot.

    Args:
        robot: A built-in name; the path of a description, of its directory or of an MJCF file; or a Robot.
        folder: The base of a relative path.

    Returns:
        The robot. Loading unchanged files again does not compile them again.
    """
    robot = read_robot(robot, folder)
    return robot if robot.standing_pose else robot.adapt_to_pose(get_rest_pose(robot.model))


def read_robot(robot: "str | os.PathLike[str] | Robot", directory: Path = Path()) -> Robot:
    """Load a robot for a contract, which may supply its pose.

    Args:
        robot: As for `load_robot`.
        directory: The base of a relative path.

    Returns:
        The robot, with an empty `standing_pose` if its files give none.
    """
    if isinstance(robot, Robot):
        return robot
    if not isinstance(robot, str | os.PathLike):
        raise InputError(
            f"robot should be a built-in name or the path of a description or an MJCF, not {quote_value(robot)}."
        )
    if robot in list_builtin_robots():
        path, source = DATA_DIRECTORY / "resources" / robot / "robot.yaml", str(robot)
    else:
        path = (directory / Path(robot).expanduser()).resolve()
        if not path.exists() and str(robot) == Path(robot).stem:
            raise make_unknown_name_error("robot", robot, list_builtin_robots())
        path = path / "robot.yaml" if path.is_dir() else path
        source = str(path)
    description = read_description(path)
    model_path = path.parent / description["model"]
    if not model_path.is_file():
        raise InputError(f"{path}: the model {model_path} does not exist.")
    return _compile_robot(path, source, hash_model_files(model_path), repr(description))


def _unpickle_robot(source: str, standing_pose: tuple[float, ...], spawn_pose: tuple[float, ...]) -> Robot:
    robot = read_robot(source)
    return dataclasses.replace(robot.adapt_to_pose(spawn_pose) if spawn_pose else robot, standing_pose=standing_pose)


@functools.lru_cache(maxsize=32)
def _compile_robot(path: Path, source: str, files_sha256: str, description_text: str) -> Robot:
    """`description_text` is only a cache key. With `files_sha256`, it makes a long-lived process see every edit."""
    description = read_description(path)
    model_path = path.parent / description["model"]
    mujoco.mj_clearCache(mujoco.mj_getCache())  # it matches meshes by path and modification time
    try:
        return _build_robot(mujoco.MjSpec.from_file(str(model_path)), description, source, files_sha256)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except ValueError as error:
        raise make_model_error(model_path, error) from error


def _build_robot(spec: mujoco.MjSpec, description: RobotDescription, source: str, files_sha256: str) -> Robot:
    # Either option would move the frames that the description and the policy refer to.
    spec.compiler.fusestatic = spec.compiler.alignfree = False
    original_model = spec.compile()
    base = topology.find_base(original_model)
    if not list_colliders(original_model):
        enable_paired_geoms(spec)
        original_model = spec.compile()
    parameters = resolve_parameters(original_model, description)
    pose = parameters["standing_pose"] or get_rest_pose(original_model)
    legs = find_legs(original_model, pose, description.get("feet"))

    bodies, geoms = {body.id: body for body in spec.bodies}, {geom.id: geom for geom in spec.geoms}
    bodies[base].name = bodies[base].name or "gauge_base"
    for geom in list_colliders(original_model):
        set_contact_parameters(geoms[geom], None, FOOT_FRICTION)
    foot_friction = compute_foot_friction(original_model, [geom for leg in legs for geom in leg.foot_geoms])
    for leg in legs:
        for index, geom in enumerate(leg.foot_geoms):
            geoms[geom].name = geoms[geom].name or f"gauge_{leg.label}_foot{index or ''}"
            set_contact_parameters(geoms[geom], leg.parts[-1], foot_friction)
    retract_meshes_into_feet(spec, original_model, [leg.foot_geoms[0] for leg in legs])
    base_name = bodies[base].name
    foot_geoms = tuple(tuple(geoms[geom].name for geom in leg.foot_geoms) for leg in legs)
    parts = {joint: part for leg in legs for joint, part in zip(leg.joints, leg.parts, strict=True)}
    remove_scene(spec, base_name)
    set_options(spec)

    joints = tuple(original_model.joint(joint).name for joint in range(1, original_model.njnt))
    dynamics = apply_joint_dynamics(spec, joints, description)
    model = spec.compile()
    parameters["joint_ranges"] = validate_joint_ranges(description.get("joint_ranges", {}), joints)
    motors = MotorRatings.parse(description.get("motors", {}), parameters["torque_limits"])
    ratings = [None if rating is None else rating.value for rating in motors]
    hashed_values = [foot_geoms, *parameters.values(), *dynamics.items()]
    is_quadruped, model_height = topology.has_quadruped_layout(model), float(model.body_pos[1, 2])
    has_model_height = is_quadruped and SPAWN_HEIGHT_RANGE[0] <= model_height <= SPAWN_HEIGHT_RANGE[1]
    robot = Robot(
        name=description["name"],
        source=source,
        base=base_name,
        joints=joints,
        legs=tuple(leg.label for leg in legs),
        leg_joints=tuple(leg.joints for leg in legs),
        feet=tuple(names[0] for names in foot_geoms),
        foot_geoms=foot_geoms,
        joint_parts=tuple(parts.get(index, "trunk") for index in range(len(joints))),
        leg_length=round(float(np.mean([leg.length for leg in legs])), 6),
        has_quadruped_layout=is_quadruped,
        spawn_pose=(),
        model_height=model_height if has_model_height and "spawn_height" not in description else None,
        digest=_hash_model(model),
        sha256=hashlib.sha256(json.dumps([files_sha256, hashed_values, ratings]).encode()).hexdigest(),
        model=model,
        _spec=spec,
        motor_strength=dynamics.get("motor_strength", (1.0,) * len(joints)),
        latency=dynamics.get("latency", 0.0),
        motors=motors,
        **parameters,
    )
    return robot if "spawn_height" in description else _derive_spawn_height(robot, pose)


def _derive_spawn_height(robot: Robot, pose: tuple[float, ...]) -> Robot:
    return dataclasses.replace(robot, spawn_pose=pose, spawn_height=robot.compute_base_height(pose) + SPAWN_CLEARANCE)


def _hash_model(model: mujoco.MjModel) -> str:
    binary = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, binary)
    return hashlib.sha256(binary.data).hexdigest()
